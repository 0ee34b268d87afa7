/* The plainest holds: a new file, a new folder and a deletion. Each does what the clerk and the
 * keeper would, or gives NOT_PLAIN before it has changed anything. Python then starts afresh. */
#pragma once
#include "fresh.h"
#include "judge.h"
#include "place.h"
#include "turn.h"

#define MOVED_DIGITS 90 /* see MOVED in undo/keeping/shelves.py */

enum { NOT_PLAIN = -0x10000, ANSWERED }; /* any other result is the syscall's own */

struct deed {
	const struct hold *hold;
	struct place place;
	u32 answer; /* the judge's */
	bool kept; /* for undo */
	s32 gift; /* a new file, which the task is yet to get */
	u32 *umask; /* this thread's, if it is known */
};

/* Asks Python about the path that has just been judged, once a folder if it can. */
static u32 undo_rule(void)
{
	static char last[PATH_BYTES];
	static u32 last_size, last_rule;
	const char *path = shared.pending->text;
	u32 size = shared.pending->event.path_size, folder = size, same = 0;

	while (folder && path[folder - 1] != '/')
		folder--;
	while (same < folder && path[same] == last[same])
		same++;
	if (same < folder || folder != last_size || !(last_rule & LIKE_ITS_NEIGHBOURS)) {
		last_rule = shared.undo_rule(path, size);
		memcpy(last, path, last_size = folder);
	}
	return last_rule;
}

/* 0 if the change may be made here. With no `file`, it is about the place's name. */
static long clear(struct deed *deed, u32 op, s32 file)
{
	struct question question = { ASK_HELD, .op = op, .flags = Q_MAY_WAIT, .fd = file };

	if (file < 0) {
		question.flags |= Q_NAMES;
		question.fd = deed->place.folder;
		question.name = (u64)deed->place.name;
	}
	if (syscall(SYS_IOCTL, shared.listener, HOLD_STILL_WAITS, &deed->hold->id))
		return NOT_PLAIN;
	deed->answer = ask(deed->hold->tid, question);
	if (deed->answer == A_REFUSED)
		return -EACCES; /* and that has been recorded */
	if (deed->answer & (A_WAIT | A_UNCOMMON) || deed->answer >> DOMAIN_SHIFT)
		return NOT_PLAIN;
	if (shared.infers && !shared.pending->actor.call)
		return NOT_PLAIN;

	u32 rule = shared.undo_rule ? undo_rule() : SKIPPED;

	deed->kept = rule & KEPT;
	return rule & (KEPT | SKIPPED) ? 0 : NOT_PLAIN;
}

/* `if_taken` is the result if the name is not new. */
static long clear_new_name(struct deed *deed, u32 op, long if_taken)
{
	struct statx status;
	long result = status_of(deed->place.folder, deed->place.name, &status);

	if (result != -ENOENT)
		return result ? NOT_PLAIN : if_taken;
	if ((result = clear(deed, op, -1)))
		return result;
	if (*deed->umask != (deed->answer >> UMASK_SHIFT & 0777))
		syscall(SYS_UMASK, *deed->umask = deed->answer >> UMASK_SHIFT & 0777);
	return 0;
}

/* Has the change recorded. */
static long done(struct deed *deed, long result, s32 opened)
{
	ask(deed->hold->tid, (struct question){ ASK_DONE, .error = result < 0 ? -result : 0, .fd = result < 0 ? -1 : opened });
	return result;
}

static void keep_new_file(s32 fd, u32 flags)
{
	struct statx status;
	struct fresh file = { now(), .call = shared.pending->actor.call };

	if (status_of(fd, "", &status))
		return;
	file.state = state_of(&status);
	file.appends = (flags & (O_ACCMODE | O_APPEND | O_TRUNC)) == (O_WRONLY | O_APPEND);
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
	__sync_fetch_and_add(&shared.gifts, 1);
	wake_one(&shared.gifts);
	return result >= 0 || result == -ENOENT || result == -ESRCH ? ANSWERED : result; /* or it has died */
}

