/* Labels follow a file by its identity, and a call from what it reads to what it writes. */
#pragma once
#include "path.h"

/* The current call, if its run uses labels and `w->inode` is a plain file. */
INLINE struct call *labelling_call(struct work *w, struct run *run)
{
	if (!run || !run->labelled || !w->event.inode ||
	    (READ(inode, w->inode, i_mode) & S_IFMT) != S_IFREG)
		return NULL;
	return call_of(w->actor.call_slot, w->actor.call);
}

INLINE struct file_key label_key(struct work *w)
{
	return (struct file_key){ w->actor.run, 0, w->event.device, 0, w->event.inode };
}

/* An O_PATH descriptor can still lead to a deleted file whose labels have been dropped. */
INLINE bool may_be_forgotten(struct work *w)
{
	struct pending *warden = entry(&pending, w->actor.run_slot);

	return warden && warden->forgot_labels && !(w->event.flags & E_PSEUDO) && !READ(inode, w->inode, i_nlink);
}

/* `w->inode` is gone. Without this, a server's temporary files would fill the map. */
GLOBAL int forget_labels(struct work *w)
{
	struct pending *warden = w ? entry(&pending, w->actor.run_slot) : NULL;

	if (!warden)
		return 0;

	struct file_key key = inode_key(w, w->inode);
	struct file_labels *file = bpf_map_lookup_elem(&labels, &key);

	if (file && file->labels)
		warden->forgot_labels = true;
	if (file)
		bpf_map_delete_elem(&labels, &key);
	return 0;
}

/* The call is about to read or run the file: refuse it, or take on its labels. */
GLOBAL int read_labels(struct work *w)
{
	struct run *run = w ? entry(&runs, w->actor.run_slot) : NULL;
	struct call *call = run ? labelling_call(w, run) : NULL;

	if (!call)
		return 0;

	struct file_key key = label_key(w);
	struct file_labels *file = bpf_map_lookup_elem(&labels, &key);
	u64 found = run->unplaced_labels;

	if (file && file->generation == w->ask.generation)
		found |= file->labels;
	else if (may_be_forgotten(w))
		found |= call->refuses;
	w->event.labels = found;
	if (w->verdict != ALLOWED)
		return 0;
	if (found & call->refuses) {
		w->verdict = FORBIDDEN;
		w->event.flags |= E_BY_LABEL;
	} else if (found & ~call->labels) {
		__sync_fetch_and_or(&call->labels, found);
	}
	return 0;
}

/* The call writes the file. True if that gave it a label that it lacked. */
GLOBAL int write_labels(struct work *w)
{
	struct run *run = w ? entry(&runs, w->actor.run_slot) : NULL;
	struct call *call = run ? labelling_call(w, run) : NULL;

	if (!call || !call->labels)
		return false;

	struct file_key key = label_key(w);
	struct file_labels fresh = { call->labels, w->ask.generation, 0 };
	struct file_labels *file = bpf_map_lookup_elem(&labels, &key);

	w->event.labels |= fresh.labels;
	if (file && file->generation == fresh.generation)
		return (__sync_fetch_and_or(&file->labels, fresh.labels) & fresh.labels) != fresh.labels;
	if (bpf_map_update_elem(&labels, &key, &fresh, 0))
		__sync_fetch_and_or(&run->unplaced_labels, fresh.labels);
	return true;
}
