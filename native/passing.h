/* Syscalls that are held for what they may do, and that the task makes itself. Most do none of it. */
#pragma once
#include "deeds.h"

/* As a task can change the header afterwards, the kernel's judge has the last word. */
static long pass_if_unaddressed(const struct hold *hold)
{
	u64 name;

	return read_memory(hold->tid, hold->args[1], &name, sizeof(name)) == sizeof(name) && !name ? GOES_ON : NOT_PLAIN;
}

/* It could overwrite through its descriptor. That matters only for a file that undo is following. */
static long pass_if_not_followed(const struct hold *hold)
{
	s32 descriptor = hold->args[0], pin = descriptor < 0 ? -1 : pin_descriptor(hold->tid, descriptor);
	struct statx status;
	bool passes = pin >= 0 && !status_of(pin, "", &status);

	unpin(pin);
	if (passes && (status.mode & S_IFMT) == S_IFREG) {
		take_turn_at_once();
		passes = !may_be_written(device_of(&status), status.inode);
		end_turn();
	}
	return passes ? GOES_ON : NOT_PLAIN;
}

static long try_to_pass(const struct hold *hold)
{
	switch (hold->number) {
	case SYS_SENDMSG:
		return pass_if_unaddressed(hold);
	case SYS_FCNTL:
	case SYS_FTRUNCATE:
	case SYS_FALLOCATE:
		return pass_if_not_followed(hold);
	default:
		return NOT_PLAIN;
	}
}
