/* Writes steps as undo/keeping/journal.py does. */
#pragma once
#include "judge.h"

enum { STEP_CREATE = 1, STEP_LINK, STEP_DELETE, STEP_RENAME, STEP_WRITE = 6, STEP_ATTRIBUTES = 8, STEP_OPEN = 9 };

struct __attribute__((packed)) file_state {
	u32 mode, uid, gid, links;
	u64 device, inode, size;
	s64 mtime;
	u8 hash[32];
	u32 moved;
};

struct __attribute__((packed)) step {
	u8 kind, loss;
	u16 calls, path_size, other_size;
	s64 time;
	struct file_state before, after;
};

_Static_assert(3 * (sizeof(struct step) + sizeof(u32)) + 2 * PATH_BYTES <= STEPS_BYTES, "a hold's steps fit");

INLINE s64 nanoseconds_of(struct statx_time time)
{
	s64 sum;

	if (__builtin_mul_overflow(time.seconds, 1000000000, &sum) || __builtin_add_overflow(sum, time.nanoseconds, &sum))
		return time.seconds < 0 ? -__LONG_LONG_MAX__ : __LONG_LONG_MAX__;
	return sum;
}

INLINE struct file_state state_of(const struct statx *status)
{
	return (struct file_state){
		status->mode, status->uid, status->gid, status->links, device_of(status), status->inode,
		status->size, nanoseconds_of(status->modified),
	};
}

INLINE void make_empty(struct file_state *state)
{
	state->size = 0;
	memcpy(state->hash, shared.empty_hash, sizeof(state->hash));
}

INLINE void add_bytes(const void *bytes, u32 size)
{
	memcpy(shared.unwritten + shared.unwritten_size, bytes, size);
	shared.unwritten_size += size;
}

/* For the call that the judge has just allowed a change. */
static void add_step_on(struct name path, struct name other, struct step step)
{
	step.calls = 1;
	step.path_size = path.size;
	step.other_size = other.size;
	add_bytes(&step, sizeof(step));
	add_bytes(&shared.pending->actor.call, sizeof(u32));
	add_bytes(path.text, path.size);
	add_bytes(other.text, other.size);
}

INLINE void add_step(struct step step)
{
	add_step_on(judged_path(), NO_NAME, step);
}

/* Ends a span as if nothing had been written. */
INLINE void add_nothing_written(struct file_state state)
{
	struct step step = { STEP_WRITE, .time = now(), .before = state, .after = state };

	add_bytes(&step, sizeof(step));
}

static void write_steps(void)
{
	long written = syscall(SYS_WRITE, shared.journal, shared.unwritten, shared.unwritten_size);

	if (written > 0) {
		shared.unwritten_size -= written;
		memcpy(shared.unwritten, shared.unwritten + written, shared.unwritten_size);
	}
}
