/* Opens for writing: of a new file, and of one that has nothing for undo to keep. */
#pragma once
#include "deeds.h"

#define MEMORY_DEVICES 1 /* the major number of null, zero, full and random */

INLINE bool only_appends(u32 flags)
{
	return (flags & (O_ACCMODE | O_APPEND | O_TRUNC)) == (O_WRONLY | O_APPEND);
}

static void keep_new_file(s32 fd, u32 flags)
{
	struct statx status;
	struct fresh file = { now(), .call = shared.pending->actor.call };

	if (status_of(fd, "", &status))
		return;
	file.state = state_of(&status);
	file.appends = only_appends(flags);
	make_empty(&file.state);
	add_step((struct step){ STEP_CREATE, .time = file.since, .after = file.state });
	add_step((struct step){ STEP_OPEN, .time = file.since, .before = file.state });
	write_steps();
	shared.pending->unsettled = 1;
	/* Without a pin the span never ends, so undo says that it does not know the contents. */
	file.pin = syscall(SYS_OPEN_TREE, fd, "", AT_EMPTY_PATH | O_CLOEXEC);
	if (file.pin >= 0)
		add_fresh(file);
}

/* Gives the task its descriptor and its answer in one step, which spares it a sleep. It runs on
 * while we still have the file open, so the marks keep a start of that file waiting. This comes
 * after the turn, as the thread may then take long to be woken. */
static long answer_with_gift(struct deed *deed, u32 flags)
{
	struct hold_add_fd gift = { deed->hold->id, HOLD_AND_ANSWER, deed->gift, .fd_flags = flags & O_CLOEXEC };
	long result = syscall(SYS_IOCTL, shared.listener, HOLD_ADD_FD, &gift);

	unpin(deed->gift);
	__sync_fetch_and_add(deed->giving, 1);
	wake_one(deed->giving);
	return result >= 0 || result == -ENOENT || result == -ESRCH ? ANSWERED : result; /* or it has died */
}

static long prepare_gift(struct deed *deed, s32 fd)
{
	done(deed, 0, deed->gift = fd);
	deed->giving = &shared.gifts[shared.gifts[0] % 2]; /* the last one's thread may not have run since */
	wait_for_gift(deed->giving);
	__sync_fetch_and_add(deed->giving, 1);
	return 0;
}

static long make_file(struct deed *deed, u32 flags, u32 mode)
{
	struct place *place = &deed->place;
	long result = clear_new_name(deed, (struct question){ .op = OP_WRITE });

	if (result || !(deed->answer & A_ROOMY) || (deed->kept && !has_room_for_fresh()))
		return result ?: NOT_PLAIN;

	s32 fd = syscall(SYS_OPENAT, place->folder, place->name, flags | O_EXCL | O_CLOEXEC, mode & 07777);

	if (fd < 0)
		return fd == -EEXIST ? NOT_PLAIN : done(deed, fd, -1);
	if (deed->kept)
		keep_new_file(fd, flags);
	return prepare_gift(deed, fd);
}

/* Not one with other names, which may be kept. Another user's may be closed to O_CREAT, and for one
 * in /proc it matters who opens it. */
static bool is_plain_file(s32 pin, const struct statx *status)
{
	return (status->mode & S_IFMT) == S_IFREG && status->links == 1 && status->uid == syscall(SYS_GETEUID) &&
	       !is_in_proc(pin);
}

static long open_pinned(struct deed *deed, s32 pin, u32 flags)
{
	const char *path = PINNED(pin);
	struct statx status;

	if (status_of(pin, "", &status))
		return NOT_PLAIN;

	bool is_device = (status.mode & S_IFMT) == S_IFCHR && status.special_major == MEMORY_DEVICES;

	if (!is_device && !is_plain_file(pin, &status))
		return NOT_PLAIN;

	u32 reads = (flags & O_ACCMODE) == O_WRONLY ? 0 : Q_READS;
	long result = clear(deed, (struct question){ .op = OP_WRITE, .flags = reads, .fd = pin });

	if (result || !(deed->answer & A_ROOMY))
		return result ?: NOT_PLAIN;
	if (deed->kept && !is_device) {
		struct file_state state = state_of(&status);
		struct fresh *file = own_fresh_file(&state);

		if (!file)
			return NOT_PLAIN;
		file->appends &= only_appends(flags);
	}

	s32 fd = syscall(SYS_OPENAT, AT_FDCWD, path, (flags & ~(O_CREAT | O_NOFOLLOW)) | O_CLOEXEC);

	return fd < 0 ? done(deed, fd, -1) : prepare_gift(deed, fd);
}

static long open_to_write(struct deed *deed, u32 flags, u32 mode)
{
	if (!shared.marks_starts || may_be_settings(deed->place.name))
		return NOT_PLAIN;
	if ((flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL))
		return look_for_name(&deed->place) ?: make_file(deed, flags, mode);

	s32 pin = pin_name(&deed->place);

	if (pin == -ENOENT)
		return flags & O_CREAT ? make_file(deed, flags, mode) : pin;

	long result = pin >= 0 && flags & O_ACCMODE ? open_pinned(deed, pin, flags) : NOT_PLAIN;

	unpin(pin);
	return result;
}
