/* The judge as a run's warden calls it. The program is attached to nothing: the warden runs it with
 * BPF_PROG_TEST_RUN, about a task that waits for the answer.
 *
 * `w->current` is the warden while paths are read from its descriptors, and the waiting task
 * from `turn_to_task` on. */
#include "event.h"
#include "judge.h"
#include "moves.h"
#include "writers.h"

INLINE void turn_to_task(struct work *w)
{
	w->current = w->waiting;
}

/* Appends a subject of the question, and leaves it in `w->ask`. */
GLOBAL int name_subject(struct work *w, s32 fd, u64 name)
{
	if (!w)
		return 0;
	w->file = file_of(w, fd);
	resolve_file(w);
	if (!name)
		return 0;
	w->event.inode = 0;
	if (w->ask.size > 1)
		*text_at(w, w->used++) = '/';
	long size = read_user_string(text_at(w, w->used), PATH_BYTES, name);

	w->used += size > 0 ? size - 1 : 0;
	w->ask.size = w->used - w->ask.at;
	if (size <= 1 || w->ask.size >= PATH_BYTES) {
		w->ask.size &= PATH_BYTES - 1;
		w->used = w->ask.at + w->ask.size;
		w->ask.subject = NOTHING_KNOWN;
		w->event.flags |= E_CUT;
	}
	return 0;
}

/* Records the refusal, so that the syscall's return need not. */
GLOBAL int refuse(struct work *w, u32 error, u32 effect)
{
	if (!w)
		return A_REFUSED;
	turn_to_task(w);
	w->event.error = error;
	conclude(w, effect);
	mark(w, T_RECORDED);
	return A_REFUSED;
}

INLINE u32 verb_of(u32 op)
{
	return op == OP_READ ? READ_BIT : op == OP_CONNECT ? CONNECT_BIT : op == OP_LISTEN ? LISTEN_BIT : WRITE_BIT;
}

/* A folder that is renamed to a free name is one there too. */
GLOBAL int asks_of_folders(struct work *w)
{
	if (!w || w->question.fd < 0 || w->question.name)
		return false;
	if (!is_folder(READ(file, file_of(w, w->question.fd), f_inode)))
		return false;
	return w->question.fd2 < 0 || w->question.name2 || is_folder(READ(file, file_of(w, w->question.fd2), f_inode));
}

/* Judges the question's one or two subjects. `w->ask` is left with the last. */
GLOBAL int judge_subjects(struct work *w)
{
	if (!w)
		return 0;
	struct question *q = &w->question;

	start_event(w, q->op);
	w->ask.is_folder |= asks_of_folders(w);
	if (q->fd >= 0) {
		name_subject(w, q->fd, q->name);
	} else {
		bpf_probe_read_user(w->text, MASKED(q->size, 127), q->name);
		abstract_name(w, MASKED(q->size, 127));
	}
	w->event.path_size = w->used;
	judge_file(w, verb_of(q->op));
	if (q->flags & Q_SYMLINK) {
		long size = read_user_string(text_at(w, w->used), PATH_BYTES, q->name2);

		w->used += size > 0 ? size - 1 : 0;
		w->event.flags |= E_SYMLINK;
	} else if (q->fd2 >= 0) {
		u64 inode = w->event.inode;
		u32 first = w->verdict;

		w->event.flags &= ~E_PSEUDO;
		name_subject(w, q->fd2, q->name2);
		judge_file(w, WRITE_BIT);
		if (w->verdict > first)
			w->event.flags |= E_SECOND;
		else
			w->event.inode = inode;
	}
	return 0;
}

/* Of the question's last subject. Null if that is a descriptor's own file. */
INLINE u64 last_name(struct work *w)
{
	return w->question.fd2 >= 0 ? w->question.name2 : w->question.name;
}

INLINE bool is_idle(u64 inode)
{
	return !READ(inode, inode, i_readcount.counter) && !READ(inode, inode, i_writecount.counter);
}

