/* The program that a coding agent starts as its hook and in place of its shell. It tells the daemon
 * how it was started, and does as it is told. daemon/agents/orders.py is the other end.
 *
 * It is no Python, as a shell command starts it three times. Its code needs no libc and no
 * relocation, so the one file can be run, and also be preloaded into a shell. */
#include "linux.h"

#define SOCKET "/run/agentwatch/socket/calls.sock"
#define ROOM (64 << 20) /* for a request, and for an answer */
#define PATIENCE 100 /* twentieths of a second, for a daemon that restarts */
#define SILENCE 6 /* seconds, after which the daemon is asked whether it lives */
#define PING_WAIT 10
#define PRCTL_OF_TAGS 0x41475754

enum {
	SYS_MMAP = BY_ARCH(9, 222),
	SYS_SIGACTION = BY_ARCH(13, 134),
	SYS_SIGPROCMASK = BY_ARCH(14, 135),
	SYS_NANOSLEEP = BY_ARCH(35, 101),
	SYS_SOCKET = BY_ARCH(41, 198),
	SYS_CONNECT = BY_ARCH(42, 203),
	SYS_SENDTO = BY_ARCH(44, 206),
	SYS_SETSOCKOPT = BY_ARCH(54, 208),
	SYS_CLONE = BY_ARCH(56, 220),
	SYS_EXECVE = BY_ARCH(59, 221),
	SYS_WAIT4 = BY_ARCH(61, 260),
	SYS_KILL = BY_ARCH(62, 129),
	SYS_CHDIR = BY_ARCH(80, 49),
	SYS_SIGTIMEDWAIT = BY_ARCH(128, 137),
	SYS_PRCTL = BY_ARCH(157, 167),
	SYS_GETTID = BY_ARCH(186, 178),
	SYS_EXIT = BY_ARCH(231, 94),
	SYS_LANDLOCK_CREATE = 444,
	SYS_LANDLOCK_ADD = 445,
	SYS_LANDLOCK_RESTRICT = 446,
};
enum { SIGNAL_KILL = 9, SIGNAL_CHILD = 17, SET_MASK = 2, NO_HANG = 1, NO_SIGNAL = 0x4000 };
enum { SET_PDEATHSIG = 1, SET_DUMPABLE = 4, AUX_EXECFN = 31 };
enum { SOCKET_LEVEL = 1, RECEIVE_TIMEOUT = 20, SEND_TIMEOUT = 21 };
enum { INTERRUPTED = 4, TIMED_OUT = 11, CANNOT_RUN = 126, NOT_FOUND = 127, BLOCKS = 2 };

struct text { char *start, *end; };

static long length(const char *text)
{
	long size = 0;

	while (text[size])
		size++;
	return size;
}

static bool ends_in(const char *text, const char *end)
{
	long at = length(text), size = length(end);

	while (at && size && text[at - 1] == end[size - 1])
		at--, size--;
	return !size;
}

static void say(int fd, const char *text)
{
	for (long size = length(text), done; size; text += done, size -= done)
		if ((done = syscall(SYS_WRITE, fd, text, size)) <= 0)
			return;
}

static __attribute__((noreturn)) void fail(int status, const char *why, const char *what)
{
	say(2, "agentwatch: ");
	say(2, why);
	say(2, what);
	say(2, "\n");
	syscall(SYS_EXIT, status);
	__builtin_unreachable();
}

static char *room(void)
{
	long address = syscall(SYS_MMAP, 0, ROOM, 3 /* read, write */, 0x4022 /* private, unreserved */, -1, 0);

	if (address < 0)
		fail(BLOCKS, "out of memory", "");
	return (char *)address;
}

static void put(struct text *to, const char *word)
{
	long size = length(word) + 1;

	memcpy(to->end, word, size);
	to->end += size;
}

