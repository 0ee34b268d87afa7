/* The lock that lets the warden make one change at a time. */
#pragma once
#include "shared.h"

enum { FREE, TAKEN, WANTED };

EXPORTED void take_turn(void)
{
	if (__sync_bool_compare_and_swap(&shared.turn, FREE, TAKEN))
		return;
	while (__atomic_exchange_n(&shared.turn, WANTED, __ATOMIC_ACQUIRE) != FREE)
		sleep_while(&shared.turn, WANTED);
}

EXPORTED void end_turn(void)
{
	if (__atomic_exchange_n(&shared.turn, FREE, __ATOMIC_RELEASE) == WANTED)
		wake_one(&shared.turn);
}
