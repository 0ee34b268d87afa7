/* The little of Linux's interface that we use, so that building needs no headers and no libc. */
#pragma once
#include "../ebpf/abi.h"

#ifdef __x86_64__
#define BY_ARCH(x86_64, aarch64) x86_64
#else
#define BY_ARCH(x86_64, aarch64) aarch64
#endif

enum {
	/* arm64 has only the forms that end in `at`. */
	SYS_OPEN = BY_ARCH(2, -1),
	SYS_MKDIR = BY_ARCH(83, -2),
	SYS_RMDIR = BY_ARCH(84, -3),
	SYS_UNLINK = BY_ARCH(87, -4),
	SYS_CHMOD = BY_ARCH(90, -5),
	SYS_RENAME = BY_ARCH(82, -6),
	SYS_LINK = BY_ARCH(86, -7),
	SYS_SYMLINK = BY_ARCH(88, -8),
	SYS_CREAT = BY_ARCH(85, -9),
	SYS_FCHMOD = BY_ARCH(91, 52),
	SYS_FCHOWN = BY_ARCH(93, 55),
	SYS_FCHMODAT = BY_ARCH(268, 53),
	SYS_FCHOWNAT = BY_ARCH(260, 54),
	SYS_UTIMENSAT = BY_ARCH(280, 88),
	SYS_OPENAT = BY_ARCH(257, 56),
	SYS_MKDIRAT = BY_ARCH(258, 34),
	SYS_UNLINKAT = BY_ARCH(263, 35),
	SYS_RENAMEAT2 = BY_ARCH(316, 276),
	SYS_RENAMEAT = BY_ARCH(264, 38),
	SYS_LINKAT = BY_ARCH(265, 37),
	SYS_SYMLINKAT = BY_ARCH(266, 36),
	SYS_READLINKAT = BY_ARCH(267, 78),
	SYS_SENDMSG = BY_ARCH(46, 211),
	SYS_FCNTL = BY_ARCH(72, 25),
	SYS_FTRUNCATE = BY_ARCH(77, 46),
	SYS_FALLOCATE = BY_ARCH(285, 47),
	SYS_GETEUID = BY_ARCH(107, 175),
	SYS_GETDENTS64 = BY_ARCH(217, 61),
	SYS_INOTIFY_ADD_WATCH = BY_ARCH(254, 27),
	SYS_FANOTIFY_MARK = BY_ARCH(301, 263),
	SYS_READ = BY_ARCH(0, 63),
	SYS_WRITE = BY_ARCH(1, 64),
	SYS_CLOSE = BY_ARCH(3, 57),
	SYS_IOCTL = BY_ARCH(16, 29),
	SYS_UMASK = BY_ARCH(95, 166),
	SYS_CAPSET = BY_ARCH(126, 91),
	SYS_FSTATFS = BY_ARCH(138, 44),
	SYS_LISTXATTR = BY_ARCH(194, 11),
	SYS_FUTEX = BY_ARCH(202, 98),
	SYS_CLOCK_GETTIME = BY_ARCH(228, 113),
	SYS_PROCESS_VM_READV = BY_ARCH(310, 270),
	SYS_BPF = BY_ARCH(321, 280),
	SYS_STATX = BY_ARCH(332, 291),
	SYS_OPEN_TREE = 428,
	SYS_OPENAT2 = 437,
};

enum {
	O_WRONLY = 1, O_EXCL = 0200, O_APPEND = 02000, O_CLOEXEC = 02000000,
	O_DIRECTORY = BY_ARCH(0200000, 040000), O_NOFOLLOW = BY_ARCH(0400000, 0100000),
	O_UNNAMED = 020000000, /* the bit that O_TMPFILE adds to O_DIRECTORY */
};
enum { AT_SYMLINK_NOFOLLOW = 0x100, AT_REMOVEDIR = 0x200, AT_SYMLINK_FOLLOW = 0x400, AT_EMPTY_PATH = 0x1000 };
enum { S_IFCHR = 0020000, S_IFLNK = 0120000, RENAME_NOREPLACE = 1, F_DUPFD_CLOEXEC = 1030, PROC_MAGIC = 0x9fa0 };
enum { ESRCH = 3, EINVAL = 22, ERANGE = 34 };
enum { NAME_MAX = 255, RESOLVE_NO_SYMLINKS = 4, SMALLEST_PAGE = 4096 };

