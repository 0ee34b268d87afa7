/* The kernel's fields that we read. CO-RE finds their offsets when the object is loaded. */
#pragma once
#include "base.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct { int counter; } atomic_t;
typedef struct { s64 counter; } atomic64_t;

struct qstr { u32 len; const unsigned char *name; };
struct super_block { u32 s_dev; };
struct address_space { atomic_t i_mmap_writable; };
struct inode {
	s64 i_size;
	u16 i_mode;
	struct super_block *i_sb;
	struct address_space *i_mapping;
	unsigned long i_ino;
	u32 i_generation, i_nlink;
	atomic_t i_readcount, i_writecount;
};
struct dentry { struct dentry *d_parent; struct qstr d_name; struct inode *d_inode; };
struct vfsmount { struct dentry *mnt_root; int mnt_flags; };
struct mnt_namespace;
struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
	struct mnt_namespace *mnt_ns;
};
struct path { struct vfsmount *mnt; struct dentry *dentry; };
struct file { struct path f_path; struct inode *f_inode; u32 f_flags; u32 f_mode; void *private_data; };
struct fdtable { u32 max_fds; struct file **fd; };
struct files_struct { struct fdtable *fdt; };
struct fs_struct { int umask; struct path root; struct path pwd; };
struct mm_struct { unsigned long arg_start; unsigned long arg_end; struct file *exe_file; };
struct rlimit { unsigned long rlim_cur, rlim_max; };
struct signal_struct { atomic_t live; int group_exit_code; u32 flags; struct rlimit rlim[16]; };
struct upid { int nr; };
struct pid { u32 level; struct upid numbers[1]; };
struct thread_info { u32 status; };
struct cred;
struct task_struct {
	struct thread_info thread_info;
	struct mm_struct *mm;
	u32 flags;
	u64 start_boottime;
	int exit_code;
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	const struct cred *real_cred;
	const struct cred *cred;
	struct fs_struct *fs;
	struct files_struct *files;
	struct signal_struct *signal;
};
struct linux_binprm { struct file *file; const char *filename; const char *interp; };

struct in6_addr { int unused; };
struct sock_common {
	u32 skc_rcv_saddr;
	u16 skc_num;
	u16 skc_family;
	struct in6_addr skc_v6_rcv_saddr;
	atomic64_t skc_cookie;
};
struct sock { struct sock_common __sk_common; u16 sk_type; struct pid *sk_peer_pid; };
struct tcp_sock { u32 write_seq; };
struct socket { struct sock *sk; };
struct sockaddr_un { char sun_path[108]; };
struct unix_address { int len; struct sockaddr_un name[1]; };
struct unix_sock { struct unix_address *addr; struct path path; struct sock *peer; };

#if defined(AW_ARCH_x86_64)
struct pt_regs { unsigned long di, si, dx, r10, r8, r9, orig_ax; };
#elif defined(AW_ARCH_aarch64)
struct pt_regs { u64 regs[31]; u64 orig_x0; s32 syscallno; };
#else
#error "define AW_ARCH_x86_64 or AW_ARCH_aarch64"
#endif

#pragma clang attribute pop

enum { MNT_INTERNAL = 0x4000, FMODE_WRITE = 2, FMODE_EXEC = 0x20, FMODE_CREATED = 0x100000 };
enum { RLIMIT_NOFILE = 7, SIGNAL_GROUP_EXIT = 4, UPID_SIZE = 16, PF_EXITING = 4, PF_FORKNOEXEC = 0x40 };

/* Set by the loader where bpf_rdonly_cast exists (6.2): a plain load instead of a helper call. */
const volatile u32 direct_reads SEC(".rodata.options") = 0;
#ifdef AW_WITHOUT_BTF /* libbpf cannot load an object with any kernel symbol then */
#define bpf_rdonly_cast(object, type) ((void)(type), (object))
#else
extern void *bpf_rdonly_cast(const void *object, u32 type) __attribute__((section(".ksyms"), weak));
#endif

#define OFFSET(type, field) ((u64)__builtin_preserve_field_info(((struct type *)0)->field, 0))

/* Kernel pointers are carried as u64. A failed read gives 0. */
#define READ(type, object, field)                                                              \
	({                                                                                     \
		__typeof__(((struct type *)0)->field) _read;                                   \
		if (direct_reads) {                                                            \
			u32 _id = __builtin_btf_type_id(*(struct type *)0, 1);                 \
			_read = ((struct type *)bpf_rdonly_cast((void *)(object), _id))->field; \
		} else {                                                                       \
			__typeof__(_read) _copy;                                               \
			bpf_probe_read_kernel(&_copy, sizeof(_copy), (object) + OFFSET(type, field)); \
			_read = _copy;                                                         \
		}                                                                              \
		(u64)_read;                                                                    \
	})

/* As READ, but always by a helper. Kernels differ in whether a packet's program may call
 * bpf_rdonly_cast, and 6.12 takes a pointer that READ gives for no GLOBAL function's u64. */
#define PEEK(type, object, field)                                                             \
	({                                                                                    \
		__typeof__(((struct type *)0)->field) _copy = 0;                              \
		bpf_probe_read_kernel(&_copy, sizeof(_copy), (object) + OFFSET(type, field)); \
		(u64)_copy;                                                                   \
	})
