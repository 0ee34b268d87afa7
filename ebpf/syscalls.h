/* The syscalls that are watched, and where each keeps its arguments. */
#pragma once
#include "kernel_types.h"
#include "maps.h"

enum kind { UNWATCHED, K_OPEN, K_CREAT, K_OPENAT2, K_CHANGE, K_SYMLINK, K_EXEC, K_MMAP, K_WRITE,
	    K_SENDTO, K_SENDMSG, K_SENDMMSG, K_CONNECT, K_BIND, K_LISTEN, K_IOCTL, K_PRCTL };

/* Argument numbers count from 1; 0 means none: the working folder, or the descriptor itself. */
struct shape {
	u8 kind, op;
	u8 folder, path;
	u8 folder2, path2; /* for opens and execs: the flags or argv are in `path2` */
	u8 follows; /* 1: the last name is followed; more: unless that argument has AT_SYMLINK_NOFOLLOW */
	u8 unused;
};

#define MAX_SYSCALL 512
#if defined(AW_ARCH_x86_64)
#define NR(x86_64, aarch64) [x86_64]
#else
#define NR(x86_64, aarch64) [aarch64]
#endif

static const struct shape shapes[MAX_SYSCALL] = {
#if defined(AW_ARCH_x86_64)
	[2] = { K_OPEN, 0, 0, 1, 0, 2, 1 }, /* open */
	[85] = { K_CREAT, 0, 0, 1, 0, 0, 1 }, /* creat */
	[87] = { K_CHANGE, OP_DELETE, 0, 1 }, /* unlink */
	[84] = { K_CHANGE, OP_DELETE, 0, 1 }, /* rmdir */
	[82] = { K_CHANGE, OP_RENAME, 0, 1, 0, 2 }, /* rename */
	[86] = { K_CHANGE, OP_LINK, 0, 1, 0, 2 }, /* link */
	[88] = { K_SYMLINK, OP_LINK, 0, 2 }, /* symlink */
	[83] = { K_CHANGE, OP_MKDIR, 0, 1 }, /* mkdir */
	[133] = { K_CHANGE, OP_WRITE, 0, 1 }, /* mknod */
	[90] = { K_CHANGE, OP_ATTR, 0, 1, .follows = 1 }, /* chmod */
	[92] = { K_CHANGE, OP_ATTR, 0, 1, .follows = 1 }, /* chown */
	[94] = { K_CHANGE, OP_ATTR, 0, 1 }, /* lchown */
	[132] = { K_CHANGE, OP_ATTR, 0, 1, .follows = 1 }, /* utime */
	[235] = { K_CHANGE, OP_ATTR, 0, 1, .follows = 1 }, /* utimes */
	[261] = { K_CHANGE, OP_ATTR, 1, 2, .follows = 1 }, /* futimesat */
#endif
	NR(257, 56) = { K_OPEN, 0, 1, 2, 0, 3, 1 }, /* openat */
	NR(437, 437) = { K_OPENAT2, 0, 1, 2, 0, 3, 1 },
	NR(263, 35) = { K_CHANGE, OP_DELETE, 1, 2 }, /* unlinkat */
	NR(264, 38) = { K_CHANGE, OP_RENAME, 1, 2, 3, 4 }, /* renameat */
	NR(316, 276) = { K_CHANGE, OP_RENAME, 1, 2, 3, 4 }, /* renameat2 */
	NR(265, 37) = { K_CHANGE, OP_LINK, 1, 2, 3, 4 }, /* linkat */
	NR(266, 36) = { K_SYMLINK, OP_LINK, 2, 3 }, /* symlinkat */
	NR(258, 34) = { K_CHANGE, OP_MKDIR, 1, 2 }, /* mkdirat */
	NR(259, 33) = { K_CHANGE, OP_WRITE, 1, 2 }, /* mknodat */
	NR(76, 45) = { K_CHANGE, OP_WRITE, 0, 1, .follows = 1 }, /* truncate */
	NR(91, 52) = { K_CHANGE, OP_ATTR, 1, 0 }, /* fchmod */
	NR(268, 53) = { K_CHANGE, OP_ATTR, 1, 2, .follows = 1 }, /* fchmodat */
	NR(452, 452) = { K_CHANGE, OP_ATTR, 1, 2, .follows = 4 }, /* fchmodat2 */
	NR(93, 55) = { K_CHANGE, OP_ATTR, 1, 0 }, /* fchown */
	NR(260, 54) = { K_CHANGE, OP_ATTR, 1, 2, .follows = 5 }, /* fchownat */
	NR(280, 88) = { K_CHANGE, OP_ATTR, 1, 2, .follows = 4 }, /* utimensat */
	NR(188, 5) = { K_CHANGE, OP_ATTR, 0, 1, .follows = 1 }, /* setxattr */
	NR(189, 6) = { K_CHANGE, OP_ATTR, 0, 1 }, /* lsetxattr */
	NR(190, 7) = { K_CHANGE, OP_ATTR, 1, 0 }, /* fsetxattr */
	NR(197, 14) = { K_CHANGE, OP_ATTR, 0, 1, .follows = 1 }, /* removexattr */
	NR(198, 15) = { K_CHANGE, OP_ATTR, 0, 1 }, /* lremovexattr */
	NR(199, 16) = { K_CHANGE, OP_ATTR, 1, 0 }, /* fremovexattr */
	NR(463, 463) = { K_CHANGE, OP_ATTR, 1, 2, .follows = 3 }, /* setxattrat */
	NR(466, 466) = { K_CHANGE, OP_ATTR, 1, 2, .follows = 3 }, /* removexattrat */
	NR(469, 469) = { K_CHANGE, OP_ATTR, 1, 2, .follows = 5 }, /* file_setattr */
	NR(59, 221) = { K_EXEC, 0, 0, 1, 0, 2, 1 }, /* execve */
	NR(322, 281) = { K_EXEC, 0, 1, 2, 0, 3, 1 }, /* execveat */
	NR(9, 222) = { K_MMAP, 0, 5 },
	NR(1, 64) = { K_WRITE, 0, 1 },
	NR(18, 68) = { K_WRITE, 0, 1 }, /* pwrite64 */
	NR(20, 66) = { K_WRITE, 0, 1 }, /* writev */
	NR(296, 70) = { K_WRITE, 0, 1 }, /* pwritev */
	NR(328, 287) = { K_WRITE, 0, 1 }, /* pwritev2 */
	NR(40, 71) = { K_WRITE, 0, 1 }, /* sendfile */
	NR(275, 76) = { K_WRITE, 0, 3 }, /* splice */
	NR(326, 285) = { K_WRITE, 0, 3 }, /* copy_file_range */
	NR(16, 29) = { K_IOCTL, OP_ATTR, 1 },
	NR(44, 206) = { K_SENDTO, 0, 1 },
	NR(46, 211) = { K_SENDMSG, 0, 1 },
	NR(307, 269) = { K_SENDMMSG, 0, 1 },
	NR(42, 203) = { K_CONNECT, 0, 1 },
	NR(49, 200) = { K_BIND, 0, 1 },
	NR(50, 201) = { K_LISTEN, 0, 1 },
	NR(157, 167) = { K_PRCTL },
};