/* The result, or minus the errno. */
INLINE long syscall6(long number, long a, long b, long c, long d, long e, long f)
{
#ifdef __x86_64__
	register long r10 asm("r10") = d, r8 asm("r8") = e, r9 asm("r9") = f;

	asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
		     : "rcx", "r11", "memory");
	return number;
#else
	register long x8 asm("x8") = number, x0 asm("x0") = a, x1 asm("x1") = b, x2 asm("x2") = c;
	register long x3 asm("x3") = d, x4 asm("x4") = e, x5 asm("x5") = f;

	asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
	return x0;
#endif
}

#define SIX(number, a, b, c, d, e, f, ...) \
	syscall6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define syscall(...) SIX(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

typedef u64 any_word __attribute__((aligned(1), may_alias));

/* The compiler calls these two by itself. */
void *memcpy(void *to, const void *from, unsigned long size)
{
	unsigned long i = 0;

	for (; i + sizeof(u64) <= size; i += sizeof(u64))
		*(any_word *)(to + i) = *(const any_word *)(from + i);
	for (; i < size; i++)
		((char *)to)[i] = ((const char *)from)[i];
	return to;
}

void *memset(void *to, int byte, unsigned long size)
{
	for (unsigned long i = 0; i < size; i++)
		((char *)to)[i] = byte;
	return to;
}

INLINE bool are_equal(const char *one, const char *other, u32 size)
{
	while (size && one[size - 1] == other[size - 1])
		size--;
	return !size;
}

struct statx_time { s64 seconds; u32 nanoseconds, unused; };
struct statx {
	u32 mask, block_size;
	u64 attributes;
	u32 links, uid, gid;
	u16 mode, unused;
	u64 inode, size, blocks, attributes_mask;
	struct statx_time accessed, born, changed, modified;
	u32 special_major, special_minor, major, minor;
	u64 spare[14];
};

/* With an empty name, of the descriptor's own file. */
INLINE long status_of(int fd, const char *name, struct statx *status)
{
	return syscall(SYS_STATX, fd, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, 0x7ff, status);
}

/* As libc packs it. */
INLINE u64 device_of(const struct statx *status)
{
	u64 major = status->major, minor = status->minor;

	return (major & ~0xfff) << 32 | (major & 0xfff) << 8 | (minor & ~0xff) << 12 | (minor & 0xff);
}

struct disk { s64 type, before[3], available, between[4], fragment_size, after[5]; };

/* Also if that cannot be told. */
INLINE bool is_in_proc(int fd)
{
	struct disk disk;

	return syscall(SYS_FSTATFS, fd, &disk) || disk.type == PROC_MAGIC;
}

INLINE s64 free_bytes(int fd)
{
	struct disk disk;

	return syscall(SYS_FSTATFS, fd, &disk) ? 0 : disk.available * disk.fragment_size;
}

/* Nanoseconds since 1970. */
INLINE s64 now(void)
{
	s64 time[2];

	syscall(SYS_CLOCK_GETTIME, 0, time);
	return time[0] * 1000000000 + time[1];
}

INLINE void sleep_while(u32 *word, u32 value)
{
	syscall(SYS_FUTEX, word, 128, value);
}

INLINE void wake_one(u32 *word)
{
	syscall(SYS_FUTEX, word, 129, 1);
}

INLINE void set_capabilities(u32 effective, u32 permitted)
{
	u32 header[2] = { 0x20080522 }, sets[6] = { effective, permitted };

	syscall(SYS_CAPSET, header, sets);
}

/* See fanotify(7). */
enum { OPEN_PERM = 0x10000, OPEN_EXEC_PERM = 0x40000, ON_CHILD = 0x8000000, ON_FOLDER = 0x40000000 };
enum { ADD_IGNORE_MARK = 0x641, OPEN_ALLOW = 1, OPEN_DENY = 2 };
enum { NEW_NAMES = 0x980 }; /* inotify's: made, moved in, and the folder's own move */
struct stopped_open { u64 header, mask; s32 fd, tid; };
struct open_answer { s32 fd; u32 verdict; };

/* See seccomp_unotify(2). */
#define HOLD_RECEIVE 0xC0502100
#define HOLD_ANSWER 0xC0182101
#define HOLD_STILL_WAITS 0x40082102
#define HOLD_ADD_FD 0x40182103
#define HOLD_AND_ANSWER 2
#define HOLD_CONTINUE 1
struct hold { u64 id; u32 tid, flags; s32 number; u32 arch; u64 instruction, args[6]; };
struct hold_answer { u64 id; s64 result; s32 error; u32 flags; };
struct hold_add_fd { u64 id; u32 flags, fd, number, fd_flags; };
