/* A task's life: born with its parent's call, tagged by the shim, forgotten at exit. */
#include "event.h"

INLINE void count_sealed(struct task *task, s32 change)
{
	struct call *seal = call_of(task->seal_slot, task->seal);

	if (seal)
		__sync_fetch_and_add(&seal->sealed, change);
}

/* A child that gets no entry is a stranger at its first watched syscall, unless it can join. */
INLINE int leave_out(struct task *parent)
{
	struct attachment *attachment = attachment_of(parent->run_slot);

	if (attachment)
		attachment->overflowed = 1;
	return 0;
}

INLINE int on_new_task(u64 *ctx)
{
	u64 key = ctx[0], clone_flags = ctx[1];
	enum standing standing;
	struct task *parent = current_task(&standing, 0);
	struct run *run = parent ? entry(&runs, parent->run_slot) : NULL;

	if (!run || run->state == RELEASED)
		return 0;
	if (run->tasks >= MAX_RUN_TASKS)
		return leave_out(parent);

	struct task child = *parent;

	child.flags &= T_LOADER | T_KILL | T_ATTACHED;
	if (!(clone_flags & CLONE_THREAD)) {
		act_as_served_call(&child);
		child.seal_slot = child.call_slot;
		child.seal = child.call;
		child.ppid = parent->pid;
		set_unstarted(&child, true);
	}
	name_task(&child, key, run);
	if (bpf_map_update_elem(&tasks, &key, &child, 0)) {
		unname_task(&child);
		set_unstarted(&child, false);
		return leave_out(parent);
	}
	__sync_fetch_and_add(&run->tasks, 1);
	count_sealed(&child, 1);
	return 0;
}

SEC("raw_tp/task_newtask")
int task_newtask(u64 *ctx)
{
	return on_new_task(ctx);
}

SEC("raw_tp/task_newtask")
int task_newtask_spare(u64 *ctx)
{
	return task_of(ctx[0]) ? 0 : on_new_task(ctx);
}

INLINE void record_exit(struct task *task, u64 key, u64 signal)
{
	struct work *w = claim(task);

	if (!w)
		return;
	start_event(w, OP_EXIT);
	w->actor.call = task->seal; /* the process's call, whichever thread goes last */
	w->event.error = READ(signal_struct, signal, flags) & SIGNAL_GROUP_EXIT ?
				 READ(signal_struct, signal, group_exit_code) :
				 READ(task_struct, key, exit_code);
	emit(w, false);
	release(w);
}

INLINE int on_exit(u64 *ctx)
{
	u64 key = ctx[0];
	struct task *task = task_of(key);
	struct run *run = task ? entry(&runs, task->run_slot) : NULL;

	if (!run)
		return 0;

	u64 signal = READ(task_struct, key, signal);

	if (!READ(signal_struct, signal, live.counter))
		record_exit(task, key, signal);
	end_syscall(task);
	set_unstarted(task, false);
	count_sealed(task, -1);
	unname_task(task);
	bpf_map_delete_elem(&tasks, &key);
	__sync_fetch_and_add(&run->tasks, -1);
	return 0;
}

SEC("raw_tp/sched_process_exit")
int sched_process_exit(u64 *ctx)
{
	return on_exit(ctx);
}

SEC("raw_tp/sched_process_exit")
int sched_process_exit_spare(u64 *ctx)
{
	return on_exit(ctx);
}

/* prctl(PRCTL_TAG, slot, secret). A token that is wrong, or that a process sealed elsewhere has
 * got hold of, leaves the thread with no grant of any tool, and never with the orchestrator's. */
GLOBAL int on_prctl(struct work *w)
{
	struct task *task = w ? task_of(w->current) : NULL;

	if (!task || (u32)w->args[0] != PRCTL_TAG)
		return 0;

	u32 slot = w->args[1];
	struct call *call = entry(&calls, slot), *seal = call_of(task->seal_slot, task->seal);

	if (slot == TAG_SERVER) {
		task->server = task->inner_tid;
		return 0;
	}
	task->free &= seal ? (2u << seal->depth) - 1 : 1;
	task->call_slot = task->seal_slot;
	task->call = task->seal;
	if (!slot)
		return 0;
	if (call && call->secret == w->args[2] && call->run == task->run &&
	    (call->limit_no == task->seal || call->no == task->seal)) {
		u64 leader_key = READ(task_struct, w->current, group_leader);
		struct task *leader = task_of(leader_key);

		task->call_slot = slot;
		task->call = call->no;
		if (leader && call->no != task->seal && !(leader->flags & T_HOSTS_CALLS))
			__sync_fetch_and_or(&leader->flags, T_HOSTS_CALLS);
	} else if (!task->seal) {
		task->call_slot = 0;
		task->call = NO_SUCH_CALL;
	}
	return 0;
}
