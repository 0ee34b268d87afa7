/* The short way of `agentwatch call`: cli/shortcut.py loads this in place of most of Python's
 * library, and daemon/agents/commands.py does the thinking. */
#include "orders.h"

#define BIT(signal) (1ull << ((signal) - 1))
#define PASSED_ON (BIT(1) | BIT(10) | BIT(12) | BIT(15)) /* HUP, USR1, USR2, TERM */
#define HEEDED (PASSED_ON | BIT(2) | BIT(3) | BIT(SIGNAL_CHILD)) /* INT and QUIT reach the command too */

enum { SYS_CLOSE_RANGE = 436, NO_FOLDER = 20, UNCONFINED = 1 << 16 };
enum { NOT_TAKEN = -1, STUCK = -2, DROPPED = -3 };

/* Goes along PATH as `subprocess` does. The parent shares `why_not`, and finds the error there. */
static __attribute__((noreturn)) void start(struct text answer, volatile long *why_not)
{
	char **argv = gather(answer, 'a'), **envp = gather(answer, 'v');
	long error = 0, first = 0;

	*why_not = UNCONFINED;
	if (find(answer, 'l'))
		syscall(SYS_PRCTL, SET_NO_NEW_PRIVS, 1);
	confine(answer);
	if (find(answer, 'f') && syscall(SYS_CLOSE_RANGE, 3, ~0u))
		fail(CANNOT_RUN, "cannot close the descriptors that the command may not have", "");
	*why_not = 0;
	for (char **program = gather(answer, 'p'); *program; program++) {
		error = -syscall(SYS_EXECVE, *program, argv, envp);
		if (!first && error != ENOENT && error != NO_FOLDER)
			first = error;
	}
	*why_not = first ?: error;
	syscall(SYS_EXIT, *why_not == ENOENT ? NOT_FOUND : CANNOT_RUN);
	__builtin_unreachable();
}

/* Gives the command's wait status. */
static int run(struct text answer, char *token, long *why_not)
{
	u64 slot = take_number(&token), secret = take_number(&token), heeded = HEEDED, mask, plain[4] = {};
	s32 status = 0;

	syscall(SYS_SIGACTION, SIGNAL_CHILD, plain, 0, sizeof(mask));
	syscall(SYS_SIGPROCMASK, 0 /* block */, &heeded, &mask, sizeof(mask));
	syscall(SYS_PRCTL, PRCTL_OF_TAGS, slot, secret);
	long child = syscall(SYS_CLONE, SIGNAL_CHILD);

	if (!child) {
		syscall(SYS_SIGPROCMASK, SET_MASK, &mask, 0, sizeof(mask));
		start(answer, why_not);
	}
	syscall(SYS_PRCTL, PRCTL_OF_TAGS);
	if (child < 0) {
		*why_not = -child;
		return CANNOT_RUN << 8;
	}
	while (!syscall(SYS_WAIT4, child, &status, NO_HANG)) {
		long signal = syscall(SYS_SIGTIMEDWAIT, &heeded, 0, 0, sizeof(heeded));

		if (signal > 0 && BIT(signal) & PASSED_ON)
			syscall(SYS_KILL, child, signal);
	}
	return status;
}

/* Gives the exit status, or one of the negative reasons why nothing was started. */
__attribute__((visibility("default"))) int call(char *words, int size)
{
	struct text request = { words, words + size }, answer = { room() };
	long *why_not = (long *)syscall(SYS_MMAP, 0, sizeof(long), 3 /* read, write */, 0x21 /* shared */, -1, 0);
	long done = (long)why_not < 0 ? -CUT_OFF : ask_once(request, &answer);

	if (done == -TIMED_OUT)
		return STUCK;
	if (done) /* the daemon says `w` before it waits for a person */
		return answer.end > answer.start && *answer.start == 'w' ? DROPPED : NOT_TAKEN;

	char *exit = find(answer, 'x'), *token = find(answer, 't');

	print(answer);
	if (!token)
		return exit ? (int)take_number(&exit) : NOT_TAKEN;

	int status = run(answer, token, why_not);

	request.end = request.start = room();
	put(&request, "end of agentwatch call");
	put_number(&request, syscall(SYS_GETTID));
	put_number(&request, 4);
	put(&request, find(answer, 'u'));
	put_number(&request, status);
	put_number(&request, *why_not);
	put(&request, find(answer, 'a'));
	put_number(&request, 0);
	if (ask(request, &answer, 2))
		print(answer);
	return status & 127 ? 128 + (status & 127) : status >> 8;
}
