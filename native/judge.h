/* Asks the kernel's judge, as kernel/questions.py does. */
#pragma once
#include "../ebpf/question.h"
#include "shared.h"

/* Some bytes of a path, or of a symlink's target. */
struct name { const char *text; u32 size; };
#define NO_NAME ((struct name){})

/* With no `fd2` there is no second subject. Descriptor 0 is never a pin, as it stays open. */
static u32 ask(u32 tid, struct question question)
{
	struct { u32 program, answer, unused[8], size, unused_too; u64 context; } run = {
		shared.judge, .size = sizeof(question), .context = (u64)&question
	};

	question.run_slot = shared.run_slot;
	question.tid = tid;
	question.fd2 = question.fd2 ?: -1;
	if (syscall(SYS_BPF, 10 /* BPF_PROG_TEST_RUN */, &run, sizeof(run)))
		__builtin_trap(); /* a warden that dies ends its run */
	return run.answer;
}

/* Of the change that the judge has just allowed. */
INLINE struct name judged_path(void)
{
	return (struct name){ shared.pending->text, shared.pending->event.path_size };
}

INLINE struct name judged_second_path(void)
{
	u32 first = shared.pending->event.path_size;

	return (struct name){ shared.pending->text + first, shared.pending->used - first };
}
