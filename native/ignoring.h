/* The ignore mark of a small folder that Python has not looked at, as IgnoreMarks would set it.
 * Python takes the folder over the next time that it has the lock. */
#pragma once
#include "turn.h"

#define SMALL_FOLDER 4096 /* bytes */

/* Followed by its path. `watch` is negative if no name in it can matter. */
struct covered { u64 device, inode; s32 watch; u32 path_size; };

static long ignore(s32 group, const char *pinned, u64 mask)
{
	return syscall(SYS_FANOTIFY_MARK, group, ADD_IGNORE_MARK, mask, AT_FDCWD, pinned);
}

static u32 survey(s32 folder, const char *listing, u32 size)
{
	return ask(0, (struct question){ ASK_FOLDER, .size = size, .fd = folder, .name = (u64)listing });
}

static bool lists_only_common(s32 group, s32 folder, const char *pinned)
{
	static char listing[LISTING_BYTES];
	long size = -1;

	if (ignore(group, pinned, OPEN_PERM | ON_FOLDER)) /* without it we would wait for us */
		return false;

	s32 fd = syscall(SYS_OPENAT, folder, ".", O_DIRECTORY | O_CLOEXEC);

	while (fd >= 0 && (size = syscall(SYS_GETDENTS64, fd, listing, sizeof(listing))) > 0)
		if (!(survey(folder, listing, size) & A_COMMON))
			break;
	unpin(fd);
	return !size;
}

/* It is watched first, so that no name falls between the watch and the listing. */
static bool cover_pinned(s32 group, s32 folder, struct name path)
{
	const char *pinned = PINNED(folder);
	struct statx status;

	if (shared.room_to_cover <= 0 || shared.covered_size + sizeof(struct covered) + path.size > COVERED_BYTES ||
	    status_of(folder, "", &status) || status.size > SMALL_FOLDER || shared.looked_at[status.inode % INODE_SLOTS])
		return false;

	u32 answer = survey(folder, "", 0);
	struct covered covered = { device_of(&status), status.inode, -1, path.size };

	if (!(answer & A_COMMON))
		return false;
	if (answer & A_LOOK_INSIDE && (covered.watch = syscall(SYS_INOTIFY_ADD_WATCH, shared.notices, pinned, NEW_NAMES)) < 0)
		return false;
	memcpy(shared.covered + shared.covered_size, &covered, sizeof(covered));
	memcpy(shared.covered + shared.covered_size + sizeof(covered), path.text, path.size);
	shared.covered_size += sizeof(covered) + path.size;
	shared.room_to_cover--;
	if (answer & A_LOOK_INSIDE && !lists_only_common(group, folder, pinned))
		return false;
	return !ignore(group, pinned, OPEN_PERM | ON_FOLDER | ON_CHILD);
}

/* False if Python has to see what mark that file or its folder can get. */
static bool cover_folder_of(s32 group, s32 file)
{
	struct statx status;
	char path[PATH_BYTES];
	long size = syscall(SYS_READLINKAT, AT_FDCWD, PINNED(file), path, sizeof(path) - 1);

	while (size > 0 && path[--size] != '/')
		;
	if (size <= 0 || path[0] != '/')
		return false;
	/* There each file gets a mark of its own, but not an empty one, as one that is being made. */
	if (size == shared.never_whole_size && are_equal(path, shared.never_whole, size))
		return !status_of(file, "", &status) && (status.mode & S_IFMT) == S_IFREG && !status.size;
	path[size] = 0;

	s32 folder = syscall(SYS_OPENAT, AT_FDCWD, path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	take_lock(&shared.ignoring);

	bool is_whole = folder >= 0 && cover_pinned(group, folder, (struct name){ path, size });

	end_lock(&shared.ignoring);
	unpin(folder);
	return is_whole;
}
