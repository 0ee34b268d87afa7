/* Changes of mode, owner and times, which unpacking an archive makes for each file. */
#pragma once
#include "deeds.h"

#define UTIME_OMIT ((1 << 30) - 2)

/* `number` is the syscall's form that ends in `at`, and `values` are what follows its path. */
static long change_pinned(struct deed *deed, s32 pin, s32 number, const u64 *values)
{
	const char *path = PINNED(pin);
	struct statx status;
	s64 times[4] = {};

	if (number == SYS_UTIMENSAT && values[0] &&
	    (read_memory(deed->hold->tid, values[0], times, sizeof(times)) != sizeof(times) ||
	     (times[1] == UTIME_OMIT && times[3] == UTIME_OMIT)))
		return NOT_PLAIN;
	if (status_of(pin, "", &status) || shared.spans[status.inode % INODE_SLOTS])
		return NOT_PLAIN;
	if ((status.mode & S_IFMT) == S_IFDIR ? !status.links : (status.mode & S_IFMT) != S_IFREG || status.links != 1)
		return NOT_PLAIN;

	struct file_state before = state_of(&status);
	long result = clear(deed, (struct question){ .op = OP_ATTR, .fd = pin });

	if (result)
		return result;
	result = number == SYS_FCHMODAT ? syscall(number, AT_FDCWD, path, values[0]) :
		 number == SYS_FCHOWNAT ? syscall(number, pin, "", values[0], values[1], AT_EMPTY_PATH) :
					  syscall(number, AT_FDCWD, path, values[0] ? times : NULL);
	if (result || !deed->kept || number == SYS_UTIMENSAT || status_of(pin, "", &status) ||
	    (status.mode == before.mode && status.uid == before.uid && status.gid == before.gid))
		return done(deed, result, -1);

	u32 fresh = *link_to(before.device, before.inode);

	add_step((struct step){ STEP_ATTRIBUTES, .time = now(), .before = before, .after = state_of(&status) });
	write_steps();
	if (fresh) {
		fresh_files[fresh].state.mode = status.mode;
		fresh_files[fresh].state.uid = status.uid;
		fresh_files[fresh].state.gid = status.gid;
	}
	return done(deed, 0, -1);
}

/* It takes the pin over. A negative one is left to Python. */
static long change_attributes(struct deed *deed, s32 pin, s32 number, const u64 *values)
{
	long result = pin < 0 ? NOT_PLAIN : change_pinned(deed, pin, number, values);

	unpin(pin);
	return result;
}