/* Python looks whether such a file holds git's settings. */
static bool may_be_settings(const char *name)
{
	const char *start = "config";

	while (*start && *start == *name)
		start++, name++;
	return !*start && (!*name || (name[0] == '.' && name[1] == 'w'));
}

static long make_file(struct deed *deed, u32 flags, u32 mode)
{
	struct place *place = &deed->place;

	if (!shared.marks_starts || may_be_settings(place->name))
		return NOT_PLAIN;

	long result = clear_new_name(deed, OP_WRITE, flags & O_EXCL ? -EEXIST : NOT_PLAIN);

	if (result || !(deed->answer & A_ROOMY) || (deed->kept && !has_room_for_fresh()))
		return result ?: NOT_PLAIN;

	s32 fd = syscall(SYS_OPENAT, place->folder, place->name, flags | O_EXCL | O_CLOEXEC, mode & 07777);

	if (fd < 0)
		return fd == -EEXIST ? NOT_PLAIN : done(deed, fd, -1);
	if (deed->kept)
		keep_new_file(fd, flags);
	done(deed, 0, deed->gift = fd);
	wait_for_gift();
	__sync_fetch_and_add(&shared.gifts, 1);
	return 0;
}

static long make_folder(struct deed *deed, u32 mode)
{
	struct place *place = &deed->place;
	struct statx status;
	long result = clear_new_name(deed, OP_MKDIR, -EEXIST);

	if (result)
		return result;
	if ((result = syscall(SYS_MKDIRAT, place->folder, place->name, mode & 07777)))
		return done(deed, result, -1);

	s32 made = syscall(SYS_OPENAT, place->folder, place->name, O_PATH | O_CLOEXEC | O_NOFOLLOW | O_DIRECTORY);

	if (made >= 0 && deed->kept && !status_of(made, "", &status)) {
		add_step((struct step){ STEP_CREATE, .time = now(), .after = state_of(&status) });
		write_steps();
	}
	if (made >= 0 && deed->answer & A_TEMPORARY)
		ask(deed->hold->tid, (struct question){ ASK_MADE, .fd = made });
	unpin(made);
	return done(deed, 0, -1);
}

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

static long remove_kept_file(struct deed *deed, struct file_state *state)
{
	struct place *place = &deed->place;
	u32 fresh = *link_to(state->device, state->inode);
	struct fresh file;

	if (!(deed->answer & A_IDLE) || state->links != 1 || shared.spans[state->inode % INODE_SLOTS] ||
	    (fresh && fresh_files[fresh].call != shared.pending->actor.call))
		return NOT_PLAIN;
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
	char path[16] = {}, names[sizeof("security.selinux")];
	long size = syscall(SYS_LISTXATTR, digits_before(&path[sizeof(path) - 1], pin), names, sizeof(names));

	if (size != sizeof(names))
		return size > 0 || size == -ERANGE;
	for (u32 at = 0; at < sizeof(names); at++)
		if (names[at] != "security.selinux"[at])
			return true;
	return false;
}

static long remove_pinned(struct deed *deed, s32 pin, u32 flags)
{
	struct statx status;

	if (status_of(pin, "", &status) || (status.mode & S_IFMT) != (flags ? S_IFDIR : S_IFREG))
		return NOT_PLAIN;

	wait_for_gift();

	struct file_state state = state_of(&status);
	long result = clear(deed, OP_DELETE, pin);

	if (result)
		return result;
	if (deed->kept && (flags || !state.size) && has_extended_attributes(pin))
		return NOT_PLAIN;
	if (deed->kept && !flags)
		result = remove_kept_file(deed, &state);
	else
		result = syscall(SYS_UNLINKAT, deed->place.folder, deed->place.name, flags);
	if (!result && deed->kept) {
		add_step((struct step){ STEP_DELETE, .time = now(), .before = state });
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
