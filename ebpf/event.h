/* From a verdict to its consequence and its record. */
#pragma once
#include "scope.h"

#define FOR_ONE_SYSCALL (T_REFUSED | T_CLEARED | T_EMITTED | T_STARTS_ANY | T_RECORDED | T_CONTINUED | T_EXECUTING)
#define BRAKE_AT (RING_BYTES / 4 * 3)
#define BREACHES_ONLY_AT (RING_BYTES / 16 * 15)

INLINE void start_event(struct work *w, u8 op)
{
	w->event = (struct event){ .op = op };
	w->used = 0;
	w->ask.is_folder = op == OP_MKDIR;
	w->verdict = ALLOWED;
}

INLINE enum effect effect_of(s64 result)
{
	if (result >= 0)
		return HAPPENED;
	/* Landlock, a mask, a read-only mount, seccomp, and the mount points that masks make. */
	if (result == -EACCES || result == -EPERM || result == -EROFS || result == -EBUSY ||
	    result == -EXDEV)
		return REFUSED;
	return FAILED_ITSELF;
}

/* The readers poll. They are woken for what is urgent, and as the ring fills. */
GLOBAL int emit(struct work *w, u32 urgent)
{
	if (!w)
		return 0;

	u32 run = w->actor.run; /* 6.1 takes no key from a function's pointer argument */
	struct ring *ring = bpf_map_lookup_elem(&rings, &run);

	if (!ring) {
		count_loss(w->actor.run_slot);
		return 0;
	}

	struct event *event = &w->event;
	u64 size = sizeof(*event) + MASKED(w->used, TEXT_MASK);
	u64 fill = bpf_ringbuf_query(ring, RB_AVAIL_DATA);
	bool wake = urgent || fill > FREEZE_AT || (fill ^ (fill + size + 16)) >= WAKE_AT;

	event->time = bpf_ktime_get_boot_ns();
	event->program = w->actor.program;
	event->run = w->actor.run;
	event->call = w->actor.call;
	event->pid = w->actor.pid;
	event->tid = w->actor.tid;
	event->ppid = w->actor.ppid;
	if ((fill > BREACHES_ONLY_AT && !urgent) ||
	    bpf_ringbuf_output(ring, event, size, wake ? RB_FORCE_WAKEUP : RB_NO_WAKEUP))
		count_loss(w->actor.run_slot);
	if (fill > BRAKE_AT)
		mark(w, T_EMITTED);
	return 0;
}

INLINE bool is_orchestrator(struct work *w)
{
	u64 leader_key = READ(task_struct, w->current, group_leader);
	struct task *leader = task_of(leader_key);

	/* In an attached run, a leader that has slept since the start has no entry yet. */
	return (leader ? leader->flags : w->actor.flags) & T_HOSTS_CALLS;
}

INLINE void punish(struct work *w, struct policy *policy, enum effect effect)
{
	u32 response = w->verdict == FORBIDDEN ? policy->on_forbidden : policy->on_ungranted;
	struct call *call = call_of(w->actor.call_slot, w->actor.call);
	struct run *run = entry(&runs, w->actor.run_slot);
	bool spared = response == DENY || (response != KILL_RUN && (w->event.flags & E_SPARED));

	/* These flags stop the others at their next syscall. The daemon ends the idle ones. */
	if (response == KILL_CALL && call) {
		call->killed = 1;
		w->event.flags |= E_KILL_CALL;
	}
	if (response == KILL_RUN && run) {
		run->state = KILLED;
		w->event.flags |= E_KILL_RUN;
	}
	if ((effect == REFUSED && spared) || (response == DENY && w->actor.flags & T_ATTACHED))
		return;
	mark(w, T_KILL);
	w->event.outcome = WAS_KILLED;
	if (effect == NOT_STARTED)
		w->event.flags |= E_PREVENTED;
}

/* Records the event with what follows from `w->verdict`, given what became of the action. */
GLOBAL int conclude(struct work *w, u32 effect)
{
	if (!w)
		return 0;

	struct event *event = &w->event;
	bool breach = w->verdict == FORBIDDEN || (w->verdict == UNGRANTED && effect != FAILED_ITSELF);
	bool doubtful = effect == REFUSED && (event->flags & E_TYPED);

	event->outcome = event->error ? FAILED : OK;
	if (breach || (event->flags & E_TYPED && effect != FAILED_ITSELF))
		event->flags |= is_orchestrator(w) ? E_SPARED : 0;
	if (breach) {
		struct policy *policy = policy_of(w);

		event->flags |= E_BREACH | (w->verdict == FORBIDDEN ? E_FORBIDDEN : 0);
		if (effect == REFUSED) {
			event->outcome = DENIED;
			event->flags |= E_PREVENTED;
		}
		if (policy && !policy->audit && effect != FAILED_ITSELF)
			punish(w, policy, effect);
	}

	bool urgent = (breach && effect != FAILED_ITSELF) || doubtful;

	emit(w, urgent);
	if (urgent) {
		struct call *call = call_of(w->actor.call_slot, w->actor.call);

		if (call)
			call->troubles = 1;
	}
	return 0;
}

/* For hooks that run before the action: is it to be refused? */
INLINE bool must_refuse(struct work *w)
{
	struct policy *policy = policy_of(w);

	return w->verdict != ALLOWED && !(policy && policy->audit);
}

INLINE bool is_doomed(struct task *task)
{
	struct run *run = entry(&runs, task->run_slot);
	struct call *seal = task->seal ? call_of(task->seal_slot, task->seal) : NULL;

	return (task->flags & T_KILL) || !run || run->state == KILLED || (seal && seal->killed);
}

INLINE void end_syscall(struct task *task)
{
	if (!(task->flags & FOR_ONE_SYSCALL))
		return;
	u32 flags = __sync_fetch_and_and(&task->flags, ~FOR_ONE_SYSCALL);
	struct run *run = flags & T_CONTINUED ? entry(&runs, task->run_slot) : NULL;

	if (run)
		__sync_fetch_and_add(&run->continued, -1);
}

/* While a task is preempted in a raw tracepoint's program, the kernel skips that program for all
 * others on its CPU. Where that can happen each has a spare, which runs after it. */
enum turn { ALONE, FIRST, SPARE };

INLINE bool is_served(struct task *task, enum turn turn)
{
	if (turn == FIRST)
		__sync_fetch_and_or(&task->flags, T_SERVED);
	return turn == SPARE && __sync_fetch_and_and(&task->flags, ~T_SERVED) & T_SERVED;
}

/* The last step of a tracepoint, before the task goes back to user space. */
INLINE void settle(struct task *task)
{
	u32 flags = task->flags, pid = task->pid;

	end_syscall(task);
	if (is_doomed(task)) {
		bpf_send_signal(SIGKILL);
	} else if ((flags & T_EMITTED) && !bpf_map_update_elem(&braked, &pid, &task->run, 0)) {
		bpf_send_signal(SIGSTOP);
		/* Again: the spooler may have taken the entry and sent SIGCONT too early. */
		bpf_map_update_elem(&braked, &pid, &task->run, 0);
	}
}
