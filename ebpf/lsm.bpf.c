/* The `lsm` engine: the same verdicts, before the effect. These hooks record only what they
 * refuse. All else is recorded, with its result, when the syscall returns. */
#include "event.h"
#include "syscalls.h"

enum hook { H_OPEN, H_PROGRAM, H_NAME, H_TWO_NAMES, H_OBJECT, H_ATTRIBUTE, H_UNIX_CONNECT,
	    H_UNIX_SEND, H_BIND, H_LISTEN, H_SEND };

/* Appends the path of `w->walk.dentry`, on the mount of the struct path at `folder`. */
GLOBAL int judge_dentry(struct work *w, u64 folder)
{
	if (!w)
		return 0;

	u64 inode = READ(dentry, w->walk.dentry, d_inode);

	note_inode(w, inode);
	w->walk.mount = READ(path, folder, mnt);
	resolve(w);
	if (!inode)
		as_new_name(w);
	return judge_file(w, WRITE_BIT);
}

/* Of the hook's one or two names. A folder that is renamed to a free name is one there too. */
GLOBAL int names_folders(struct work *w, u32 hook)
{
	if (!w || !is_folder(READ(dentry, w->walk.dentry, d_inode)))
		return false;
	u64 other = hook == H_TWO_NAMES ? READ(dentry, w->hook[3], d_inode) : 0;

	return !other || is_folder(other);
}

/* The hook's own arguments are in `w->hook`. True if there is a verdict. */
GLOBAL int judge_file_hook(struct work *w, u32 hook, u32 op)
{
	if (!w)
		return false;

	u64 first = w->hook[0];

	if (hook == H_OPEN) {
		u32 flags = READ(file, first, f_flags);

		w->file = first;
		return !(flags & FMODE_EXEC) && !judge_open(w, flags);
	}
	if (hook == H_ATTRIBUTE) {
		/* These hooks get no mount, so the typed path is all there is. chmod and chown have
		 * been through a path hook already. */
		const struct shape *shape = shape_of(w->syscall);

		return shape->op == OP_ATTR && shape->kind == K_CHANGE && !(w->actor.flags & T_CLEARED) &&
		       !judge_change(w);
	}
	if (hook == H_OBJECT && shape_of(w->syscall)->kind != K_CHANGE)
		return false; /* ftruncate and O_TRUNC: the open was judged */
	start_event(w, op);
	w->walk.dentry = hook == H_OBJECT ? READ(path, first, dentry) : w->hook[1];
	w->ask.is_folder |= names_folders(w, hook);
	judge_dentry(w, first);
	w->event.path_size = w->used;
	if (hook == H_TWO_NAMES && w->verdict == ALLOWED)
		w->event.flags |= E_SECOND;
	if (hook == H_TWO_NAMES) {
		u64 inode = w->event.inode;

		w->walk.dentry = w->hook[3];
		judge_dentry(w, w->hook[2]);
		if (!(w->event.flags & E_SECOND))
			w->event.inode = inode;
	}
	return true;
}

/* The arguments can still change, so this is no final allow: sched_process_exec judges again. */
GLOBAL int judge_program_hook(struct work *w)
{
	if (!w)
		return false;

	u64 bprm = w->hook[0];

	w->pointer = READ(linux_binprm, bprm, filename);
	w->file = READ(linux_binprm, bprm, interp);

	bool interpreter = *(volatile u64 *)&w->pointer != *(volatile u64 *)&w->file;

	start_event(w, OP_EXEC);
	w->file = READ(linux_binprm, bprm, file);
	resolve_file(w);
	w->event.path_size = w->used;
	if (!interpreter)
		append_typed_argv(w);
	w->ask.has_argv_rules = 0;
	judge_program(w);
	if (w->free_gained)
		mark(w, T_STARTS_ANY);
	/* An interpreter's arguments are not put together yet: leave rules on them for later. */
	return !interpreter || !(w->ask.has_argv_rules || (w->actor.flags & T_STARTS_ANY));
}

GLOBAL int judge_socket_hook(struct work *w, u32 hook)
{
	if (!w)
		return false;

	u64 first = w->hook[0], second = w->hook[1];

	if (hook == H_UNIX_CONNECT) {
		w->sock = second;
		return !is_daemons(w, second) && judge_unix(w, OP_CONNECT);
	}
	w->sock = READ(socket, hook == H_UNIX_SEND ? second : first, sk);
	if (hook == H_UNIX_SEND)
		return judge_unix(w, OP_CONNECT);
	if (hook == H_BIND) /* a socket with a path goes through path_mknod */
		return family_of(w->sock) == AF_UNIX && judge_typed_unix(w, OP_LISTEN, w->args[1], w->args[2]) &&
		       w->text[0] == '@';
	if (hook == H_LISTEN)
		return judge_listen(w);
	if (!judge_reuse(w))
		return false;
	if (!must_refuse(w))
		conclude(w, HAPPENED);
	return true;
}