/* Keeps the event for ASK_DONE: by then its task may have died, and its names have moved. */
INLINE void keep_pending(struct work *w)
{
	struct pending *kept = entry(&pending, w->actor.run_slot);

	if (!kept)
		return;
	kept->actor = w->actor;
	kept->verdict = w->verdict;
	kept->making = 0;
	kept->dying = (w->event.op == OP_DELETE || w->event.op == OP_RENAME) && is_idle(w->inode) &&
			  READ(inode, w->inode, i_nlink) == 1;
	kept->displaced = (w->ask.alias_size || kept->dying) && w->event.op != OP_LINK && !last_name(w) ? w->inode : 0;
	kept->used = MASKED(w->used, 2 * PATH_BYTES - 1);
	bpf_probe_read_kernel(&kept->event, sizeof(kept->event) + MASKED(w->used, 2 * PATH_BYTES - 1), (u64)&w->event);
}

INLINE bool has_room_for_descriptor(u64 task)
{
	u64 table = READ(files_struct, READ(task_struct, task, files), fdt);
	u64 signal = READ(task_struct, task, signal);

	return READ(fdtable, table, max_fds) < READ(signal_struct, signal, rlim[RLIMIT_NOFILE].rlim_cur);
}

GLOBAL int on_held(struct work *w)
{
	struct pending *kept = w ? entry(&pending, w->actor.run_slot) : NULL;
	struct policy *policy = kept ? policy_of(w) : NULL;

	if (!policy)
		return A_REFUSED;
	u32 flags = w->question.flags;

	if (flags & Q_SOCKET) {
		w->sock = sock_of(file_of(w, w->question.fd));
		return judge_listen(w) && must_refuse(w) ? refuse(w, EACCES, REFUSED) : A_ALLOWED;
	}
	judge_subjects(w);
	if (w->verdict == UNGRANTED && !(w->event.flags & E_CUT)) {
		if (flags & Q_MAY_WAIT && policy->asks && !policy->audit) {
			keep_pending(w);
			return A_WAIT;
		}
		w->event.flags |= flags & Q_ASKED ? E_ASKED : 0;
		w->verdict = flags & Q_APPROVED ? ALLOWED : UNGRANTED;
	}
	if (flags & Q_READS)
		read_labels(w);
	if (must_refuse(w))
		return refuse(w, w->question.error ?: EACCES, w->question.error ? FAILED_ITSELF : REFUSED);
	keep_pending(w);
	u64 fs = READ(task_struct, w->waiting, fs);
	u32 answer = A_ALLOWED | (READ(fs_struct, fs, umask) & 0777) << UMASK_SHIFT | w->actor.domain << DOMAIN_SHIFT;

	if (is_idle(w->inode))
		answer |= A_IDLE;
	if (has_room_for_descriptor(w->waiting))
		answer |= A_ROOMY;
	/* What is renamed or linked within the temporary folders is the run's already. */
	if (flags & Q_NAMES && w->ask.alias_size && !(w->question.fd2 >= 0 && w->event.flags & E_TEMPORARY)) {
		answer |= A_TEMPORARY;
		kept->making = hash_subject(w, PATH_BYTES);
	}
	if (policy->audit)
		return answer;
	if ((flags & Q_NAMES && !is_common(w)) || (policy->refuses && w->event.op == OP_WRITE))
		answer |= A_UNCOMMON;
	return flags & Q_FOLDER_MOVES ? answer | moving_folder(w) : answer;
}

