/* What the warden's Python and its C both see. sandbox/warden/native/shared.py mirrors it. */
#pragma once
#include "linux.h"

#define EXPORTED __attribute__((visibility("default")))

#define INODE_SLOTS 65536 /* an inode's slot is the low bits of its number */
#define MAX_FRESH 16384
#define COVERED_BYTES 65536
#define STEPS_BYTES 9216 /* the most that one hold adds to the journal */

/* What `undo_rule` gives. From ALIKE_SHIFT on: the size of a start that only like paths have, or 0. */
enum { KEPT = 1, SKIPPED = 2, ALIKE_SHIFT = 2 };

struct shared {
	/* Set before the first hold. */
	s32 listener, proc, judge;
	u32 run_slot, reserve;
	u32 marks_starts;
	struct pending *pending;
	u32 (*undo_rule)(const char *path, u32 size); /* null if undo is off */
	s32 journal;
	u64 shelf_device;
	s64 last_of_budget, last_of_disk; /* Python decides what these are used for */
	u8 empty_hash[32];

	u32 turn;
	u32 may_add_thread;
	u32 gifts[2]; /* each odd while a task may be running that shares an open file's description with us */

	/* For whoever has the turn. */
	u32 binds, clogged; /* steps that have to come first */
	u32 infers; /* a call is open that the kernel cannot tell from the orchestrator */
	s32 incoming; /* on one of the run's mounts, or -1 */
	u32 moved;
	s64 budget;
	s32 room; /* for fresh files */
	u32 fresh;
	u32 unwritten_size;
	u8 unwritten[STEPS_BYTES]; /* what the journal would not take */
	u16 spans[INODE_SLOTS]; /* how many Python has */

	u32 ignoring; /* the lock on the ignore marks. The rest is for whoever has it. */
	s32 notices, room_to_cover;
	u32 never_whole_size, covered_size;
	const char *never_whole;
	u8 covered[COVERED_BYTES];
	u8 looked_at[INODE_SLOTS]; /* folders that are Python's */
};

EXPORTED struct shared shared;
