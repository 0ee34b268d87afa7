/* What one profile says of `w->ask`. The formats are in agentwatch/policy/tables.py. */
#pragma once
#include "maps.h"

#define START_STATE 256
#define STRIDE 8 /* bytes a turn of bpf_loop: a turn costs as much as several steps */

static long step_automaton(u32 index, struct frame *frame)
{
	struct work *w = frame->w;
	struct arena *whole = entry(&arena, 0);
	u32 base = w->loop.base, state = w->loop.state, left = w->loop.end - w->loop.at;

	if (!whole)
		return LOOP_DONE;

	u32 *columns = &whole->cells[MASKED(base, ARENA_CELLS - 1)];
	u8 *bytes = (u8 *)text_at(w, w->loop.at);

#pragma unroll
	for (u32 i = 0; i < STRIDE; i++)
		if (i < left)
			state = whole->cells[MASKED(base + columns[bytes[i]] + state, ARENA_CELLS - 1)];
	w->loop.state = state;
	w->loop.at += STRIDE;
	if (left <= STRIDE || whole->cells[MASKED(base + state, ARENA_CELLS - 1)] & FINAL_BIT)
		return LOOP_DONE;
	return LOOP_ON;
}

/* Goes on from `w->loop.state` over a part of the text, and gives the bits of where it ends. */
GLOBAL int feed(struct work *w, u32 at, u32 size)
{
	if (!w)
		return 0;
	w->loop.at = at;
	w->loop.end = at + size;
	repeat(w, (TEXT_MASK + 1) / STRIDE, step_automaton);

	u32 *bits = in_arena(w->loop.base + w->loop.state);

	return bits ? *bits : 0;
}

INLINE u32 feed_subject(struct work *w, u32 automaton)
{
	w->loop.base = automaton;
	w->loop.state = START_STATE;
	return feed(w, w->ask.at, w->ask.size);
}

/* Adds what is forbidden of anything but a folder. */
INLINE u32 as_file(u32 bits)
{
	return bits | FORBID(bits / FILE_FORBID_READ_BIT & (READ_BIT | WRITE_BIT));
}

/* Settles the rules in `w->level.bits` that speak of files only, or of folders only. */
GLOBAL int bits_by_kind(struct work *w)
{
	if (!w)
		return 0;
	u32 bits = w->level.bits;

	if (!w->ask.is_folder)
		return as_file(bits);
	if (bits & (FOLDER_WRITE_BIT | FILE_FORBID_READ_BIT | FILE_FORBID_WRITE_BIT))
		w->event.flags |= E_FOLDER;
	return bits & FOLDER_WRITE_BIT ? bits | READ_BIT | WRITE_BIT : bits;
}

INLINE u32 path_bits(struct work *w, struct profile *profile)
{
	w->level.bits = 0;
#pragma nounroll
	for (u32 i = 0; i < MAX_AUTOMATA && i < profile->path_count; i++)
		w->level.bits |= feed_subject(w, profile->paths[i]);
	return bits_by_kind(w);
}

GLOBAL int one_argv_bits(struct work *w, u32 automaton)
{
	if (!w)
		return 0;
	w->ask.has_argv_rules = 1;
	feed_subject(w, automaton);
	w->text[NORMAL_AT - 1] = 0;
	feed(w, NORMAL_AT - 1, 1);

	u32 bits = feed(w, w->ask.args_at, w->ask.args_size);

	if (w->ask.any_args && !(bits & FINAL_BIT))
		return EXEC_BIT | CHILDREN_BIT;
	if (!(w->event.flags & (E_CUT | E_NO_ARGS)) || (bits & FINAL_BIT))
		return bits;
	/* The part that was not read could be anything: it grants nothing, and forbids all it may. */
	return bits & (MAY_FORBID_BIT | FORBID(EXEC_BIT)) ? FORBID(EXEC_BIT) : 0;
}

INLINE u32 argv_bits(struct work *w, struct profile *profile)
{
	w->level.bits = 0;
#pragma nounroll
	for (u32 i = 0; i < MAX_AUTOMATA && i < profile->argv_count; i++)
		w->level.bits |= one_argv_bits(w, profile->argvs[i]);
	return *(volatile u32 *)&w->level.bits;
}

INLINE struct host_key host_key(struct work *w, u32 low, u32 high)
{
	u32 *address = w->ask.address;

	return (struct host_key){
		w->actor.run, { address[0], address[1], address[2], address[3] }, { low, high }
	};
}

