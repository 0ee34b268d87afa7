/* What a run has made in one of the machine's temporary folders has a second name, beneath
 * `${tmp}`. Where no rule speaks of its real path, it is judged by that. */
#pragma once
#include "match.h"
#include "path.h"

#define ALIAS_AT (NORMAL_AT - PATH_BYTES)
#define ALIAS_ROOT "/run/agentwatch/tmp"
#define ALIAS_ROOT_SIZE (sizeof(ALIAS_ROOT) - 1)

/* From now on `w->inode` is the run's, or with its last name gone it is forgotten. */
GLOBAL int note_made(struct work *w)
{
	if (!w)
		return false;
	u64 inode = w->inode;
	struct file_key key = inode_key(w, inode);
	u32 generation = READ(inode, inode, i_generation);

	if (!READ(inode, inode, i_nlink)) {
		bpf_map_delete_elem(&made, &key);
		return true;
	}
	return !bpf_map_update_elem(&made, &key, &generation, 0);
}

/* One name towards the temporary folder, whose path has `loop.end` bytes. */
static long step_made(u32 index, struct frame *frame)
{
	struct work *w = frame->w;
	u64 dentry = w->walk.dentry;

	if (w->loop.at <= w->loop.end)
		return LOOP_DONE;
	u64 inode = READ(dentry, dentry, d_inode);
	struct file_key key = inode_key(w, inode);
	u32 *generation = bpf_map_lookup_elem(&made, &key);

	/* Whoever names a file that has no name left already holds it. */
	if (!(generation && *generation == READ(inode, inode, i_generation)) && READ(inode, inode, i_nlink))
		return LOOP_DONE;
	w->loop.at -= READ(dentry, dentry, d_name.len) + 1;
	w->walk.dentry = READ(dentry, dentry, d_parent);
	return LOOP_ON;
}

/* FNV-1a, up to the first slash after `loop.end` bytes. */
static long step_hash(u32 index, struct frame *frame)
{
	struct work *w = frame->w;
	u8 byte = *text_at(w, w->ask.at + index);

	if (byte == '/' && index > w->loop.end)
		return LOOP_DONE;
	w->hash = (w->hash ^ byte) * 0x100000001b3;
	return LOOP_ON;
}

INLINE u64 hash_subject(struct work *w, u32 at_least)
{
	w->hash = 0xcbf29ce484222325;
	w->loop.end = at_least;
	repeat(w, MASKED(w->ask.size, PATH_BYTES - 1), step_hash);
	return w->hash;
}

/* The size of the temporary folder's path, if the subject lies in it or is it. */
INLINE u32 temporary_folder(struct work *w, u32 literals, u32 index)
{
	struct literal *folder = in_arena(literals + index * (sizeof(*folder) / 4));
	u32 size = folder ? folder->size : 0;

	if (!size || w->ask.size < size || (w->ask.size > size && *text_at(w, w->ask.at + size) != '/'))
		return 0;
	w->loop.base = literals + folder->data;
	w->loop.bits = size;
	repeat(w, MASKED(size, PATH_BYTES - 1), step_compare);
	return w->loop.bits;
}

/* Are the subject and each folder above it the run's? A name that nothing has yet is its to make.
 * A typed path has been through a hold, a mark or a hook, so its first name will do. */
INLINE bool is_made(struct work *w, u32 folder)
{
	struct pending *warden = entry(&pending, w->actor.run_slot);
	u32 none = 0;

	if (w->ask.dentry) {
		w->walk.dentry = w->ask.dentry;
		w->loop.at = w->ask.dentry_size;
		repeat(w, PATH_BYTES, step_made);
		if (w->loop.at != folder && !(warden && warden->making && warden->making == hash_subject(w, PATH_BYTES)))
			return false;
	}
	u64 name = hash_subject(w, folder) + w->actor.run;

	if (bpf_map_lookup_elem(&made_names, &name))
		return true;
	if (w->ask.dentry)
		bpf_map_update_elem(&made_names, &name, &none, 0);
	return w->ask.dentry;
}

/* Gives the subject its second name, if it has one. */
GLOBAL int find_alias(struct work *w, u32 verb)
{
	struct policy *policy = w ? policy_of(w) : NULL;

	if (!policy)
		return 0;
	w->ask.alias_size = w->loop.end = 0;
	if (w->ask.subject == NOTHING_KNOWN || w->ask.size >= PATH_BYTES - 2 * ALIAS_ROOT_SIZE)
		return 0;
#pragma nounroll
	for (u32 i = 0; i < MAX_TEMPORARY && i < policy->temporary_count && !w->loop.end; i++)
		w->loop.end = temporary_folder(w, policy->temporary, i);

	u32 folder = *(volatile u32 *)&w->loop.end, rest = w->ask.size - folder;

	if (!folder || w->event.error == ENOENT || !(rest ? is_made(w, folder) : verb == READ_BIT))
		return 0;
	__builtin_memcpy(&w->text[ALIAS_AT], ALIAS_ROOT, ALIAS_ROOT_SIZE);
	bpf_probe_read_kernel(&w->text[ALIAS_AT + ALIAS_ROOT_SIZE], MASKED(rest, PATH_BYTES - 1),
			      (u64)text_at(w, w->ask.at + folder));
	w->ask.alias_size = ALIAS_ROOT_SIZE + rest;
	w->event.flags |= w->event.generation ? E_SECOND_TEMPORARY : E_TEMPORARY;
	return 0;
}

/* The subject is a new name, or is judged as one: by the folder that holds it. */
INLINE void as_new_name(struct work *w)
{
	u64 dentry = w->ask.dentry;

	w->ask.dentry_size -= READ(dentry, dentry, d_name.len) + 1;
	w->ask.dentry = READ(dentry, dentry, d_parent);
}
