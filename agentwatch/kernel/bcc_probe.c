/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Compiled by BCC, against the running kernel's headers, where the kernel has no BTF. */
#include <linux/binfmts.h>
#include <linux/fdtable.h>
#include <linux/fs.h>
#include <linux/fs_struct.h>
#include <linux/mount.h>
#include <linux/nsproxy.h>
#include <linux/sched/signal.h>
#include <linux/tcp.h>
#include <net/af_unix.h>
#include <net/sock.h>

#ifdef CONFIG_RANDSTRUCT
#error "this kernel shuffles its structures (CONFIG_RANDSTRUCT), so its headers do not describe it"
#endif

/* BCC describes the value of a map in BTF. This one holds each structure that ebpf/kernel_types.h
 * reads. A pointer would not do: the compiler describes no more than its target's name. */
union kernel_types {
	struct address_space address_space;
	struct dentry dentry;
	struct fdtable fdtable;
	struct file file;
	struct files_struct files_struct;
	struct fs_struct fs_struct;
	struct in6_addr in6_addr;
	struct inode inode;
	struct linux_binprm linux_binprm;
	struct mm_struct mm_struct;
	struct path path;
	struct pid pid;
	struct pt_regs pt_regs;
	struct qstr qstr;
	struct rlimit rlimit;
	struct signal_struct signal_struct;
	struct sock sock;
	struct sock_common sock_common;
	struct sockaddr_un sockaddr_un;
	struct socket socket;
	struct super_block super_block;
	struct task_struct task_struct;
	struct tcp_sock tcp_sock;
	struct thread_info thread_info;
	struct unix_address unix_address;
	struct unix_sock unix_sock;
	struct upid upid;
	struct vfsmount vfsmount;
};
BPF_ARRAY(types, union kernel_types, 1);

/* No header has `struct mount`. Its start is long settled, and is checked below. The place of
 * `mnt_ns` varies between releases, and is searched for. */
struct mount_start {
	void *hash[2];
	struct mount_start *parent;
	struct dentry *mountpoint;
	struct vfsmount mnt;
};
#define SEARCHED_WORDS 48

struct offsets {
	u32 mnt_parent;
	u32 mnt_mountpoint;
	u32 mnt;
	u32 mnt_ns;
};
BPF_ARRAY(found, struct offsets, 1);

static inline void *word(void *base, unsigned long offset)
{
	void *value = NULL;

	bpf_probe_read_kernel(&value, sizeof(value), base + offset);
	return value;
}
#define POINTER(type, object, field) word(object, offsetof(struct type, field))

/* Attached to nothing. The process that compiled it runs it once, while working in /proc. */
int measure(void *ctx)
{
	void *task = (void *)bpf_get_current_task();
	void *ns = POINTER(nsproxy, POINTER(task_struct, task, nsproxy), mnt_ns);
	void *vfsmount = POINTER(fs_struct, POINTER(task_struct, task, fs), pwd.mnt);
	void *mount = vfsmount - offsetof(struct mount_start, mnt);
	void *parent = POINTER(mount_start, mount, parent);
	void *below = POINTER(dentry, POINTER(mount_start, mount, mountpoint), d_sb);
	int zero = 0;
	struct offsets *out = found.lookup(&zero);

	/* Headers that do not match the kernel lead nowhere, and a failed read gives NULL. */
	if (!out || !ns || !below || below != POINTER(mount_start, parent, mnt.mnt_sb))
		return 0;
	out->mnt_parent = offsetof(struct mount_start, parent);
	out->mnt_mountpoint = offsetof(struct mount_start, mountpoint);
	out->mnt = offsetof(struct mount_start, mnt);
	for (u32 at = 0; at < SEARCHED_WORDS * sizeof(void *); at += sizeof(void *)) {
		if (word(mount, at) == ns && word(parent, at) == ns) {
			out->mnt_ns = at;
			break;
		}
	}
	return 0;
}
