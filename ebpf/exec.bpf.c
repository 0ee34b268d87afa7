/* Every way to start code: programs, scripts, and programs that the loader is told to run. */
#include "event.h"
#include "judge.h"
#include "labels.h"
#include "syscalls.h"

#define MAX_TYPED_ARGS 4096

static long step_skip_name(u32 index, struct frame *frame)
{
	struct work *w = frame->w;

	if (w->ask.args_at >= w->used)
		return LOOP_DONE;
	return *text_at(w, w->ask.args_at++) ? LOOP_ON : LOOP_DONE;
}

/* Judges the path in `w->ask`, with the argv that follows it in the text. */
GLOBAL int judge_program(struct work *w)
{
	if (!w)
		return 0;
	if (w->ask.subject == A_PATH)
		w->ask.subject = A_PROGRAM;
	w->ask.args_at = w->event.path_size;
	repeat(w, ARGV_BYTES, step_skip_name);
	w->ask.args_size = w->used - w->ask.args_at;
	find_alias(w, EXEC_BIT);
	judge(w, EXEC_BIT);
	return read_labels(w);
}

/* The new stack's copy, which no other thread can reach yet. */
GLOBAL int append_argv(struct work *w, u32 skip)
{
	if (!w)
		return 0;

	u64 mm = READ(task_struct, w->current, mm);
	u64 start = READ(mm_struct, mm, arg_start) + skip, size = READ(mm_struct, mm, arg_end) - start;

	if (size >= ARGV_BYTES) {
		size = ARGV_BYTES - 1;
		w->event.flags |= E_CUT;
	}
	if (bpf_probe_read_user(text_at(w, w->used), MASKED(size, ARGV_BYTES - 1), start))
		w->event.flags |= E_CUT;
	else
		w->used += size;
	return 0;
}

static long step_typed_argument(u32 index, struct frame *frame)
{
	struct work *w = frame->w;
	u32 room = ARGV_BYTES - 1 - (w->used - w->event.path_size);
	u64 argument;

	if (!room || bpf_probe_read_user(&argument, sizeof(argument), w->pointer + index * 8ull))
		return LOOP_DONE;
	if (!argument) {
		w->loop.bits = 1;
		return LOOP_DONE;
	}

	long size = read_user_string(text_at(w, w->used), MASKED(room, ARGV_BYTES - 1), argument);

	if (size <= 0)
		return LOOP_DONE;
	w->used += size == room ? size - 1 : size;
	return size == room ? LOOP_DONE : LOOP_ON;
}

/* The caller's own array, for an exec that has not happened. */
GLOBAL int append_typed_argv(struct work *w)
{
	if (!w)
		return 0;
	w->pointer = argument(w, shape_of(w->syscall)->path2);
	w->loop.bits = !w->pointer;
	repeat(w, MAX_TYPED_ARGS, step_typed_argument);
	if (!w->loop.bits)
		w->event.flags |= E_CUT;
	return 0;
}

/* Looks for the first argument that equals the script's name: `loop.base` is where the current
 * argument starts, and `loop.state` is set while it differs. */
static long step_find_script(u32 index, struct frame *frame)
{
	struct work *w = frame->w;
	char byte = *text_at(w, index);

	if (byte != w->text[NORMAL_AT + MASKED(index - w->loop.base, PATH_BYTES - 1)])
		w->loop.state = 1;
	if (byte)
		return LOOP_ON;
	if (!w->loop.state) {
		w->loop.bits = 1;
		return LOOP_DONE;
	}
	w->loop.base = index + 1;
	w->loop.state = 0;
	return LOOP_ON;
}

/* The kernel has closed the script by now; only its typed name, at `w->pointer`, is left. */
GLOBAL int judge_script(struct work *w)
{
	if (!w)
		return 0;

	long size = bpf_probe_read_kernel_str(&w->text[NORMAL_AT], PATH_BYTES, w->pointer);

	start_event(w, OP_EXEC);
	append_argv(w, 0);
	w->loop.base = w->loop.bits = 0;
	w->loop.state = 1; /* the first argument is the interpreter */
	repeat(w, MASKED(w->used, TEXT_MASK), step_find_script);

	u32 found = w->loop.bits, skip = w->loop.base;

	start_event(w, OP_EXEC);
	w->event.flags = E_FOLLOWS | E_SCRIPT | (found ? 0 : E_NO_ARGS);
	join_typed(w, AT_FDCWD, size > 0 ? size - 1 : 0);
	w->event.path_size = w->used;
	if (found)
		append_argv(w, skip);
	judge_program(w);
	return conclude(w, NOT_STARTED);
}

