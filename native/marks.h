/* Opens that a mark has stopped. Those that only some scopes may make wait each time. */
#pragma once
#include "ignoring.h"

#define FIONREAD 0x541B
#define LINGER_NS 60000
#define LONGEST_PAUSE 63 /* opens */

static bool answer_open(s32 group, const struct stopped_open *open)
{
	if (open->mask & OPEN_EXEC_PERM)
		return false;

	u32 answer = ask(open->tid, (struct question){ ASK_OPEN, .fd = open->fd });
	struct open_answer response = { open->fd, answer ? OPEN_ALLOW : OPEN_DENY };

	if (answer & A_COMMON && !cover_folder_of(group, open->fd))
		return false;
	syscall(SYS_WRITE, group, &response, sizeof(response));
	syscall(SYS_CLOSE, open->fd);
	return true;
}

/* Waking a thread on an idle CPU takes longer than all else in an answer, and opens come in rows. So
 * the next is looked for before sleeping, and less often while that is in vain. */
static void linger(s32 group)
{
	static u32 pause, skips;
	s32 waiting = 0;

	if (skips && skips--)
		return;
	syscall(SYS_IOCTL, group, FIONREAD, &waiting);
	if (waiting) /* which tells nothing: the task may have had our CPU meanwhile */
		return;
	for (s64 start = now(), spent = 0; !waiting && spent >= 0 && spent < LINGER_NS; spent = now() - start)
		syscall(SYS_IOCTL, group, FIONREAD, &waiting);
	skips = pause = waiting ? 0 : (2 * pause + 1) & LONGEST_PAUSE;
}

/* As `read` on the group, but gives only starts, and opens whose ignore mark is for Python to set. */
EXPORTED u32 next_opens(s32 group, struct stopped_open *opens, u32 room)
{
	u32 left = 0;

	while (!left) {
		long count = syscall(SYS_READ, group, opens, room) / (long)sizeof(*opens);

		for (long i = 0; i < count; i++)
			if (!answer_open(group, &opens[i]))
				opens[left++] = opens[i];
		if (count > 0 && !left)
			linger(group);
	}
	return left * sizeof(*opens);
}
