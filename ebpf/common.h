/* What every scope of a run may read. The warden's marks need not ask about such files. */
#pragma once

#include "labels.h"
#include "match.h"

#define LISTING_AT 8192 /* in the text, after the folder's path */
#define DIRENT_SIZE_AT 16
#define DIRENT_NAME_AT 19

/* A tool has all that `residual` has, less what `narrowing` forbids. So these three speak for
 * every scope, and the last needs to grant nothing. */
#define SPEAKERS 3

INLINE struct profile *speaker(struct work *w, u32 index)
{
	struct policy *policy = policy_of(w);

	if (!policy || !policy->narrowing)
		return NULL;
	return in_arena(!index ? policy->orchestrator : index == 1 ? policy->residual : policy->narrowing);
}

INLINE bool lets_read(u32 index, u32 bits)
{
	return !(bits & FORBID(READ_BIT)) && (index == SPEAKERS - 1 || (bits & READ_BIT));
}

/* Is this file of `w->event.device` forbidden by its inode, or may it carry a label? */
GLOBAL int is_noted(struct work *w, u64 inode)
{
	struct profile *profile = w ? speaker(w, 0) : NULL;

	if (!profile)
		return true;
	struct known_file *file = find_known(w, profile, inode);

	if (file && file->read)
		return true;
	struct policy *policy = policy_of(w);
	struct file_key key = { w->actor.run, 0, w->event.device, 0, inode };

	return policy && policy->refuses && bpf_map_lookup_elem(&labels, &key);
}

GLOBAL int lets_read_subject(struct work *w, u32 index)
{
	struct profile *profile = w ? speaker(w, index) : NULL;

	return profile && lets_read(index, path_bits(w, profile));
}

/* For the path in `w->ask`. Never while an open is under way that the marks alone can check. */
GLOBAL int is_common(struct work *w)
{
	struct run *run = w ? entry(&runs, w->actor.run_slot) : NULL;

	return run && !run->continued && w->ask.subject == A_PATH && lets_read_subject(w, 0) &&
	       lets_read_subject(w, 1) && lets_read_subject(w, 2) && !is_noted(w, w->event.inode);
}

/* The next of getdents64's records, or null. */
INLINE char *next_entry(struct work *w)
{
	char *record = text_at(w, w->survey.at);
	u16 size = *(u16 *)(record + DIRENT_SIZE_AT);

	if (w->survey.at >= w->survey.end || !size)
		return NULL;
	w->survey.at += size;
	return record;
}

static long step_name(u32 index, struct frame *frame)
{
	struct work *w = frame->w;
	u32 name = w->survey.at + DIRENT_NAME_AT;

	if (!next_entry(w))
		return LOOP_DONE;
	long size = bpf_probe_read_kernel_str(w->backwards, 256, (u64)text_at(w, name));

	w->loop.state = w->survey.state;
	u32 bits = feed(w, name, size - 1);

	w->survey.some |= bits;
	w->survey.all &= bits;
	return LOOP_ON;
}

static long step_inode(u32 index, struct frame *frame)
{
	struct work *w = frame->w;
	char *record = next_entry(w);

	if (!record)
		return LOOP_DONE;
	bpf_probe_read_kernel(&w->pointer, sizeof(w->pointer), (u64)record);
	w->survey.noted = is_noted(w, w->pointer);
	/* Or a newer clang returns the call's own result, whose range the verifier does not know. */
	return *(volatile u32 *)&w->survey.noted ? LOOP_DONE : LOOP_ON;
}

INLINE void each_entry(struct work *w, void *step)
{
	w->survey.at = LISTING_AT;
	repeat(w, LISTING_BYTES / DIRENT_NAME_AT, step);
}

/* What one automaton grants every listed name, and what it forbids any. `w->ask` is "folder/". */
GLOBAL int listing_bits(struct work *w, u32 automaton)
{
	if (!w)
		return 0;
	u32 bits = feed_subject(w, automaton);

	if (bits & FINAL_BIT)
		return as_file(bits);
	w->survey.depends = 1;
	w->survey.state = w->loop.state;
	w->survey.some = 0;
	w->survey.all = ~0;
	each_entry(w, step_name);
	return (w->survey.all & READ_BIT) | (as_file(w->survey.some) & FORBID(READ_BIT));
}

GLOBAL int lets_read_listing(struct work *w, u32 index)
{
	struct profile *profile = w ? speaker(w, index) : NULL;

	if (!profile)
		return false;
	w->level.bits = 0;
#pragma nounroll
	for (u32 i = 0; i < MAX_AUTOMATA && i < profile->path_count; i++)
		w->level.bits |= listing_bits(w, profile->paths[i]);
	return lets_read(index, *(volatile u32 *)&w->level.bits);
}

/* `w->ask` is a folder. With an empty listing, A_LOOK_INSIDE says that one is needed. */
GLOBAL int survey_folder(struct work *w, u64 listing, u32 size)
{
	struct policy *policy = w ? policy_of(w) : NULL;

	if (!policy || size > LISTING_BYTES || !is_common(w))
		return A_REFUSED;
	if (size && bpf_probe_read_user(text_at(w, LISTING_AT), MASKED(size - 1, LISTING_BYTES - 1) + 1, listing))
		return A_REFUSED;
	if (w->ask.size > 1)
		*text_at(w, w->ask.size++) = '/';
	w->survey.end = LISTING_AT + size;
	w->survey.depends = policy->by_inode;
	w->survey.noted = 0;
	if (policy->by_inode)
		each_entry(w, step_inode);
	if (w->survey.noted || !lets_read_listing(w, 0) || !lets_read_listing(w, 1) || !lets_read_listing(w, 2))
		return A_ALLOWED; /* the folder itself, but not all that is in it */
	return A_ALLOWED | A_COMMON | (w->survey.depends ? A_LOOK_INSIDE : 0);
}
