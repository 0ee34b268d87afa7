/* From a held task's path to a pinned folder and a name in it, where no symlink is on the way. */
#pragma once
#include "shared.h"

struct place {
	s32 start, folder; /* to be closed, if not negative */
	const char *name;
	char typed[PATH_BYTES];
};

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

/* Gives its length, or 0. Most paths are short, and the page after one may not be mapped. */
static u32 read_text(u32 tid, u64 address, char *text)
{
	for (u32 size = 0, step = 256; size < PATH_BYTES; step = PATH_BYTES - size) {
		u64 on_page = SMALLEST_PAGE - (address + size) % SMALLEST_PAGE;
		u64 wanted = step < on_page ? step : on_page;
		u64 here[2] = { (u64)text + size, wanted }, there[2] = { address + size, wanted };
		long count = WITH_RESERVE(syscall(SYS_PROCESS_VM_READV, tid, here, 1, there, 1));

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

static int pin_descriptor(u32 tid, s32 descriptor)
{
	char link[32] = {}, *end = &link[sizeof(link) - 1];
	char *at = (descriptor == AT_FDCWD ? end : digits_before(end, descriptor)) - 4;

	memcpy(at, descriptor == AT_FDCWD ? "/cwd" : "/fd/", 4);
	at = digits_before(at, tid);
	return WITH_RESERVE(syscall(SYS_OPENAT, shared.proc, at, O_PATH | O_CLOEXEC));
}

INLINE bool is_dots(const char *name)
{
	return name[0] == '.' && !name[1 + (name[1] == '.')];
}

static bool find_place(struct place *place, u32 tid, s32 descriptor, u64 address)
{
	char *typed = place->typed;
	u32 size = read_text(tid, address, typed), name = size;

	place->start = place->folder = -1;
	while (name && typed[name - 1] != '/')
		name--;
	place->name = typed + name;
	if (name == size || size - name > NAME_MAX || is_dots(place->name))
		return false;
	if (!name)
		return (place->folder = pin_descriptor(tid, descriptor)) >= 0;
	if (typed[0] != '/' && (place->start = pin_descriptor(tid, descriptor)) < 0)
		return false;

	u64 how[3] = { O_PATH | O_CLOEXEC, 0, RESOLVE_NO_SYMLINKS };
	char first = typed[name];

	typed[name] = 0;
	place->folder = syscall(SYS_OPENAT2, typed[0] == '/' ? AT_FDCWD : place->start, typed, how, sizeof(how));
	typed[name] = first;
	return place->folder >= 0;
}

INLINE void unpin(s32 fd)
{
	if (fd >= 0)
		syscall(SYS_CLOSE, fd);
}
