/* The warden's loop. It answers the plainest holds and opens itself, and gives the others to Python. */
#include "deeds.h"
#include "marks.h"

/* Each hold wakes every thread that listens, so the threads beyond these are parked. */
#define MAX_LISTENING 2

enum { NO_HOLD, A_HOLD, A_HOLD_AND_NO_LISTENER };

static u32 listening, parked, summons;
/* The latest hold that is being served here: its task, then the low half of its id. */
static u64 serving;

/* A held syscall in the form that ends in `at`. */
struct form { s32 number, folder; u64 path; u32 first, second; };

static struct form form_of(const struct hold *hold)
{
	const u64 *args = hold->args;

	switch (hold->number) {
	case SYS_OPEN:
		return (struct form){ SYS_OPENAT, AT_FDCWD, args[0], args[1], args[2] };
	case SYS_MKDIR:
		return (struct form){ SYS_MKDIRAT, AT_FDCWD, args[0], args[1] };
	case SYS_UNLINK:
		return (struct form){ SYS_UNLINKAT, AT_FDCWD, args[0] };
	case SYS_RMDIR:
		return (struct form){ SYS_UNLINKAT, AT_FDCWD, args[0], AT_REMOVEDIR };
	default:
		return (struct form){ hold->number, args[0], args[1], args[2], args[3] };
	}
}

static bool may_be_plain(struct form form)
{
	if (form.number == SYS_OPENAT)
		return (form.first & (O_CREAT | O_DIRECTORY | O_UNNAMED | O_PATH)) == O_CREAT;
	return form.number == SYS_MKDIRAT || (form.number == SYS_UNLINKAT && !(form.first & ~AT_REMOVEDIR));
}

static long do_in_turn(struct deed *deed, struct form form)
{
	if (shared.binds || shared.clogged || shared.unwritten_size ||
	    !find_place(&deed->place, deed->hold->tid, form.folder, form.path))
		return NOT_PLAIN;
	return form.number == SYS_OPENAT  ? make_file(deed, form.first, form.second) :
	       form.number == SYS_MKDIRAT ? make_folder(deed, form.first) :
					    remove_name(deed, form.first);
}

static bool answer_if_plain(const struct hold *hold, u32 *umask)
{
	struct form form = form_of(hold);
	struct deed deed;

	if (!may_be_plain(form))
		return false;
	deed.hold = hold;
	deed.umask = umask;
	deed.gift = deed.place.pin = -1;
	take_turn_at_once();

	long result = do_in_turn(&deed, form);

	/* A pin would keep a deleted folder alive, or a disk mounted. It goes at the call's end. */
	if (!shared.undo_rule || (form.number == SYS_UNLINKAT && form.first))
		forget_start();
	else if (last_start >= 0)
		shared.pending->unsettled = 1;
	end_turn();
	if (deed.gift >= 0)
		result = answer_with_gift(&deed, form.first);
	unpin(deed.place.pin);
	if (result == NOT_PLAIN || result == ANSWERED)
		return result == ANSWERED;

	struct hold_answer answer = { hold->id, result < 0 ? 0 : result, result < 0 ? result : 0 };

	syscall(SYS_IOCTL, shared.listener, HOLD_ANSWER, &answer);
	return true;
}

static void wait_to_listen(void)
{
	for (;;) {
		u32 seen = __atomic_load_n(&summons, __ATOMIC_SEQ_CST);
		u32 count = __atomic_load_n(&listening, __ATOMIC_SEQ_CST);

		if (count >= MAX_LISTENING) {
			__sync_fetch_and_add(&parked, 1);
			sleep_while(&summons, seen);
			__sync_fetch_and_sub(&parked, 1);
		} else if (__sync_bool_compare_and_swap(&listening, count, count + 1)) {
			return;
		}
	}
}

/* False if that leaves nobody to listen. `tid`: of the hold that has just come. */
static bool stop_listening(u32 tid)
{
	if (__sync_sub_and_fetch(&listening, 1))
		return true;
	__sync_fetch_and_add(&summons, 1);
	if (tid && __atomic_load_n(&serving, __ATOMIC_SEQ_CST) >> 32 == tid)
		return true; /* whoever has answered that task is on the way back */
	if (!__atomic_load_n(&parked, __ATOMIC_SEQ_CST))
		return false;
	wake_one(&summons);
	return true;
}

/* Returns with the next hold that Python has to serve. NO_HOLD: a task was interrupted first, or
 * none is left. */
EXPORTED u32 next_hold(struct hold *hold)
{
	for (u32 umask = ~0;;) {
		*hold = (struct hold){};
		wait_to_listen();

		long failed = syscall(SYS_IOCTL, shared.listener, HOLD_RECEIVE, hold);
		bool relieved = stop_listening(hold->tid);

		if (failed)
			return NO_HOLD;
		if (!relieved && shared.may_add_thread)
			return A_HOLD_AND_NO_LISTENER;

		u64 mine = (u64)hold->tid << 32 | (u32)hold->id;

		__atomic_store_n(&serving, mine, __ATOMIC_SEQ_CST);

		bool answered = answer_if_plain(hold, &umask);

		__sync_bool_compare_and_swap(&serving, mine, 0);
		if (!answered)
			return A_HOLD;
	}
}
