/* Is the current task in a run, and in which call? */
#pragma once
#include "kernel_types.h"
#include "maps.h"

INLINE struct task *task_of(u64 key)
{
	return bpf_map_lookup_elem(&tasks, &key);
}

/* Null if the slot has gone to another call since. */
INLINE struct call *call_of(u32 slot, u32 no)
{
	struct call *call = entry(&calls, slot);

	return call && no && call->no == no ? call : NULL;
}

INLINE struct policy *policy_of(struct work *w)
{
	struct run *run = entry(&runs, w->actor.run_slot);

	return run ? in_arena(run->policy) : NULL;
}

INLINE u32 number_at(u64 pid, u32 level)
{
	u32 number = 0;

	if (level <= READ(pid, pid, level))
		bpf_probe_read_kernel(&number, sizeof(number),
				      pid + OFFSET(pid, numbers) + level * UPID_SIZE);
	return number;
}

INLINE struct pair by_tid(u32 run, u32 tid)
{
	return (struct pair){ ~run, tid }; /* no pid is that large */
}

/* Gives a task the ids that it has now, and indexes it by them. */
INLINE void name_task(struct task *task, u64 key, struct run *run)
{
	u64 pid = READ(task_struct, key, thread_pid);
	u64 leader = READ(task_struct, key, group_leader);
	u32 inner = task->flags & T_ATTACHED ? READ(pid, pid, level) : run->pid_level + run->nested;

	task->tid = number_at(pid, run->pid_level);
	task->inner_tid = number_at(pid, inner);
	task->pid = number_at(READ(task_struct, leader, thread_pid), run->pid_level);

	struct pair name = { task->pid, task->inner_tid };

	bpf_map_update_elem(&threads, &name, &key, 0);
	name = by_tid(task->run, task->tid);
	bpf_map_update_elem(&threads, &name, &key, 0);
}

INLINE void unname_task(struct task *task)
{
	struct pair name = { task->pid, task->inner_tid };

	bpf_map_delete_elem(&threads, &name);
	name = by_tid(task->run, task->tid);
	bpf_map_delete_elem(&threads, &name);
}

/* The slot of the run whose cgroup holds the current task, or -1. Outsiders pay for this. */
GLOBAL int run_by_cgroup(void)
{
	struct settings *all = entry(&settings, 0);
	u64 levels = all ? all->cgroup_levels : 0;

	for (int level = 0; level < 32 && levels; level++, levels >>= 1) {
		if (!(levels & 1))
			continue;

		u64 id = bpf_get_current_ancestor_cgroup_id(level);
		u32 *slot = bpf_map_lookup_elem(&cgroups, &id);

		if (slot)
			return *slot;
	}
	return -1;
}

/* What a task with no entry is. One in a run's cgroup gets nothing that a hook can refuse. */
enum standing {
	OUTSIDER,
	STRANGER, /* in a run that we started: it is killed */
	UNPLACED, /* in an attached run, which has no room for it: what it does is counted as lost */
};

/* A runtime enters a cgroup to set a process up. What it does there is not the run's doing. */
INLINE bool is_runtime(u64 program, u32 flags)
{
	u64 dentry = READ(file, program, f_path.dentry);
	u64 name[3] = {};

	bpf_probe_read_kernel_str(name, sizeof(name), READ(dentry, dentry, d_name.name));
	if (name[0] == 0x646d6574737973 /* "systemd" */)
		return flags & PF_FORKNOEXEC;
	if (name[0] == 0x2d646d6574737973 /* "systemd-" */)
		return name[1] == 0x726f747563657865 /* "executor" */;
	if (name[0] << 16 == 0x3a64666d656dull << 16) /* "memfd:", as they run from a sealed copy */
		name[0] = (u32)(name[0] >> 48 | name[1] << 16);
	return name[0] == 0x636e7572 /* "runc" */ || name[0] == 0x6e757263 /* "crun" */;
}

/* Gives a task of an attached run its entry. It was there before the run, or came from outside.
 * `starting` is the file that it is about to run, or 0. */
GLOBAL int join(u32 slot, u64 starting)
{
	struct run *run = entry(&runs, slot);
	struct attachment *attachment = attachment_of(slot);
	u64 key = bpf_get_current_task();
	u32 flags = READ(task_struct, key, flags);

	/* An exiting task's entry would stay, and go to the next task at that address. */
	if (!run || !attachment || run->state == RELEASED || flags & PF_EXITING)
		return OUTSIDER;

	u64 mm = READ(task_struct, key, mm);
	u64 program = READ(mm_struct, mm, exe_file);

	if (!attachment->overflowed && READ(task_struct, key, start_boottime) > attachment->since &&
	    is_runtime(starting ?: program, flags))
		return OUTSIDER;

	/* Its exec was not seen, so the daemon names its program by the inode. */
	u64 inode = READ(file, program, f_inode), parent = READ(task_struct, key, real_parent);
	struct task task = { .run_slot = slot, .run = run->no, .flags = T_ATTACHED | T_HOSTS_CALLS };

	if (attachment->overflowed) { /* it may be any call's child, so it gets no scope's own grants */
		task.call = task.seal = NO_SUCH_CALL;
		task.flags = T_ATTACHED;
	}
	task.program = READ(inode, inode, i_ino);
	parent = READ(task_struct, parent, group_leader);
	task.ppid = number_at(READ(task_struct, parent, thread_pid), run->pid_level);
	name_task(&task, key, run);
	if (run->tasks >= MAX_RUN_TASKS || bpf_map_update_elem(&tasks, &key, &task, 0)) {
		unname_task(&task);
		__sync_fetch_and_add(&run->lost, 1);
		return UNPLACED;
	}
	__sync_fetch_and_add(&run->tasks, 1);
	return OUTSIDER;
}

