/* New folders, symlinks and hard links, and renames of files that replace nothing that is kept. */
#pragma once
#include "deeds.h"

/* The name that the last link to a kept file has made. */
static char last_link[PATH_BYTES];
static u32 last_link_size;

/* What has just got the place's name. `target` is a symlink's. */
static long keep_new_name(struct deed *deed, u32 type, struct name target)
{
	s32 made = pin_name(&deed->place);
	struct statx status;

	if (made >= 0 && !status_of(made, "", &status) && (status.mode & S_IFMT) == type) {
		if (deed->kept) {
			add_step_on(judged_path(), target, (struct step){ STEP_CREATE, .time = now(), .after = state_of(&status) });
			write_steps();
		}
		note_made(deed, made);
	}
	unpin(made);
	return done(deed, 0, -1);
}

static long make_folder(struct deed *deed, u32 mode)
{
	struct place *place = &deed->place;
	long result = look_for_name(place) ?: clear_new_name(deed, (struct question){ .op = OP_MKDIR });

	if (result)
		return result;
	result = syscall(SYS_MKDIRAT, place->folder, place->name, mode & 07777);
	return result ? done(deed, result, -1) : keep_new_name(deed, S_IFDIR, NO_NAME);
}

static long make_symlink(struct deed *deed, u64 address)
{
	struct place *place = &deed->place;
	struct name target = { deed->other.typed, read_text(deed->hold->tid, address, deed->other.typed) };
	struct question question = { .op = OP_LINK, .flags = Q_SYMLINK, .name2 = (u64)target.text };

	if (!target.size || may_be_settings(place->name))
		return NOT_PLAIN;

	long result = look_for_name(place) ?: clear_new_name(deed, question);

	if (result)
		return result;
	result = syscall(SYS_SYMLINKAT, target.text, place->folder, place->name);
	return result ? done(deed, result, -1) : keep_new_name(deed, S_IFLNK, target);
}

/* Of a file and its new name. `replaced` pins what has that name, unless it is negative. */
static long clear_both(struct deed *deed, u32 op, s32 file, s32 replaced)
{
	struct question question = { .op = op, .flags = Q_NAMES, .fd = file, .fd2 = replaced };

	if (replaced < 0) {
		question.fd2 = deed->other.folder;
		question.name2 = (u64)deed->other.name;
	}

	long result = clear(deed, question);

	return result ?: deed->kept == is_kept(judged_second_path()) ? 0 : NOT_PLAIN;
}

static long link_pinned(struct deed *deed, s32 pin)
{
	const char *path = PINNED(pin);
	struct statx status;
	long result = look_for_name(&deed->other) ?: clear_both(deed, OP_LINK, pin, -1);

	if (result)
		return result;
	if ((result = syscall(SYS_LINKAT, AT_FDCWD, path, deed->other.folder, deed->other.name, AT_SYMLINK_FOLLOW)))
		return done(deed, result, -1);
	if (deed->kept && !status_of(pin, "", &status)) {
		struct name new = judged_second_path();

		add_step_on(new, judged_path(), (struct step){ STEP_LINK, .time = now(), .after = state_of(&status) });
		write_steps();
		memcpy(last_link, new.text, last_link_size = new.size);
		last_link[new.size] = 0;
	}
	note_made(deed, pin);
	return done(deed, 0, -1);
}

static long rename_pinned(struct deed *deed, s32 pin, struct file_state state, s32 replaced)
{
	struct place *old = &deed->place, *new = &deed->other;
	struct statx status;

	if (replaced >= 0 && (status_of(replaced, "", &status) || (status.mode & S_IFMT) != S_IFREG))
		return NOT_PLAIN;
	wait_for_gifts();

	long result = clear_both(deed, OP_RENAME, pin, replaced);

	if (result || (deed->kept && replaced >= 0))
		return result ?: NOT_PLAIN;
	result = syscall(SYS_RENAMEAT2, old->folder, old->name, new->folder, new->name, replaced < 0 ? RENAME_NOREPLACE : 0);
	if (result == -EEXIST || result == -EINVAL) /* an outsider was quicker, or the file system lacks the flag */
		return NOT_PLAIN;
	if (!result && deed->kept) {
		add_step_on(judged_path(), judged_second_path(), (struct step){ STEP_RENAME, .time = now(), .before = state });
		write_steps();
	}
	if (!result)
		note_made(deed, pin);
	return done(deed, result, -1);
}

/* A link or a rename. `values` are the new name's folder and path, and the flags. */
static long give_name(struct deed *deed, s32 number, const u64 *values)
{
	if (!find_second_place(&deed->place, &deed->other, deed->hold->tid, values[0], values[1]) ||
	    may_be_settings(deed->place.name) || may_be_settings(deed->other.name))
		return NOT_PLAIN;

	s32 pin = pin_name(&deed->place);
	struct statx status;
	long result = NOT_PLAIN;

	if (pin >= 0 && !status_of(pin, "", &status) && (status.mode & S_IFMT) == S_IFREG && status.links) {
		s32 replaced = number == SYS_LINKAT ? -1 : pin_name(&deed->other);

		if (number == SYS_LINKAT)
			result = link_pinned(deed, pin);
		else if (replaced == -ENOENT || (replaced >= 0 && !(u32)values[2]))
			result = rename_pinned(deed, pin, state_of(&status), replaced);
		unpin(replaced); /* before the task wakes, or the file would outlive its name */
	}
	unpin(pin);
	return result;
}