INLINE int on_hook(enum hook hook, u8 op, u64 a, u64 b, u64 c, u64 d)
{
	enum standing standing = OUTSIDER;
	struct task *task = current_task(&standing, hook == H_PROGRAM ? PEEK(linux_binprm, a, file) : 0);
	u64 current = bpf_get_current_task();

	if (!task)
		return standing == OUTSIDER ? 0 : -EACCES;
	/* Overlay file systems reach their layers with the mounter's credentials. */
	if (READ(task_struct, current, cred) != READ(task_struct, current, real_cred))
		return 0;

	struct work *w = is_doomed(task) ? NULL : claim(task);

	if (!w)
		return -EACCES;
	w->hook[0] = a;
	w->hook[1] = b;
	w->hook[2] = c;
	w->hook[3] = d;
	w->pointer = bpf_task_pt_regs(bpf_get_current_task_btf());
	w->syscall = syscall_number(*(volatile u64 *)&w->pointer);
	read_arguments(w, *(volatile u64 *)&w->pointer);

	bool judged = hook == H_PROGRAM ? judge_program_hook(w) :
		      hook < H_UNIX_CONNECT ? judge_file_hook(w, hook, op) : judge_socket_hook(w, hook);
	bool refuse = judged && must_refuse(w);

	if (refuse) {
		w->event.error = EACCES;
		conclude(w, REFUSED);
		task->flags |= T_REFUSED;
	} else if (judged && w->verdict == ALLOWED && hook != H_ATTRIBUTE && hook > H_PROGRAM) {
		task->flags |= T_CLEARED;
	}
	release(w);
	return refuse ? -EACCES : 0;
}

/* Each hook twice: as a BPF LSM, and on the security_ function for where `bpf` is not in lsm=. */
#define HOOK_AS(lsm, function, ...)                                                     \
	SEC("lsm/" #lsm) int lsm_##lsm(u64 *ctx) { return on_hook(__VA_ARGS__); }       \
	SEC("fmod_ret/security_" #function) int fmod_##lsm(u64 *ctx) { return on_hook(__VA_ARGS__); }
#define HOOK(name, ...) HOOK_AS(name, name, __VA_ARGS__)

HOOK(file_open, H_OPEN, 0, ctx[0], 0, 0, 0)
HOOK_AS(bprm_check_security, bprm_check, H_PROGRAM, 0, ctx[0], 0, 0, 0)
HOOK(path_mknod, H_NAME, OP_WRITE, ctx[0], ctx[1], 0, 0)
HOOK(path_mkdir, H_NAME, OP_MKDIR, ctx[0], ctx[1], 0, 0)
HOOK(path_unlink, H_NAME, OP_DELETE, ctx[0], ctx[1], 0, 0)
HOOK(path_rmdir, H_NAME, OP_DELETE, ctx[0], ctx[1], 0, 0)
HOOK(path_symlink, H_NAME, OP_LINK, ctx[0], ctx[1], 0, 0)
HOOK(path_link, H_TWO_NAMES, OP_LINK, ctx[1], ctx[0], ctx[1], ctx[2])
HOOK(path_rename, H_TWO_NAMES, OP_RENAME, ctx[0], ctx[1], ctx[2], ctx[3])
HOOK(path_truncate, H_OBJECT, OP_WRITE, ctx[0], 0, 0, 0)
HOOK(path_chmod, H_OBJECT, OP_ATTR, ctx[0], 0, 0, 0)
HOOK(path_chown, H_OBJECT, OP_ATTR, ctx[0], 0, 0, 0)
HOOK(inode_setattr, H_ATTRIBUTE, 0, 0, 0, 0, 0)
HOOK(inode_setxattr, H_ATTRIBUTE, 0, 0, 0, 0, 0)
HOOK(inode_removexattr, H_ATTRIBUTE, 0, 0, 0, 0, 0)
HOOK(unix_stream_connect, H_UNIX_CONNECT, 0, ctx[0], ctx[1], 0, 0)
HOOK(unix_may_send, H_UNIX_SEND, 0, ctx[0], ctx[1], 0, 0)
HOOK(socket_bind, H_BIND, 0, ctx[0], 0, 0, 0)
HOOK(socket_listen, H_LISTEN, 0, ctx[0], 0, 0, 0)
HOOK(socket_sendmsg, H_SEND, 0, ctx[0], 0, 0, 0)