/* The first task in a run's cgroup is its main process. Any later one without an entry is not. */
GLOBAL int enrol(u32 slot, u64 starting)
{
	struct run *run = entry(&runs, slot);
	u64 key = bpf_get_current_task();

	if (attachment_of(slot))
		return join(slot, starting);
	if (!run || __sync_val_compare_and_swap(&run->state, STARTING, RUNNING) != STARTING)
		return STRANGER;

	struct task task = { .run_slot = slot, .run = run->no, .flags = T_HOSTS_CALLS };
	u64 pid = READ(task_struct, key, thread_pid);
	u64 parent = READ(task_struct, key, real_parent);

	run->pid_level = READ(pid, pid, level) - run->nested;
	task.ppid = number_at(READ(task_struct, parent, thread_pid), run->pid_level);
	name_task(&task, key, run);
	run->main_pid = task.pid;
	run->tasks = 1;
	bpf_map_update_elem(&tasks, &key, &task, 0);
	return STRANGER; /* if that has failed */
}

/* Null for a task with no entry, and `standing` then says what it is. */
INLINE struct task *current_task(enum standing *standing, u64 starting)
{
	struct task *task = task_of(bpf_get_current_task());

	if (task)
		return task;

	int slot = run_by_cgroup();

	if (slot < 0)
		return NULL;
	*standing = enrol(slot, starting);
	return task_of(bpf_get_current_task());
}

/* The threads of an MCP server act as whichever call the relay has open with it. */
INLINE void act_as_served_call(struct task *actor)
{
	if (!actor->server || actor->call != actor->seal)
		return;

	struct pair key = { actor->run, actor->server };
	struct pair *served = bpf_map_lookup_elem(&servers, &key);
	struct call *call = served ? call_of(served->first, served->second) : NULL;

	if (served && call && call->limit_no == actor->seal) {
		actor->call_slot = served->first;
		actor->call = served->second;
	}
}

INLINE void set_unstarted(struct task *task, bool unstarted)
{
	struct call *seal = call_of(task->seal_slot, task->seal);

	if (!seal || unstarted == !!(task->flags & T_UNSTARTED))
		return;
	task->flags ^= T_UNSTARTED;
	__sync_fetch_and_add(&seal->unstarted, unstarted ? 1 : -1);
}

INLINE void mark(struct work *w, u32 flags)
{
	struct task *task = task_of(w->current);

	if (task)
		__sync_fetch_and_or(&task->flags, flags);
}

INLINE void count_loss(u32 run_slot)
{
	struct run *run = entry(&runs, run_slot);

	if (run)
		__sync_fetch_and_add(&run->lost, 1);
}

/* In an attached run no filter refuses another ABI, whose numbers mean other syscalls. */
INLINE void note_foreign(u32 run_slot)
{
	struct attachment *attachment = attachment_of(run_slot);

	if (attachment)
		attachment->foreign = 1;
}

/* Socket and LSM hooks can be preempted, so one buffer for each CPU would get overwritten. */
GLOBAL int claim_slot(void)
{
	u32 first = bpf_get_smp_processor_id();

	for (u32 i = 0; i < WORK_TRIES; i++) {
		struct work *w = entry(&works, first + i);

		if (w && __sync_val_compare_and_swap(&w->busy, 0, 1) == 0)
			return first + i;
	}
	return -1;
}

/* Null if every buffer is taken: the caller then refuses or kills. */
INLINE struct work *claim_in(u32 run_slot)
{
	struct work *w = entry(&works, claim_slot());

	if (!w) {
		count_loss(run_slot);
		return NULL;
	}
	w->current = bpf_get_current_task();
	w->free_gained = 0;
	return w;
}

INLINE void act_as(struct work *w, struct task *task)
{
	w->actor = *task;
	act_as_served_call(&w->actor);
}

INLINE struct work *claim(struct task *task)
{
	struct work *w = claim_in(task->run_slot);

	if (w)
		act_as(w, task);
	return w;
}

INLINE void release(struct work *w)
{
	__sync_lock_test_and_set(&w->busy, 0);
}