/* `fd` is the file that was opened, if one was. */
GLOBAL int on_done(struct work *w)
{
	struct pending *kept = w ? entry(&pending, w->actor.run_slot) : NULL;
	struct policy *policy = kept ? policy_of(w) : NULL;

	if (!policy)
		return A_REFUSED;
	w->actor = kept->actor;
	w->used = kept->used;
	bpf_probe_read_kernel(&w->event, sizeof(w->event) + MASKED(w->used, 2 * PATH_BYTES - 1), (u64)&kept->event);
	w->verdict = kept->verdict;
	w->event.error = w->question.error;
	w->file = w->question.fd >= 0 ? file_of(w, w->question.fd) : 0;
	w->inode = READ(file, w->file, f_inode);
	if (w->file && kept->making)
		note_made(w);
	kept->making = 0;
	w->inode = kept->displaced;
	if (kept->displaced && !READ(inode, kept->displaced, i_nlink))
		note_made(w);
	/* Undo may have kept a deleted file by moving it, so that it still has a link. */
	if (kept->displaced && kept->dying && !w->event.error &&
	    (w->event.op == OP_DELETE || !READ(inode, kept->displaced, i_nlink)))
		forget_labels(w);
	if (w->file && w->event.op == OP_WRITE) {
		note_inode(w, READ(file, w->file, f_inode));
		struct file_key key = label_key(w);
		struct file_labels none = { 0, w->ask.generation, 0 };

		/* Any later write may label it, and no write is held. So from now on it is noted. */
		if (policy->refuses)
			bpf_map_update_elem(&labels, &key, &none, BPF_NOEXIST);
		write_labels(w);
	}
	turn_to_task(w);
	conclude(w, w->event.error ? FAILED_ITSELF : HAPPENED);
	mark(w, T_RECORDED);
	return A_ALLOWED;
}

GLOBAL int verdict_on(struct work *w, u32 at, u32 size, u32 verb)
{
	if (!w)
		return FORBIDDEN;
	w->verdict = ALLOWED;
	w->ask.at = at;
	w->ask.size = size;
	w->ask.alias_size = 0;
	judge(w, verb);
	return w->verdict;
}

/* A name may move along if the same verdicts apply to it afterwards, even if they forbid it. */
GLOBAL int on_moved(struct work *w)
{
	if (!w)
		return A_REFUSED;
	judge_subjects(w);
	u32 first = w->event.path_size, second = w->used - first;

	if (w->verdict != ALLOWED) {
		if (w->event.flags & E_CUT ||
		    verdict_on(w, 0, first, WRITE_BIT) != verdict_on(w, first, second, WRITE_BIT) ||
		    verdict_on(w, 0, first, READ_BIT) != verdict_on(w, first, second, READ_BIT)) {
			judge_subjects(w);
			return refuse(w, EACCES, REFUSED);
		}
	}
	return A_ALLOWED | (w->question.flags & Q_FOLDER_MOVES ? moving_folder(w) : 0);
}

INLINE void marked_file(struct work *w, u8 op)
{
	start_event(w, op);
	name_subject(w, w->question.fd, 0);
	w->ask.is_folder = is_folder(w->inode);
	w->event.path_size = w->used;
}

GLOBAL int on_marked_open(struct work *w)
{
	if (!w)
		return A_REFUSED;
	u32 flags = w->actor.flags;

	marked_file(w, flags & T_CONTINUED ? OP_WRITE : OP_READ);
	if (is_common(w) && !(flags & T_CONTINUED))
		return A_ALLOWED | A_COMMON;
	/* Marks act only on runs. And execve's opens have been judged as programs. */
	if (!w->waiting || flags & T_EXECUTING)
		return A_ALLOWED;
	judge_file(w, verb_of(w->event.op));
	read_labels(w);
	if (w->verdict == ALLOWED)
		return A_ALLOWED;
	/* The path was changed after the hold. A file is made before a mark is asked, so an empty
	 * one may be new. */
	u64 inode = READ(file, w->file, f_inode);

	return refuse(w, EPERM, flags & T_CONTINUED && !READ(inode, inode, i_size) ? HAPPENED : REFUSED);
}