INLINE bool is_loader(struct work *w)
{
	u64 dentry = READ(file, w->file, f_path.dentry), name = 0;

	bpf_probe_read_kernel_str(&name, sizeof(name), READ(dentry, dentry, d_name.name));
	return name == 0x756e696c2d646c /* "ld-linu" */ || name == 0x6c73756d2d646c /* "ld-musl" */ ||
	       name << 24 == 0x2e322d646cull << 24 /* "ld-2." */ ||
	       name << 24 == 0x6f732e646cull << 24 /* "ld.so" */;
}

/* Judges `w->file` as the program that the task now runs. */
GLOBAL int start_program(struct work *w, u32 flags)
{
	struct task *task = w ? task_of(w->current) : NULL;

	if (!task)
		return 0;
	start_event(w, OP_EXEC);
	w->event.flags = flags;
	resolve_file(w);
	w->event.path_size = w->used;
	w->ask.size = w->used;
	task->program = w->actor.program = hash_subject(w, PATH_BYTES);
	if (!flags)
		append_argv(w, 0);
	judge_program(w);
	task->free |= w->free_gained;
	task->flags = (task->flags & ~T_LOADER) | (is_loader(w) ? T_LOADER : 0);
	return conclude(w, NOT_STARTED);
}

/* A kill from here lands before the program's first instruction. */
INLINE int on_exec(u64 *ctx, enum turn turn)
{
	enum standing standing = OUTSIDER;
	struct task *task = current_task(&standing, 0);
	struct run *run = task ? entry(&runs, task->run_slot) : NULL;
	u64 bprm = ctx[2];

	if (run && is_served(task, turn))
		return 0;
	if (run) { /* a thread that execs takes over its leader's ids */
		unname_task(task);
		name_task(task, bpf_get_current_task(), run);
		if (task->pid != run->main_pid)
			task->flags &= ~T_HOSTS_CALLS;
		else
			task->flags |= T_HOSTS_CALLS;
	}

	struct work *w = run ? claim(task) : NULL;

	if (!w) {
		if (task ? !(task->flags & T_ATTACHED) : standing == STRANGER)
			bpf_send_signal(SIGKILL);
		return 0;
	}
	if (task->flags & T_ATTACHED && is_foreign_abi(0))
		note_foreign(task->run_slot);
	w->pointer = READ(linux_binprm, bprm, filename);
	w->file = READ(linux_binprm, bprm, interp);
	if (*(volatile u64 *)&w->pointer != *(volatile u64 *)&w->file)
		judge_script(w);
	w->actor.free |= w->free_gained; /* a script's interpreter is the first program it starts */
	w->file = READ(linux_binprm, bprm, file);
	if (!(task->flags & T_KILL))
		start_program(w, 0);
	release(w);
	set_unstarted(task, false);
	settle(task);
	return 0;
}

SEC("raw_tp/sched_process_exec")
int sched_process_exec(u64 *ctx)
{
	return on_exec(ctx, FIRST);
}

SEC("raw_tp/sched_process_exec")
int sched_process_exec_spare(u64 *ctx)
{
	return on_exec(ctx, SPARE);
}

GLOBAL int on_failed_exec(struct work *w)
{
	if (!w)
		return 0;

	const struct shape *shape = shape_of(w->syscall);

	start_event(w, OP_EXEC);
	w->event.flags = E_FOLLOWS;
	w->event.error = -w->result;
	typed_path(w, folder_argument(w, shape->folder), argument(w, shape->path));
	w->event.path_size = w->used;
	append_typed_argv(w);
	judge_program(w);
	return conclude(w, effect_of(w->result));
}
