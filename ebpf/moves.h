/* A folder takes all that it holds to a new name, where other rules may apply. */
#pragma once

#include "common.h"

/* The state that "path/" leads to, or 0 if no name beneath could change the verdict. */
GLOBAL int state_beneath(struct work *w, u32 at, u32 size)
{
	if (!w)
		return 0;
	w->loop.state = START_STATE;
	feed(w, at, size);
	w->text[NORMAL_AT] = '/';
	return feed(w, NORMAL_AT, 1) & FINAL_BIT ? 0 : w->loop.state;
}

/* Could a name beneath the event's first path be judged unlike that name beneath its second? */
GLOBAL int differs_beneath(struct work *w, u32 offset)
{
	struct profile *profile = w ? in_arena(offset) : NULL;

	if (!profile)
		return true;
#pragma nounroll
	for (u32 i = 0; i < MAX_AUTOMATA && i < profile->path_count; i++) {
		u32 first = w->event.path_size;

		w->loop.base = profile->paths[i];
		w->hash = state_beneath(w, 0, first);
		if (state_beneath(w, first, w->used - first) != *(volatile u64 *)&w->hash)
			return true;
	}
	return false;
}

/* By any of the grants that the task answers to. An ended call has the residual one. */
GLOBAL int differs_for_actor(struct work *w)
{
	struct policy *policy = w ? policy_of(w) : NULL;

	if (!policy)
		return true;
	if (differs_beneath(w, w->actor.call ? policy->residual : policy->orchestrator))
		return true;
	w->level.slot = w->actor.call_slot;
	w->level.no = w->actor.call;
#pragma nounroll
	for (int i = 0; i < MAX_DEPTH; i++) {
		struct call *call = call_of(w->level.slot, w->level.no);

		if (!call)
			break;
		w->level.slot = call->limit_slot;
		w->level.no = call->limit_no;
		if (call->literal_count || (call->profile && differs_beneath(w, call->profile)))
			return true;
	}
	return false;
}

/* The answer's bits for a folder that may move from the event's first path to its second. */
GLOBAL int moving_folder(struct work *w)
{
	struct policy *policy = w ? policy_of(w) : NULL;

	if (!policy)
		return A_LOOK_INSIDE | A_UNCOMMON;
	bool uncommon = !policy->narrowing || differs_beneath(w, policy->orchestrator) ||
			differs_beneath(w, policy->residual) || differs_beneath(w, policy->narrowing);

	return (differs_for_actor(w) ? A_LOOK_INSIDE : 0) | (uncommon ? A_UNCOMMON : 0);
}
