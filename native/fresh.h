/* Fresh files: those that were made here. Python takes each over as a span when it needs it. */
#pragma once
#include "journal.h"
#include "judge.h"

struct fresh {
	s64 since;
	struct file_state state; /* as it was made */
	s32 pin;
	u32 call, appends;
	u32 next; /* in its slot's chain */
};

struct closed { struct fresh file; u64 size; s64 mtime; };

/* Those from 1 to `shared.fresh` are in use. */
static struct fresh fresh_files[MAX_FRESH + 1];
static u32 chains[INODE_SLOTS];

/* The link to that file, which holds 0 if it is not fresh. */
static u32 *link_to(u64 device, u64 inode)
{
	u32 *link = &chains[inode % INODE_SLOTS];

	while (*link && (fresh_files[*link].state.inode != inode || fresh_files[*link].state.device != device))
		link = &fresh_files[*link].next;
	return link;
}

/* Whether it is fresh, or Python may have a span of it. */
INLINE bool may_be_written(u64 device, u64 inode)
{
	return *link_to(device, inode) || shared.spans[inode % INODE_SLOTS];
}

INLINE bool has_room_for_fresh(void)
{
	return shared.fresh < MAX_FRESH && (s32)shared.fresh < shared.room;
}

INLINE void add_fresh(struct fresh file)
{
	u32 *chain = &chains[file.state.inode % INODE_SLOTS];

	file.next = *chain;
	*chain = ++shared.fresh;
	fresh_files[*chain] = file;
}

/* Hands a file over, with its pin. False if it is not fresh. */
EXPORTED int take_fresh(u64 device, u64 inode, struct fresh *out)
{
	u32 *link = link_to(device, inode), place = *link;
	struct fresh *last = &fresh_files[shared.fresh];

	if (!place)
		return false;
	*out = fresh_files[place];
	*link = out->next;
	if (place != shared.fresh--) {
		*link_to(last->state.device, last->state.inode) = place;
		fresh_files[place] = *last;
	}
	return true;
}

/* The same for all of them, in `out[shared.fresh]`. */
EXPORTED void take_all_fresh(struct fresh *out)
{
	memcpy(out, &fresh_files[1], shared.fresh * sizeof(*out));
	for (; shared.fresh; shared.fresh--)
		chains[fresh_files[shared.fresh].state.inode % INODE_SLOTS] = 0;
}

/* The same for those that nothing has open for writing, as they are now. Gives their number. */
EXPORTED u32 take_closed_fresh(struct closed *out)
{
	u32 count = 0;

	for (u32 place = shared.fresh; place; place--) {
		struct fresh *file = &fresh_files[place];
		struct statx status;

		if (!(ask(0, (struct question){ ASK_WRITERS, .fd = file->pin }) & A_IDLE) || status_of(file->pin, "", &status))
			continue;
		out[count].size = status.size;
		out[count].mtime = nanoseconds_of(status.modified);
		count += take_fresh(file->state.device, file->state.inode, &out[count].file);
	}
	return count;
}