/* The arguments are not known yet, so this refuses only what no arguments could allow. */
GLOBAL int on_marked_exec(struct work *w)
{
	if (!w || !w->waiting)
		return A_ALLOWED;
	u32 flags = w->actor.flags;

	marked_file(w, OP_EXEC);
	turn_to_task(w);
	mark(w, T_EXECUTING);
	if (flags & T_EXECUTING && is_loader(w))
		return A_ALLOWED;
	w->actor.free |= flags & T_STARTS_ANY ? ~0 : 0;
	w->ask.any_args = 1;
	judge_program(w);
	w->ask.any_args = 0;
	mark(w, w->free_gained ? T_STARTS_ANY : 0);
	struct policy *policy = policy_of(w);

	/* Where it is to be killed, that is done before its first instruction, as without a warden. */
	if (w->verdict == ALLOWED ||
	    (policy && (w->verdict == FORBIDDEN ? policy->on_forbidden : policy->on_ungranted) != DENY &&
	     !(w->event.flags & E_BY_LABEL)))
		return A_ALLOWED;
	/* The failed execve is recorded with its arguments, unless its path cannot explain it. */
	return w->event.flags & (E_BY_LABEL | E_BY_INODE) ? refuse(w, EPERM, REFUSED) : A_REFUSED;
}

GLOBAL int is_same_folder(struct work *w)
{
	if (!w)
		return false;
	u64 ours = file_of(w, w->question.fd), fs = READ(task_struct, w->waiting, fs);

	turn_to_task(w);
	if (w->question.size == (u32)AT_FDCWD)
		return READ(file, ours, f_path.dentry) == READ(fs_struct, fs, pwd.dentry) &&
		       READ(file, ours, f_path.mnt) == READ(fs_struct, fs, pwd.mnt);
	u64 theirs = file_of(w, w->question.size);

	return READ(file, ours, f_path.dentry) == READ(file, theirs, f_path.dentry) &&
	       READ(file, ours, f_path.mnt) == READ(file, theirs, f_path.mnt);
}

INLINE int answer(struct work *w, struct task *task, struct run *run)
{
	struct question *q = &w->question;

	if (q->kind == ASK_DONE)
		return on_done(w);
	if (q->kind == ASK_OPEN)
		return on_marked_open(w);
	if (q->kind == ASK_EXEC)
		return on_marked_exec(w);
	if (q->kind == ASK_FOLDER) {
		marked_file(w, OP_READ);
		return survey_folder(w, q->name, q->size);
	}
	if (q->kind == ASK_MADE || q->kind == ASK_WRITERS) {
		w->file = file_of(w, q->fd);
		w->inode = READ(file, *(volatile u64 *)&w->file, f_inode);
		return q->kind == ASK_MADE ? note_made(w) : report_writers(w);
	}
	if (!task)
		return A_REFUSED;
	if (q->kind == ASK_HELD)
		return on_held(w);
	if (q->kind == ASK_MOVED)
		return on_moved(w);
	if (q->kind == ASK_SAME)
		return is_same_folder(w);
	if (q->kind == ASK_CALL)
		return w->actor.call;
	if (q->kind == ASK_DOMAIN) {
		task->domain = q->size ?: task->domain;
		return A_ALLOWED | task->domain << DOMAIN_SHIFT;
	}
	if (!(__sync_fetch_and_or(&task->flags, T_CONTINUED) & T_CONTINUED))
		__sync_fetch_and_add(&run->continued, 1);
	return A_ALLOWED;
}

SEC("raw_tp/judge")
int warden(struct question *asked)
{
	struct run *run = entry(&runs, asked->run_slot);

	if (!run)
		return A_REFUSED;
	struct pair name = by_tid(run->no, asked->tid);
	u64 *key = bpf_map_lookup_elem(&threads, &name);
	u64 waiting = key ? *key : 0;
	struct task *task = task_of(waiting);
	struct work *w = claim_in(asked->run_slot);

	if (!w)
		return A_REFUSED;
	/* Not by way of the stack: the judge's calls leave no room there on 6.1. */
	if (task) {
		act_as(w, task);
	} else {
		__builtin_memset(&w->actor, 0, sizeof(w->actor));
		w->actor.run_slot = asked->run_slot;
		w->actor.run = run->no;
	}
	w->waiting = task ? waiting : 0;
	w->question = *asked;
	int result = answer(w, task, run);

	release(w);
	return result;
}
