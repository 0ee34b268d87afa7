/* Deleting a file, a symlink or an empty folder. */
#pragma once
#include "names.h"

#define MOVED_DIGITS 90 /* see MOVED in undo/keeping/shelves.py */

/* Deletes a file by moving it to the shelf, as `Stash.move` does. */
static bool shelve(struct place *place, struct file_state *state)
{
	char name[sizeof("moved-") + MOVED_DIGITS] = "moved-";
	s64 size = state->size;

	for (char *at = digits_before(&name[sizeof(name) - 1], shared.moved + 1); !*--at;)
		*at = '0';
	if (shared.incoming < 0 || state->device != shared.shelf_device ||
	    size > shared.budget - shared.last_of_budget || size > free_bytes(shared.journal) - shared.last_of_disk ||
	    syscall(SYS_RENAMEAT2, place->folder, place->name, shared.incoming, name))
		return false;
	shared.budget -= size;
	state->moved = ++shared.moved;
	return true;
}

/* Git and others move a new file into place by a link and an unlink. Its span goes on there. */
static long remove_first_name(struct deed *deed, struct fresh *file, struct file_state *state)
{
	struct name old = judged_path(), new = { last_link, last_link_size };
	u64 how[3] = { O_PATH | O_CLOEXEC | O_NOFOLLOW, 0, RESOLVE_NO_SYMLINKS };
	struct statx status;
	long result = NOT_PLAIN;

	if (old.size == new.size && are_equal(old.text, new.text, old.size))
		return result;

	s32 pin = syscall(SYS_OPENAT2, AT_FDCWD, last_link, how, sizeof(how));

	if (pin >= 0 && !status_of(pin, "", &status) && status.inode == state->inode && device_of(&status) == state->device)
		result = syscall(SYS_UNLINKAT, deed->place.folder, deed->place.name);
	if (result) {
		unpin(pin);
		return result;
	}
	unpin(file->pin);
	file->pin = pin;
	add_nothing_written(*state = file->state);
	add_step_on(new, NO_NAME, (struct step){ STEP_OPEN, .time = file->since, .before = file->state });
	state->links = 2;
	return 0;
}

static long remove_kept_file(struct deed *deed, struct file_state *state)
{
	struct place *place = &deed->place;
	struct fresh *fresh = own_fresh_file(state), file;

	if (!(deed->answer & A_IDLE) || (!fresh && may_be_written(state->device, state->inode)))
		return NOT_PLAIN;
	if (state->links != 1)
		return fresh && state->links == 2 ? remove_first_name(deed, fresh, state) : NOT_PLAIN;
	if (!fresh && state->size)
		return shelve(place, state) ? 0 : NOT_PLAIN;

	long result = syscall(SYS_UNLINKAT, place->folder, place->name);

	make_empty(state);
	if (!result && take_fresh(state->device, state->inode, &file)) {
		/* What this call wrote is not worth keeping. Its mode is as it was made, or Python had it. */
		add_nothing_written(*state = file.state);
		unpin(file.pin);
	}
	return result;
}

/* Python keeps those. A file that is moved to the shelf takes them along. */
static bool has_extended_attributes(s32 pin)
{
	char names[sizeof("security.selinux")];
	long size = syscall(SYS_LISTXATTR, PINNED(pin), names, sizeof(names));

	if (size != sizeof(names))
		return size > 0 || size == -ERANGE;
	return !are_equal(names, "security.selinux", sizeof(names));
}

static long remove_pinned(struct deed *deed, s32 pin, u32 flags)
{
	struct name target = { deed->other.typed };
	struct statx status;
	u32 type = status_of(pin, "", &status) ? 0 : status.mode & S_IFMT;

	if (flags ? type != S_IFDIR : type != S_IFREG && type != S_IFLNK)
		return NOT_PLAIN;

	wait_for_gifts();

	struct file_state state = state_of(&status);
	long result = clear(deed, (struct question){ .op = OP_DELETE, .fd = pin });

	if (result)
		return result;
	if (deed->kept && type == S_IFLNK) {
		if ((result = syscall(SYS_READLINKAT, pin, "", target.text, PATH_BYTES)) <= 0)
			return NOT_PLAIN;
		target.size = result;
	} else if (deed->kept && (flags || !state.size) && has_extended_attributes(pin)) {
		return NOT_PLAIN;
	}
	if (deed->kept && type == S_IFREG)
		result = remove_kept_file(deed, &state);
	else
		result = syscall(SYS_UNLINKAT, deed->place.folder, deed->place.name, flags);
	if (!result && deed->kept) {
		add_step_on(judged_path(), target, (struct step){ STEP_DELETE, .time = now(), .before = state });
		write_steps();
	}
	return result == NOT_PLAIN ? result : done(deed, result, -1);
}

static long remove_name(struct deed *deed, u32 flags)
{
	s32 pin = pin_name(&deed->place);
	long result = pin == -ENOENT ? pin : pin < 0 ? NOT_PLAIN : remove_pinned(deed, pin, flags);

	unpin(pin); /* before the task wakes, or the file would outlive its unlink */
	return result;
}
