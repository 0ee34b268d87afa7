/* Opens that a mark has stopped. Those that only some scopes may make wait each time. */
#pragma once
#include "judge.h"

static bool answer_unless_common(s32 group, const struct stopped_open *open)
{
	if (open->mask & OPEN_EXEC_PERM)
		return false;

	u32 answer = ask(open->tid, (struct question){ ASK_OPEN, .fd = open->fd });
	struct open_answer response = { open->fd, answer ? OPEN_ALLOW : OPEN_DENY };

	if (answer & A_COMMON)
		return false;
	syscall(SYS_WRITE, group, &response, sizeof(response));
	syscall(SYS_CLOSE, open->fd);
	return true;
}

/* As `read` on the group, but gives only starts, and opens that may get an ignore mark. */
EXPORTED u32 next_opens(s32 group, struct stopped_open *opens, u32 room)
{
	u32 left = 0;

	while (!left) {
		long count = syscall(SYS_READ, group, opens, room) / (long)sizeof(*opens);

		for (long i = 0; i < count; i++)
			if (!answer_unless_common(group, &opens[i]))
				opens[left++] = opens[i];
	}
	return left * sizeof(*opens);
}
