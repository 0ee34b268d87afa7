/* The one syscall tracepoint. Entry is not hooked: at exit the arguments are still in their
 * registers, the result is known, and every other process on the machine pays only once. */
#include "event.h"
#include "syscalls.h"

#define FICLONE 0x40049409
#define FICLONERANGE 0x4020940d
#define FS_IOC_SETFLAGS 0x40086602
#define FS_IOC_FSSETXATTR 0x401c5820

GLOBAL int on_foreign_abi(struct work *w)
{
	if (!w)
		return 0;
	if (w->actor.flags & T_ATTACHED) {
		note_foreign(w->actor.run_slot);
		return 0;
	}
	start_event(w, OP_TAMPER);
	w->event.error = EPERM;
	w->event.outcome = DENIED;
	w->event.flags = E_BREACH | E_FORBIDDEN | E_PREVENTED;
	return emit(w, true);
}

/* It may have been the seccomp filter. The daemon asks the filter, and drops the event if not. */
GLOBAL int on_refusal(struct work *w)
{
	if (!w || w->actor.flags & T_ATTACHED)
		return 0;
	if (w->result == -ENOSYS) {
		struct probe probe = { w->actor.program, w->actor.run, w->actor.pid, w->syscall };

		if ((s32)bpf_map_update_elem(&probed, &probe, &probe.run, BPF_NOEXIST) == -EEXIST)
			return 0;
	}
	start_event(w, OP_SYSCALL);
	w->event.error = -w->result;
	w->event.outcome = FAILED;
	*(u64 *)w->text = w->syscall;
	__builtin_memcpy(w->text + sizeof(u64), w->args, 3 * sizeof(u64));
	w->used = 4 * sizeof(u64);
	return emit(w, w->result == -EPERM);
}

INLINE bool changes_attributes(u32 request)
{
	return request == FS_IOC_SETFLAGS || request == FS_IOC_FSSETXATTR;
}

INLINE int on_descriptor(struct work *w, u32 kind)
{
	w->file = file_of(w, argument(w, shape_of(w->syscall)->folder));
	if (!w->file)
		return 0;
	if (kind == K_MMAP) {
		if (w->args[3] & MAP_ANONYMOUS)
			return 0;
		if ((w->actor.flags & T_LOADER) && (w->args[2] & PROT_EXEC))
			return start_program(w, E_NO_ARGS);
		return (w->args[2] & PROT_WRITE) && (w->args[3] & MAP_SHARED) ? on_file_write(w) : 0;
	}
	if (kind == K_IOCTL) {
		u32 request = w->args[1];

		if (request == FICLONE || request == FICLONERANGE)
			return on_file_write(w);
		return changes_attributes(request) ? on_change(w) : 0;
	}
	w->sock = sock_of(w->file);
	if (!w->sock)
		return kind == K_WRITE ? on_file_write(w) : 0;
	if (kind == K_CONNECT || kind == K_BIND)
		return on_name(w, kind == K_CONNECT ? OP_CONNECT : OP_LISTEN);
	if (kind != K_LISTEN && kind != K_SENDMMSG && w->result > 0) /* that one counts messages */
		note_sender(w);
	if (kind != K_LISTEN)
		return on_send(w, kind);
	if (judge_listen(w))
		conclude_result(w);
	return 0;
}

/* Writes and mappings are many, and matter only to some tasks. */
INLINE bool is_of_interest(struct task *task, u32 kind, s64 result)
{
	if (kind == K_EXEC)
		return result < 0;
	if (kind != K_WRITE && kind != K_MMAP && kind != K_IOCTL)
		return true;

	struct run *run = entry(&runs, task->run_slot);
	struct pending *warden = entry(&pending, task->run_slot);

	if (result < 0 || !run || !warden)
		return false;
	if (kind == K_IOCTL || run->labelled || warden->lingering)
		return true;
	if (kind == K_MMAP)
		return task->flags & T_LOADER;
	return (run->connected && (task->call || task->server)) || proxy_of(task->run_slot, task->run);
}

INLINE void dispatch(struct work *w, u32 kind)
{
	if ((w->result == -EPERM || w->actor.flags & T_ATTACHED) && is_foreign_abi(w->syscall))
		on_foreign_abi(w);
	else if (kind == UNWATCHED || (kind == K_IOCTL && w->result == -EPERM && !changes_attributes(w->args[1])))
		on_refusal(w);
	else if (kind <= K_OPENAT2)
		on_open(w);
	else if (kind <= K_SYMLINK)
		on_change(w);
	else if (kind == K_EXEC)
		on_failed_exec(w);
	else if (kind == K_PRCTL)
		on_prctl(w);
	else
		on_descriptor(w, kind);
}

INLINE int on_syscall(u64 regs, u32 syscall, s64 result, enum turn turn)
{
	u32 kind = syscall < MAX_SYSCALL ? shape_of(syscall)->kind : UNWATCHED;
	enum standing standing = OUTSIDER;

	/* After a signal's handler the number is -1, and the result is whatever was interrupted. */
	if (kind == UNWATCHED && ((result != -EPERM && result != -ENOSYS) || syscall == ~0u))
		return 0;

	struct task *task = current_task(&standing, 0);

	if (!task) {
		if (standing == STRANGER)
			bpf_send_signal(SIGKILL);
		return 0;
	}
	if (is_served(task, turn))
		return 0;

	bool recorded = task->flags & T_RECORDED || ((task->flags & T_REFUSED) && result < 0);

	if (result == -ERESTARTSYS && kind <= K_SYMLINK) { /* nothing has happened */
		struct run *run = entry(&runs, task->run_slot);

		if (run)
			__sync_fetch_and_add(&run->interrupted, 1);
		recorded = true;
	}
	if (!recorded && (result == -EPERM || is_of_interest(task, kind, result))) {
		struct work *w = claim(task);

		if (!w) {
			if (!(task->flags & T_ATTACHED))
				bpf_send_signal(SIGKILL);
			return 0;
		}
		w->syscall = syscall;
		w->result = result;
		read_arguments(w, regs);
		if (task->flags & T_CONNECTING) {
			task->flags &= ~T_CONNECTING;
			record_connect(w);
		}
		dispatch(w, kind);
		release(w);
	}
	settle(task);
	return 0;
}

SEC("raw_tp/sys_exit")
int sys_exit(u64 *ctx)
{
	return on_syscall(ctx[0], syscall_number(ctx[0]), ctx[1], ALONE);
}

/* Busy tasks would get preempted in any number of spares. But perf's tracepoint cannot be
 * preempted, and is skipped only while a task is preempted in the bpf syscall. */
SEC("tp/raw_syscalls/sys_exit")
int sys_exit_first(u64 *ctx)
{
	on_syscall(bpf_task_pt_regs(bpf_get_current_task_btf()), ctx[1], ctx[2], FIRST);
	return 1; /* or other users of perf would lose the sample */
}

SEC("raw_tp/sys_exit")
int sys_exit_spare(u64 *ctx)
{
	return on_syscall(ctx[0], syscall_number(ctx[0]), ctx[1], SPARE);
}
