/* The lock that lets the warden make one change at a time. */
#pragma once
#include "place.h"

enum { FREE, TAKEN, WANTED };

EXPORTED void take_lock(u32 *lock)
{
	if (__sync_bool_compare_and_swap(lock, FREE, TAKEN))
		return;
	while (__atomic_exchange_n(lock, WANTED, __ATOMIC_ACQUIRE) != FREE)
		sleep_while(lock, WANTED);
}

EXPORTED void end_lock(u32 *lock)
{
	if (__atomic_exchange_n(lock, FREE, __ATOMIC_RELEASE) == WANTED)
		wake_one(lock);
}

static void take_turn_at_once(void)
{
	take_lock(&shared.turn);
}

static void wait_for_gift(u32 *gift)
{
	for (u32 seen; (seen = __atomic_load_n(gift, __ATOMIC_SEQ_CST)) % 2;)
		sleep_while(gift, seen);
}

/* Until a file has been handed over, it seems to be open even if its task has closed it. */
static void wait_for_gifts(void)
{
	wait_for_gift(&shared.gifts[0]);
	wait_for_gift(&shared.gifts[1]);
}

/* For Python, which may be about to end a call or remove a folder. */
EXPORTED void take_turn(void)
{
	take_turn_at_once();
	wait_for_gifts();
	forget_start();
}

EXPORTED void end_turn(void)
{
	end_lock(&shared.turn);
}
