/* From a held task's path to a pinned folder and a name in it, where no symlink is on the way. */
#pragma once
#include "judge.h"

struct place {
	s32 folder;
	s32 pin; /* to be closed, if not negative; -ENOENT if the folder is missing */
	const char *name;
	char typed[PATH_BYTES];
};

INLINE void unpin(s32 fd)
{
	if (fd >= 0)
		syscall(SYS_CLOSE, fd);
}

/* As `stand_in.with_reserve`. */
#define WITH_RESERVE(call) ({                                     \
	long _result = (call);                                    \
	if (_result == -EPERM || _result == -EACCES) {            \
		set_capabilities(shared.reserve, shared.reserve); \
		_result = (call);                                 \
		set_capabilities(0, shared.reserve);              \
	}                                                         \
	_result;                                                  \
})

static long read_memory(u32 tid, u64 address, void *to, u64 size)
{
	u64 here[2] = { (u64)to, size }, there[2] = { address, size };

	return WITH_RESERVE(syscall(SYS_PROCESS_VM_READV, tid, here, 1, there, 1));
}

/* Gives its length, or 0. Most paths are short, and the page after one may not be mapped. */
static u32 read_text(u32 tid, u64 address, char *text)
{
	for (u32 size = 0, step = 256; size < PATH_BYTES; step = PATH_BYTES - size) {
		u64 on_page = SMALLEST_PAGE - (address + size) % SMALLEST_PAGE;
		long count = read_memory(tid, address + size, text + size, step < on_page ? step : on_page);

		if (count <= 0)
			break;
		for (; count--; size++)
			if (!text[size])
				return size;
	}
	return 0;
}

/* Writes its digits so that they end at `end`, and gives where they start. */
static char *digits_before(char *end, u32 number)
{
	do
		*--end = '0' + number % 10;
	while (number /= 10);
	return end;
}

/* A path to exactly that descriptor's file, as Python's `pinned` gives. It lasts as long as its block. */
#define PINNED(fd) digits_before(&(char[16]){}[15], fd)

static int pin_descriptor(u32 tid, s32 descriptor)
{
	char link[32] = {}, *end = &link[sizeof(link) - 1];
	char *at = (descriptor == AT_FDCWD ? end : digits_before(end, descriptor)) - 4;

	memcpy(at, descriptor == AT_FDCWD ? "/cwd" : "/fd/", 4);
	at = digits_before(at, tid);
	return WITH_RESERVE(syscall(SYS_OPENAT, shared.proc, at, O_PATH | O_CLOEXEC));
}

/* Where the last relative path started. It stays pinned, as asking the judge is quicker than /proc. */
static s32 last_start = -1;

static void forget_start(void)
{
	unpin(last_start);
	last_start = -1;
}

static int start_of(u32 tid, s32 descriptor)
{
	if (last_start < 0 || !ask(tid, (struct question){ ASK_SAME, .size = descriptor, .fd = last_start })) {
		unpin(last_start);
		last_start = pin_descriptor(tid, descriptor);
	}
	return last_start;
}

INLINE bool is_dots(const char *name)
{
	return name[0] == '.' && !name[1 + (name[1] == '.')];
}

static bool find_place(struct place *place, u32 tid, s32 descriptor, u64 address)
{
	char *typed = place->typed;
	u32 size = read_text(tid, address, typed), name = size;

	while (name && typed[name - 1] != '/')
		name--;
	place->name = typed + name;
	if (name == size || size - name > NAME_MAX || is_dots(place->name))
		return false;
	place->folder = AT_FDCWD;
	if (typed[0] != '/' && (place->folder = start_of(tid, descriptor)) < 0)
		return false;
	if (!name)
		return true;

	u64 how[3] = { O_PATH | O_CLOEXEC, 0, RESOLVE_NO_SYMLINKS };
	char first = typed[name];

	typed[name] = 0;
	place->pin = place->folder = syscall(SYS_OPENAT2, place->folder, typed, how, sizeof(how));
	typed[name] = first;
	return place->folder >= 0;
}

static bool find_second_place(struct place *first, struct place *second, u32 tid, s32 descriptor, u64 address)
{
	/* The second may start elsewhere, which would close the first one's folder. */
	if (first->folder == last_start && (first->pin = first->folder = syscall(SYS_FCNTL, last_start, F_DUPFD_CLOEXEC, 3)) < 0)
		return false;
	return find_place(second, tid, descriptor, address);
}

INLINE s32 pin_name(const struct place *place)
{
	return syscall(SYS_OPENAT, place->folder, place->name, O_PATH | O_CLOEXEC | O_NOFOLLOW);
}
