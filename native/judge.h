/* Asks the kernel's judge, as kernel/questions.py does. */
#pragma once
#include "../ebpf/question.h"
#include "shared.h"

static u32 ask(u32 tid, struct question question)
{
	struct { u32 program, answer, unused[8], size, unused_too; u64 context; } run = {
		shared.judge, .size = sizeof(question), .context = (u64)&question
	};

	question.run_slot = shared.run_slot;
	question.tid = tid;
	question.fd2 = -1;
	if (syscall(SYS_BPF, 10 /* BPF_PROG_TEST_RUN */, &run, sizeof(run)))
		__builtin_trap(); /* a warden that dies ends its run */
	return run.answer;
}
