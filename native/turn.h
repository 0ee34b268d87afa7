/* The lock that lets the warden make one change at a time. */
#pragma once
#include "place.h"

enum { FREE, TAKEN, WANTED };

static void take_turn_at_once(void)
{
	if (__sync_bool_compare_and_swap(&shared.turn, FREE, TAKEN))
		return;
	while (__atomic_exchange_n(&shared.turn, WANTED, __ATOMIC_ACQUIRE) != FREE)
		sleep_while(&shared.turn, WANTED);
}

/* Until the last file has been handed over, it seems to be open even if its task has closed it. */
static void wait_for_gift(void)
{
	for (u32 gifts; (gifts = __atomic_load_n(&shared.gifts, __ATOMIC_SEQ_CST)) % 2;)
		sleep_while(&shared.gifts, gifts);
}

/* For Python, which may be about to end a call or remove a folder. */
EXPORTED void take_turn(void)
{
	take_turn_at_once();
	wait_for_gift();
	forget_start();
}

EXPORTED void end_turn(void)
{
	if (__atomic_exchange_n(&shared.turn, FREE, __ATOMIC_RELEASE) == WANTED)
		wake_one(&shared.turn);
}
