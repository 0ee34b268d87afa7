/* Which calls write to a file that stays open from one call to the next. No write is held. */
#pragma once
#include "temporary.h"

/* The current call has written to `w->inode`. */
GLOBAL int note_writer(struct work *w)
{
	if (!w)
		return 0;
	struct file_key key = inode_key(w, w->inode);
	struct pair *seen = bpf_map_lookup_elem(&writers, &key);
	u32 call = w->actor.call + 1;

	if (!seen)
		return 0;
	u32 first = __sync_val_compare_and_swap(&seen->first, 0, call);

	if (first && first != call)
		seen->second = call;
	return 0;
}

/* Tells the warden who has written to `w->inode` since it last asked, and goes on noting that for
 * as long as something has the file open or mapped for writing. */
GLOBAL int report_writers(struct work *w)
{
	struct pending *out = w ? entry(&pending, w->actor.run_slot) : NULL;

	if (!out)
		return A_REFUSED;
	u64 inode = w->inode, mapping = READ(inode, inode, i_mapping);
	struct file_key key = inode_key(w, inode);
	struct pair *seen = bpf_map_lookup_elem(&writers, &key), none = {};
	bool open = (s32)READ(inode, inode, i_writecount.counter) > 0;

	out->mapped = (s32)READ(address_space, mapping, i_mmap_writable.counter) > 0;
	out->writers = none;
	if (seen) {
		out->writers.first = __sync_lock_test_and_set(&seen->first, 0);
		out->writers.second = __sync_lock_test_and_set(&seen->second, 0);
	}
	if (open && w->question.flags & Q_FOLLOW) {
		if (!seen && !bpf_map_update_elem(&writers, &key, &none, BPF_NOEXIST))
			__sync_fetch_and_add(&out->lingering, 1);
	} else if (seen && !bpf_map_delete_elem(&writers, &key)) {
		__sync_fetch_and_add(&out->lingering, -1);
	}
	return A_ALLOWED | (open ? 0 : A_IDLE);
}
