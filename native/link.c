/* The program that a coding agent starts as its hook and in place of its shell. It tells the daemon
 * how it was started, and does as it is told.
 *
 * It is no Python, as a shell command starts it three times. Its code needs no libc and no
 * relocation, so the one file can be run, and also be preloaded into a shell. */
#include "orders.h"

#define PATIENCE 100 /* twentieths of a second, for a daemon that restarts */

static bool ends_in(const char *text, const char *end)
{
	long at = length(text), size = length(end);

	while (at && size && text[at - 1] == end[size - 1])
		at--, size--;
	return !size;
}

static void put_list(struct text *to, char **words)
{
	long count = 0;

	while (words[count])
		count++;
	put_number(to, count);
	while (*words)
		put(to, *words++);
}

static __attribute__((noreturn)) void become(struct text answer)
{
	char *program = find(answer, 'p'), *folder = find(answer, 'd');

	if (folder && syscall(SYS_CHDIR, folder))
		fail(CANNOT_RUN, "cannot change to ", folder);
	confine(answer);
	long error = syscall(SYS_EXECVE, program, gather(answer, 'a'), gather(answer, 'v'));

	fail(error == -ENOENT ? NOT_FOUND : CANNOT_RUN, error == -ENOENT ? "cannot find " : "may not run ", program);
}

/* Passes on what other processes send. A terminal's signals reach the child by themselves. */
static int await(long child)
{
	u64 all = ~0ull;
	s32 status = 0, info[32];

	while (!syscall(SYS_WAIT4, child, &status, NO_HANG)) {
		long signal = syscall(SYS_SIGTIMEDWAIT, &all, info, 0, sizeof(all));

		if (signal > 0 && signal != SIGNAL_CHILD && info[2] <= 0)
			syscall(SYS_KILL, child, signal);
	}
	return status;
}

/* Only a process that is born under a call's tag is sealed to that call. Gives its wait status. */
static int run_in_call(struct text answer, char *token)
{
	u64 slot = take_number(&token), secret = take_number(&token), all = ~0ull, mask, plain[4] = {};

	syscall(SYS_SIGACTION, SIGNAL_CHILD, plain, 0, sizeof(mask));
	syscall(SYS_SIGPROCMASK, SET_MASK, &all, &mask, sizeof(mask));
	syscall(SYS_PRCTL, PRCTL_OF_TAGS, slot, secret);
	long child = syscall(SYS_CLONE, SIGNAL_CHILD);

	if (!child) {
		syscall(SYS_PRCTL, SET_PDEATHSIG, SIGNAL_KILL);
		syscall(SYS_SIGPROCMASK, SET_MASK, &mask, 0, sizeof(mask));
		become(answer);
	}
	syscall(SYS_PRCTL, PRCTL_OF_TAGS);
	if (child < 0)
		fail(CANNOT_RUN, "cannot start a process", "");
	return await(child);
}

static __attribute__((noreturn)) void end_as(int status)
{
	u64 none = 0, plain[4] = {};
	int signal = status & 127;

	if (signal) {
		syscall(SYS_PRCTL, SET_DUMPABLE, 0);
		syscall(SYS_SIGACTION, signal, plain, 0, sizeof(none));
		syscall(SYS_SIGPROCMASK, SET_MASK, &none, 0, sizeof(none));
		syscall(SYS_KILL, syscall(SYS_GETTID), signal);
	}
	syscall(SYS_EXIT, signal ? 128 + signal : status >> 8);
	__builtin_unreachable();
}

static void erase(char **words)
{
	for (; *words; words++)
		memset(*words, 0, length(*words));
}

/* `name` is the path by which it was started, which says what for. */
static __attribute__((noreturn)) void serve(const char *name, char **argv, char **envp)
{
	struct text request = { room() }, answer = { room() };
	bool gates = ends_in(name, "/gate"), notes = ends_in(name, "/note");

	request.end = request.start;
	put(&request, name);
	put_number(&request, syscall(SYS_GETTID));
	put_list(&request, argv);
	put_list(&request, envp);
	if (gates || notes)
		read_all(0, &request);
	if (!ask(request, &answer, PATIENCE))
		fail(gates ? BLOCKS : notes ? 0 : CANNOT_RUN,
		     "the daemon is down or stuck, so no tool may run; start it with `agentwatch daemon`", "");
	print(answer);

	char *status = find(answer, 'x'), *token = find(answer, 't'), *uid = find(answer, 'u');

	if (status)
		end_as(take_number(&status) << 8);
	if (!token)
		become(answer);
	/* Or `pkill -f WORD` would find its own command here. */
	erase(argv);
	erase(envp);

	int ending = run_in_call(answer, token);

	if (uid) {
		request.end = request.start;
		put(&request, "end");
		put(&request, uid);
		put_number(&request, ending);
		if (ask(request, &answer, PATIENCE))
			print(answer);
	}
	end_as(ending);
}

/* glibc calls this before the `main` of a program that has it in LD_PRELOAD. */
__attribute__((constructor)) static void preloaded(int argc, char **argv, char **envp)
{
	serve("preloaded", argv, envp);
}

__attribute__((used)) static void started(long *stack)
{
	char **argv = (char **)stack + 1, **envp = argv + stack[0] + 1, **end = envp;
	const char *name = "";

	while (*end++)
		;
	for (u64 *aux = (u64 *)end; aux[0]; aux += 2)
		if (aux[0] == AUX_EXECFN)
			name = (char *)aux[1];
	serve(name, argv, envp);
}

asm(".text\n.globl _start\n_start:\n" BY_ARCH("mov %rsp, %rdi\ncall started", "mov x0, sp\nbl started"));