static long step_target(u32 index, struct frame *frame)
{
	struct work *w = frame->w;
	struct target *target = in_arena(w->loop.base + index * (sizeof(*target) / 4));
	u32 port = w->ask.port, differs = 0;

	if (!target)
		return LOOP_DONE;

	u32 bits = target->bits;

	if (port < target->first_port || port > target->last_port) {
		if (!w->ask.any_port)
			return LOOP_ON;
		bits &= CONNECT_BIT;
	}
	if (target->kind == NETWORK) {
#pragma unroll
		for (int i = 0; i < 4; i++)
			differs |= (w->ask.address[i] ^ target->address[i]) & target->mask[i];
	} else if (target->kind == HOST) {
		struct host_key key = host_key(w, target->address[0], target->address[1]);
		u64 *expires = bpf_map_lookup_elem(&hosts, &key);

		/* A forbid outlasts the name's time to live. */
		if (expires && *expires < w->ask.when)
			bits &= FORBID(CONNECT_BIT | LISTEN_BIT);
		differs = !expires;
	} else {
		differs = !(target->kind == SELF ? w->ask.is_self : w->ask.is_public);
	}
	if (!differs)
		w->loop.bits |= bits;
	return LOOP_ON;
}

/* A plain scan: a connection costs thousands of times what one comparison does. */
GLOBAL int target_bits(struct work *w, u32 targets, u32 count)
{
	if (!w)
		return 0;
	w->loop.base = targets;
	w->loop.bits = 0;
	repeat(w, count < MAX_TARGETS ? count : MAX_TARGETS, step_target);
	return w->loop.bits;
}

static long step_compare(u32 index, struct frame *frame)
{
	struct work *w = frame->w;
	u8 *cell = in_arena(w->loop.base + index / 4);

	if (cell && cell[MASKED(index, 3)] == (u8)*text_at(w, w->ask.at + index))
		return LOOP_ON;
	w->loop.bits = 0;
	return LOOP_DONE;
}

GLOBAL int one_literal_bits(struct work *w, u32 index)
{
	struct literal *literal = w ? in_arena(w->level.literals + index * (sizeof(*literal) / 4)) : NULL;

	if (!literal || (literal->kind == LITERAL_TARGET) != (w->ask.subject == AN_ADDRESS))
		return 0;

	u32 data = w->level.literals + literal->data, size = literal->size;

	if (literal->kind == LITERAL_TARGET)
		return target_bits(w, data, 1) &&
		       target_bits(w, data + sizeof(struct target) / 4, size - 1) ? literal->bits : 0;
	if (w->ask.size != size &&
	    (literal->kind != LITERAL_TREE || w->ask.size < size || *text_at(w, w->ask.at + size) != '/'))
		return 0;
	w->loop.base = data;
	w->loop.bits = literal->bits;
	repeat(w, MASKED(size, PATH_BYTES - 1), step_compare);
	return w->loop.bits;
}

INLINE u32 literal_bits(struct work *w)
{
	w->level.bits = 0;
#pragma nounroll
	for (u32 i = 0; i < MAX_LITERALS && i < w->level.literal_count; i++)
		w->level.bits |= one_literal_bits(w, i);
	return *(volatile u32 *)&w->level.bits;
}

/* The sieve spares nearly every file the look-up, which misses the cache. */
INLINE struct known_file *find_known(struct work *w, struct profile *profile, u64 inode)
{
	u32 *cell = in_arena(profile->sieve + inode % SIEVE_BITS / 32);

	if (cell && !(*cell >> inode % 32 & 1))
		return NULL;

	struct file_key key = { w->actor.run, profile->generation, w->event.device, 0, inode };

	return bpf_map_lookup_elem(&known, &key);
}

/* Was this very file forbidden, under whatever name it had when the policy was bound? */
INLINE bool known_forbidden(struct work *w, struct profile *profile)
{
	u64 scopes = profile->scopes[0] | (u64)profile->scopes[1] << 32;

	if (!scopes || !w->event.inode)
		return false;

	struct known_file *file = find_known(w, profile, w->event.inode);

	if (!file || (file->generation && file->generation != w->ask.generation))
		return false;
	if (w->ask.verb == READ_BIT)
		return file->read & scopes;
	return (w->ask.verb == EXEC_BIT ? file->exec : file->write) & scopes;
}
