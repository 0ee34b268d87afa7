/* What the plain holds share. Each does what the clerk and the keeper would, or gives NOT_PLAIN
 * before it has changed anything. Python then starts afresh. */
#pragma once
#include "fresh.h"
#include "judge.h"
#include "place.h"
#include "turn.h"

enum { NOT_PLAIN = -0x10000, ANSWERED, GOES_ON }; /* any other result is the syscall's own */

struct deed {
	const struct hold *hold;
	struct place place;
	struct place other; /* of a new name. For a symlink `typed` is its target. */
	u32 answer; /* the judge's */
	bool kept; /* for undo */
	s32 gift; /* an open file, which the task is yet to get */
	u32 *giving; /* its word in `shared.gifts` */
	u32 *umask; /* this thread's, if it is known */
};

/* Asks Python, unless the path lies in one of the last few trees that are all alike. */
static bool is_kept(struct name path)
{
	static struct { char top[PATH_BYTES]; u32 size, rule; } trees[4];
	static u32 oldest;

	if (!shared.undo_rule)
		return false;
	for (u32 i = 0; i < 4; i++)
		if (trees[i].size && trees[i].size < path.size && are_equal(trees[i].top, path.text, trees[i].size))
			return trees[i].rule == KEPT;

	u32 answer = shared.undo_rule(path.text, path.size), size = answer >> ALIKE_SHIFT;
	u32 rule = answer & (KEPT | SKIPPED);

	if (!rule) /* Python has failed */
		__builtin_trap();
	if (size) {
		memcpy(trees[oldest].top, path.text, trees[oldest].size = size);
		trees[oldest].rule = rule;
		oldest = (oldest + 1) % 4;
	}
	return rule == KEPT;
}

/* 0 if the change may be made here. */
static long clear(struct deed *deed, struct question question)
{
	question.kind = ASK_HELD;
	question.flags |= Q_MAY_WAIT;
	if (syscall(SYS_IOCTL, shared.listener, HOLD_STILL_WAITS, &deed->hold->id))
		return NOT_PLAIN;
	deed->answer = ask(deed->hold->tid, question);
	if (deed->answer == A_REFUSED)
		return -EACCES; /* and that has been recorded */
	if (deed->answer & (A_WAIT | A_UNCOMMON) || deed->answer >> DOMAIN_SHIFT)
		return NOT_PLAIN;
	if (shared.infers && !shared.pending->actor.call)
		return NOT_PLAIN;
	deed->kept = is_kept(judged_path());
	return 0;
}

/* For the place's name, which is free. */
static long clear_new_name(struct deed *deed, struct question question)
{
	question.flags |= Q_NAMES;
	question.fd = deed->place.folder;
	question.name = (u64)deed->place.name;

	long result = clear(deed, question);

	if (!result && *deed->umask != (deed->answer >> UMASK_SHIFT & 0777))
		syscall(SYS_UMASK, *deed->umask = deed->answer >> UMASK_SHIFT & 0777);
	return result;
}

/* 0 if nothing has the place's name. */
static long look_for_name(const struct place *place)
{
	struct statx status;
	long result = status_of(place->folder, place->name, &status);

	return !result ? -EEXIST : result == -ENOENT ? 0 : NOT_PLAIN;
}

/* Has the change recorded. */
static long done(struct deed *deed, long result, s32 opened)
{
	ask(deed->hold->tid, (struct question){ ASK_DONE, .error = result < 0 ? -result : 0, .fd = result < 0 ? -1 : opened });
	return result;
}

/* What has come into a temporary folder is the run's own. */
static void note_made(struct deed *deed, s32 pin)
{
	if (deed->answer & A_TEMPORARY)
		ask(deed->hold->tid, (struct question){ ASK_MADE, .fd = pin });
}

/* Null unless the call that has just been judged has made that file, and Python does not know of it. */
static struct fresh *own_fresh_file(const struct file_state *state)
{
	u32 place = *link_to(state->device, state->inode);

	return place && fresh_files[place].call == shared.pending->actor.call ? &fresh_files[place] : NULL;
}

/* Python looks whether such a file holds git's settings. */
static bool may_be_settings(const char *name)
{
	const char *start = "config";

	while (*start && *start == *name)
		start++, name++;
	return !*start && (!*name || (name[0] == '.' && name[1] == 'w'));
}
