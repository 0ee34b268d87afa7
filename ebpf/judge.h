/* The verdict on `w->ask`: every call that the task answers to must allow it. */
#pragma once
#include "temporary.h"

#define WHY (E_RESIDUAL | E_BY_INODE | E_FREE)

INLINE u32 subject_bits(struct work *w, struct profile *profile)
{
	u32 subject = w->ask.subject, bits = 0;

	if (subject == NOTHING_KNOWN)
		return 0;
	if (subject == AN_ADDRESS)
		bits = target_bits(w, profile->targets, profile->target_count);
	else
		bits = path_bits(w, profile);
	if (subject == A_PROGRAM)
		bits |= argv_bits(w, profile);
	if (!(bits & w->ask.verb) && w->level.literal_count)
		bits |= literal_bits(w);
	return bits;
}

/* Judges by `w->level.profile`. The event names the level with the worst verdict. */
GLOBAL int judge_level(struct work *w, u32 depth, u32 why)
{
	struct profile *profile = w ? in_arena(w->level.profile) : NULL;

	if (!profile)
		return 0;

	u32 verb = w->ask.verb, bits = subject_bits(w, profile);

	if (!(bits & (verb | FORBID(verb))) && w->ask.alias_size && w->ask.subject != AN_ADDRESS) {
		u32 at = w->ask.at, size = w->ask.size;

		w->ask.at = ALIAS_AT;
		w->ask.size = w->ask.alias_size;
		bits = subject_bits(w, profile);
		w->ask.at = at;
		w->ask.size = size;
	}
	if (w->ask.subject == A_PROGRAM) {
		if (!(bits & verb) && !(why & E_RESIDUAL) && (w->actor.free >> depth & 1)) {
			bits |= verb;
			why |= E_FREE;
		}
		if (bits & CHILDREN_BIT)
			w->free_gained |= 1 << depth;
	}
	if (!(bits & FORBID(verb)) && known_forbidden(w, profile)) {
		bits |= FORBID(verb);
		why |= E_BY_INODE;
	}

	u32 verdict = bits & FORBID(verb) ? FORBIDDEN : bits & verb ? ALLOWED : UNGRANTED;

	if (verdict > w->verdict || !w->event.generation) {
		w->verdict = verdict;
		w->event.judge = w->level.no;
		w->event.generation = profile->generation;
		w->event.flags = (w->event.flags & ~WHY) | why;
	}
	return 0;
}

/* Judges by the call in `w->level`, then moves that on to the call which limits it. */
INLINE u32 judge_call(struct work *w, u32 residual)
{
	struct call *call = call_of(w->level.slot, w->level.no);
	u32 profile = call ? call->profile : 0;

	w->level.profile = profile ?: residual;
	w->level.literals = call ? call->literals : 0;
	w->level.literal_count = call && profile ? call->literal_count : 0;
	judge_level(w, call ? call->depth : 1, profile ? 0 : E_RESIDUAL);
	if (call) {
		w->level.slot = call->limit_slot;
		w->level.no = call->limit_no;
	} else {
		w->level.slot = w->actor.seal_slot;
		w->level.no = w->level.no == w->actor.seal ? 0 : w->actor.seal;
	}
	return w->level.no;
}

/* Asked twice for one event, as for a rename, it keeps the worse verdict. */
INLINE void judge(struct work *w, u32 verb)
{
	struct policy *policy = policy_of(w);

	w->ask.verb = verb;
	w->level.slot = w->actor.call_slot;
	w->level.no = w->actor.call;
	if (!policy) {
		w->verdict = UNGRANTED;
	} else if (!w->actor.call) {
		w->level.profile = policy->orchestrator;
		w->level.literal_count = 0;
		judge_level(w, 0, 0);
	} else {
#pragma nounroll
		for (int i = 0; i < MAX_DEPTH && judge_call(w, policy->residual); i++)
			;
	}
}
