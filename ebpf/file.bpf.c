/* Opens, and changes to names and attributes. */
#include "event.h"
#include "judge.h"
#include "labels.h"
#include "syscalls.h"
#include "writers.h"

#define AT_SYMLINK_NOFOLLOW 0x100

/* Pipes and memory files belong to no tree, and whoever names one already holds it. */
GLOBAL int judge_file(struct work *w, u32 verb)
{
	if (!w)
		return 0;
	w->ask.alias_size = 0;
	if (!(w->event.flags & E_PSEUDO)) {
		find_alias(w, verb);
		judge(w, verb);
	}
	return 0;
}

/* The task has made this change itself. */
INLINE void note_unseen(struct work *w)
{
	struct policy *policy = policy_of(w);

	if (policy && policy->keeps && !(w->event.flags & E_PSEUDO))
		w->event.flags |= E_UNSEEN;
}

INLINE u8 open_op(u64 flags)
{
	return flags & (O_ACCMODE | O_TRUNC) ? OP_WRITE : OP_READ;
}

/* Judges `w->file`, which was opened with `flags`. */
GLOBAL int judge_open(struct work *w, u32 flags)
{
	if (!w)
		return 0;

	u32 mode = READ(file, w->file, f_mode);

	start_event(w, mode & (FMODE_WRITE | FMODE_CREATED) ? OP_WRITE : open_op(flags));
	resolve_file(w);
	w->ask.is_folder = is_folder(w->inode);
	w->event.path_size = w->used;
	judge_file(w, w->event.op == OP_WRITE ? WRITE_BIT : READ_BIT);
	if ((READ(file, w->file, f_flags) & O_ACCMODE) != 1)
		read_labels(w);
	return 0;
}

GLOBAL int on_open(struct work *w)
{
	if (!w)
		return 0;

	const struct shape *shape = shape_of(w->syscall);
	u64 flags = shape->kind == K_CREAT ? O_TRUNC : argument(w, shape->path2);

	if (shape->kind == K_OPENAT2) {
		bpf_probe_read_user(&w->pointer, sizeof(w->pointer), flags);
		flags = w->pointer;
	}
	w->file = w->result >= 0 ? file_of(w, w->result) : 0;
	/* O_PATH gives no access. For openat2 the file is the witness: its flags are in user memory. */
	if ((w->file && shape->kind == K_OPENAT2 ? READ(file, w->file, f_flags) : flags) & O_PATH)
		return 0;
	if (w->file) {
		judge_open(w, flags);
		if (w->event.op == OP_WRITE) {
			write_labels(w);
			if ((READ(inode, w->inode, i_mode) & S_IFMT) == S_IFREG)
				note_unseen(w);
		}
		return conclude(w, HAPPENED);
	}

	start_event(w, open_op(flags));
	w->event.flags = E_FOLLOWS;
	typed_path(w, folder_argument(w, shape->folder), argument(w, shape->path));
	w->event.path_size = w->used;
	if (w->result >= 0) { /* another thread has closed it already: what it was cannot be known */
		w->ask.subject = NOTHING_KNOWN;
		w->event.flags |= E_CUT;
	} else {
		w->event.error = -w->result;
		/* Tools try a name before they make it a folder. Where nothing is, no file is. */
		w->ask.is_folder = w->result == -EISDIR || (w->result == -ENOENT && !(flags & O_CREAT));
		if (flags & O_CREAT)
			w->event.op = OP_WRITE;
	}
	judge_file(w, w->event.op == OP_WRITE ? WRITE_BIT : READ_BIT);
	return conclude(w, effect_of(w->result));
}

/* Judges the syscall's one or two typed paths. */
GLOBAL int judge_change(struct work *w)
{
	if (!w)
		return 0;

	const struct shape *shape = shape_of(w->syscall);

	start_event(w, shape->op);
	if (shape->follows && (shape->follows == 1 || !(argument(w, shape->follows) & AT_SYMLINK_NOFOLLOW)))
		w->event.flags = E_FOLLOWS;
	typed_path(w, folder_argument(w, shape->folder), argument(w, shape->path));
	w->event.path_size = w->used;
	judge_file(w, WRITE_BIT);
	if (shape->kind == K_SYMLINK) {
		long size = read_user_string(text_at(w, w->used), PATH_BYTES, w->args[0]);

		w->used += size > 0 ? size - 1 : 0;
		w->event.flags |= E_SYMLINK;
	} else if (shape->path2) {
		u32 first = w->verdict;

		w->event.flags &= ~E_PSEUDO;
		typed_path(w, folder_argument(w, shape->folder2), argument(w, shape->path2));
		judge_file(w, WRITE_BIT);
		if (w->verdict > first)
			w->event.flags |= E_SECOND;
	}
	return 0;
}

GLOBAL int on_change(struct work *w)
{
	if (!w)
		return 0;
	judge_change(w);
	if (w->actor.flags & T_CLEARED && w->result >= 0) {
		w->verdict = ALLOWED;
		w->event.flags |= E_CLEARED;
	}
	if (w->result >= 0)
		note_unseen(w);
	w->event.error = w->result < 0 ? -w->result : 0;
	return conclude(w, effect_of(w->result));
}

/* Data went into `w->file`, which may have been opened before the call took on a label. */
GLOBAL int on_file_write(struct work *w)
{
	if (!w)
		return 0;
	start_event(w, OP_WRITE);
	note_inode(w, READ(file, w->file, f_inode));
	note_writer(w);
	if (!write_labels(w))
		return 0;
	resolve_file(w);
	w->event.path_size = w->used;
	judge_file(w, WRITE_BIT);
	w->verdict = ALLOWED; /* the open was judged; this records the label */
	return emit(w, false);
}
