/* Asking the daemon, and following its orders. daemon/agents/orders.py is the other end. */
#include "linux.h"

#define SOCKET "/run/agentwatch/socket/calls.sock"
#define ROOM (64 << 20) /* for a request, and for an answer */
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
enum { SET_PDEATHSIG = 1, SET_DUMPABLE = 4, SET_NO_NEW_PRIVS = 38, AUX_EXECFN = 31 };
enum { SOCKET_LEVEL = 1, RECEIVE_TIMEOUT = 20, SEND_TIMEOUT = 21 };
enum { INTERRUPTED = 4, TIMED_OUT = 11, CUT_OFF = 104, CANNOT_RUN = 126, NOT_FOUND = 127, BLOCKS = 2 };

struct text { char *start, *end; };

static long length(const char *text)
{
	long size = 0;

	while (text[size])
		size++;
	return size;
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

/* Gives 0 for a whole answer, which ends in the order `.`, or else a negative error. */
static long ask_once(struct text request, struct text *answer)
{
	long fd = reach(SILENCE), done = fd;

	answer->end = answer->start;
	if (fd < 0)
		return fd;
	if (!(done = send_frame(fd, "{\"op\":\"link\"}", 13)))
		done = send_frame(fd, request.start, request.end - request.start);
	if (!done)
		while ((done = read_all(fd, answer)) == -TIMED_OUT && !is_stuck())
			;
	syscall(SYS_CLOSE, fd);
	if (done)
		return done;
	return answer->end - answer->start >= 3 && !answer->end[-3] && answer->end[-2] == '.' ? 0 : -CUT_OFF;
}

static bool ask(struct text request, struct text *answer, int tries)
{
	s64 pause[2] = { 0, 50000000 };
	long done;

	while ((done = ask_once(request, answer)) && done != -TIMED_OUT && --tries)
		syscall(SYS_NANOSLEEP, pause);
	return !done;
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