INLINE const struct shape *shape_of(u32 syscall)
{
	return &shapes[MASKED(syscall, MAX_SYSCALL - 1)];
}

INLINE u64 argument(struct work *w, u32 number)
{
	u32 index = MASKED(number - 1, 7);

	return index < 6 ? w->args[index] : 0;
}

INLINE s32 folder_argument(struct work *w, u32 number)
{
	return number ? argument(w, number) : AT_FDCWD;
}

#if defined(AW_ARCH_x86_64)
INLINE u32 syscall_number(u64 regs)
{
	return READ(pt_regs, regs, orig_ax);
}

INLINE bool is_foreign_abi(u32 syscall)
{
	const u32 ts_compat = 2, x32_bit = 1 << 30;

	return (READ(task_struct, bpf_get_current_task(), thread_info.status) & ts_compat) ||
	       (syscall >> 30 << 30) == x32_bit;
}

INLINE void read_arguments(struct work *w, u64 regs)
{
	w->args[0] = READ(pt_regs, regs, di);
	w->args[1] = READ(pt_regs, regs, si);
	w->args[2] = READ(pt_regs, regs, dx);
	w->args[3] = READ(pt_regs, regs, r10);
	w->args[4] = READ(pt_regs, regs, r8);
	w->args[5] = READ(pt_regs, regs, r9);
}
#else
INLINE u32 syscall_number(u64 regs)
{
	return READ(pt_regs, regs, syscallno);
}

/* Only a 32-bit program has another ABI here, and seccomp refuses its every syscall. */
INLINE bool is_foreign_abi(u32 syscall)
{
	return false;
}

INLINE void read_arguments(struct work *w, u64 regs)
{
	bpf_probe_read_kernel(w->args, sizeof(w->args), regs + OFFSET(pt_regs, regs));
	w->args[0] = READ(pt_regs, regs, orig_x0); /* x0 holds the result by now */
}
#endif