static void put_number(struct text *to, u64 number)
{
	char digits[24] = {}, *at = digits + sizeof(digits) - 1;

	do
		*--at = '0' + number % 10;
	while (number /= 10);
	put(to, at);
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

/* Also steps over the space behind it. */
static u64 take_number(char **at)
{
	u64 number = 0;

	for (; **at >= '0' && **at <= '9'; ++*at)
		number = number * 10 + (**at - '0');
	*at += **at == ' ';
	return number;
}

/* Gives 0, or a negative error. */
static long send_frame(long fd, const char *data, u32 size)
{
	u32 head = __builtin_bswap32(size);
	long done = syscall(SYS_SENDTO, fd, &head, sizeof(head), NO_SIGNAL);

	for (; done > 0 && size; data += done, size -= done)
		done = syscall(SYS_SENDTO, fd, data, size, NO_SIGNAL);
	return done < 0 ? done : 0;
}

/* Until the end of the input, or of the room. Gives 0, or a negative error. */
static long read_all(long fd, struct text *to)
{
	for (;;) {
		long done = syscall(SYS_READ, fd, to->end, to->start + ROOM - 1 - to->end);

		if (done > 0)
			to->end += done;
		else if (done != -INTERRUPTED)
			return done;
	}
}

/* Negative if no daemon listens. */
static long reach(s64 patience)
{
	struct { u16 family; char path[sizeof(SOCKET)]; } address = { 1, SOCKET };
	s64 to_receive[2] = { patience }, to_send[2] = { SILENCE + PING_WAIT };
	long fd = syscall(SYS_SOCKET, 1, 1 | O_CLOEXEC), error;

	syscall(SYS_SETSOCKOPT, fd, SOCKET_LEVEL, RECEIVE_TIMEOUT, to_receive, sizeof(to_receive));
	syscall(SYS_SETSOCKOPT, fd, SOCKET_LEVEL, SEND_TIMEOUT, to_send, sizeof(to_send));
	if (!(error = syscall(SYS_CONNECT, fd, &address, sizeof(address))))
		return fd;
	syscall(SYS_CLOSE, fd);
	return error;
}

/* An answer may wait for a person. A daemon that is stuck does not even refuse another request. */
static bool is_stuck(void)
{
	long fd = reach(PING_WAIT), done = fd;
	char any;

	if (fd >= 0 && !send_frame(fd, "{\"op\":\"ping\"}", 13))
		while ((done = syscall(SYS_READ, fd, &any, 1)) == -INTERRUPTED)
			;
	syscall(SYS_CLOSE, fd);
	return done == -TIMED_OUT;
}

/* A whole answer ends in the order `.`. */
static bool ask(struct text request, struct text *answer)
{
	s64 pause[2] = { 0, 50000000 };

	for (int tries = 0; tries < PATIENCE; tries++) {
		long fd = reach(SILENCE), done = fd;

		answer->end = answer->start;
		if (fd >= 0) {
			if (!(done = send_frame(fd, "{\"op\":\"link\"}", 13)))
				done = send_frame(fd, request.start, request.end - request.start);
			if (!done)
				while ((done = read_all(fd, answer)) == -TIMED_OUT && !is_stuck())
					;
			syscall(SYS_CLOSE, fd);
		}
		if (done == -TIMED_OUT)
			return false;
		if (!done && answer->end - answer->start >= 3 && !answer->end[-3] && answer->end[-2] == '.')
			return true;
		syscall(SYS_NANOSLEEP, pause);
	}
	return false;
}

#define EACH(order, answer) for (char *order = answer.start; order < answer.end; order += length(order) + 1)

static char *find(struct text answer, char letter)
{
	EACH(order, answer)
		if (*order == letter)
			return order + 1;
	return 0;
}

static void print(struct text answer)
{
	EACH(order, answer)
		if (*order == 'o' || *order == 'e')
			say(*order == 'o' ? 1 : 2, order + 1);
}

/* The rule is `RIGHTS_IF_FOLDER RIGHTS_IF_FILE PATH`. False if the path is missing. */
static bool grant(long ruleset, char *rule)
{
	struct __attribute__((packed)) { u64 rights; s32 fd; } tree = { take_number(&rule) };
	u64 of_file = take_number(&rule);

	if ((tree.fd = syscall(SYS_OPENAT, AT_FDCWD, rule, O_PATH | O_CLOEXEC)) < 0)
		return tree.fd != -ENOENT;
	if (syscall(SYS_LANDLOCK_ADD, ruleset, 1, &tree) && (tree.rights = of_file))
		syscall(SYS_LANDLOCK_ADD, ruleset, 1, &tree);
	syscall(SYS_CLOSE, tree.fd);
	return true;
}

/* `l` begins a ruleset, `r` grants a tree, `R` one in place of a missing one, and `L` applies it. */
static void confine(struct text answer)
{
	long ruleset = -1;
	bool found = true;

	EACH(order, answer) {
		char *at = order + 1;

		if (*order == 'l') {
			u64 handled[3] = { take_number(&at) };

			handled[2] = take_number(&at);
			ruleset = syscall(SYS_LANDLOCK_CREATE, handled, sizeof(handled));
		} else if (*order == 'r' || (*order == 'R' && !found)) {
			found = grant(ruleset, at);
		} else if (*order == 'L' && syscall(SYS_LANDLOCK_RESTRICT, ruleset, 0, take_number(&at))) {
			fail(CANNOT_RUN, "Landlock could not confine the command, so it was not run", "");
		}
	}
}

static char **gather(struct text answer, char letter)
{
	char **words = (char **)room(), **next = words;

	EACH(order, answer)
		if (*order == letter)
			*next++ = order + 1;
	return words;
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
	if (!ask(request, &answer))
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
		if (ask(request, &answer))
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
