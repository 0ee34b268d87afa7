/* The warden's loop. It answers the plainest holds and opens itself, and gives the others to Python. */
#include "attributes.h"
#include "marks.h"
#include "opens.h"
#include "passing.h"
#include "removals.h"

/* Each hold wakes every thread that listens, so the threads beyond these are parked. */
#define MAX_LISTENING 2

enum { NO_HOLD, A_HOLD, A_HOLD_AND_NO_LISTENER };

static u32 listening, parked, summons;
/* The latest hold that is being served here: its task, then the low half of its id. */
static u64 serving;

/* A held syscall in the form that ends in `at`. With `is_own` it is about the descriptor's own file. */
struct form { s32 number, folder; u64 path, values[3]; bool is_own; };

static struct form form_of(const struct hold *hold)
{
	const u64 *args = hold->args;

	switch (hold->number) {
	case SYS_OPEN:
		return (struct form){ SYS_OPENAT, AT_FDCWD, args[0], { args[1], args[2] } };
	case SYS_CREAT:
		return (struct form){ SYS_OPENAT, AT_FDCWD, args[0], { O_CREAT | O_WRONLY | O_TRUNC, args[1] } };
	case SYS_MKDIR:
		return (struct form){ SYS_MKDIRAT, AT_FDCWD, args[0], { args[1] } };
	case SYS_UNLINK:
		return (struct form){ SYS_UNLINKAT, AT_FDCWD, args[0] };
	case SYS_RMDIR:
		return (struct form){ SYS_UNLINKAT, AT_FDCWD, args[0], { AT_REMOVEDIR } };
	case SYS_RENAME:
		return (struct form){ SYS_RENAMEAT2, AT_FDCWD, args[0], { AT_FDCWD, args[1] } };
	case SYS_RENAMEAT:
		return (struct form){ SYS_RENAMEAT2, args[0], args[1], { args[2], args[3] } };
	case SYS_LINK:
		return (struct form){ SYS_LINKAT, AT_FDCWD, args[0], { AT_FDCWD, args[1] } };
	case SYS_SYMLINK:
		return (struct form){ SYS_SYMLINKAT, AT_FDCWD, args[1], { args[0] } };
	case SYS_SYMLINKAT:
		return (struct form){ SYS_SYMLINKAT, args[1], args[2], { args[0] } };
	case SYS_CHMOD:
		return (struct form){ SYS_FCHMODAT, AT_FDCWD, args[0], { args[1] } };
	case SYS_FCHMOD:
		return (struct form){ SYS_FCHMODAT, args[0], 0, { args[1] }, true };
	case SYS_FCHOWN:
		return (struct form){ SYS_FCHOWNAT, args[0], 0, { args[1], args[2] }, true };
	default:
		return (struct form){ hold->number, args[0], args[1], { args[2], args[3], args[4] },
				      hold->number == SYS_UTIMENSAT && !args[1] };
	}
}

static bool may_be_plain(const struct form *form)
{
	const u64 *values = form->values;

	switch (form->is_own && form->folder < 0 ? -1 : form->number) {
	case SYS_OPENAT:
		return values[0] & (O_CREAT | O_ACCMODE) && !(values[0] & (O_DIRECTORY | O_UNNAMED | O_PATH));
	case SYS_RENAMEAT2:
		return !((u32)values[2] & ~RENAME_NOREPLACE);
	case SYS_LINKAT:
		return !((u32)values[2] & ~AT_SYMLINK_FOLLOW);
	case SYS_UNLINKAT:
		return !((u32)values[0] & ~AT_REMOVEDIR);
	case SYS_UTIMENSAT:
		return !((u32)values[1] & ~(form->is_own ? 0 : AT_SYMLINK_NOFOLLOW));
	case SYS_FCHOWNAT:
		return !((u32)values[2] & ~AT_SYMLINK_NOFOLLOW);
	case SYS_MKDIRAT:
	case SYS_SYMLINKAT:
	case SYS_FCHMODAT:
		return true;
	default:
		return false;
	}
}

static long do_in_turn(struct deed *deed, const struct form *form)
{
	const u64 *values = form->values;
	u32 tid = deed->hold->tid;

	if (shared.binds || shared.clogged || shared.unwritten_size)
		return NOT_PLAIN;
	if (form->is_own)
		return change_attributes(deed, pin_descriptor(tid, form->folder), form->number, values);
	if (!find_place(&deed->place, tid, form->folder, form->path)) {
		bool may_fail_sooner = form->number == SYS_UTIMENSAT || form->number == SYS_SYMLINKAT;

		return deed->place.pin == -ENOENT && !may_fail_sooner ? -ENOENT : NOT_PLAIN;
	}
	switch (form->number) {
	case SYS_OPENAT:
		return open_to_write(deed, values[0], values[1]);
	case SYS_SYMLINKAT:
		return make_symlink(deed, values[0]);
	case SYS_LINKAT:
	case SYS_RENAMEAT2:
		return give_name(deed, form->number, values);
	case SYS_MKDIRAT:
		return make_folder(deed, values[0]);
	case SYS_UNLINKAT:
		return remove_name(deed, values[0]);
	default:
		return change_attributes(deed, pin_name(&deed->place), form->number, values);
	}
}

static long do_if_plain(const struct hold *hold, u32 *umask)
{
	struct form form = form_of(hold);
	struct deed deed;

	if (!may_be_plain(&form))
		return try_to_pass(hold);
	deed.hold = hold;
	deed.umask = umask;
	deed.gift = deed.place.pin = deed.other.pin = -1;
	take_turn_at_once();

	long result = do_in_turn(&deed, &form);

	/* A pin would keep a deleted folder alive, or a disk mounted. It goes at the call's end. */
	if (!shared.undo_rule || (form.number == SYS_UNLINKAT && form.values[0]))
		forget_start();
	else if (last_start >= 0)
		shared.pending->unsettled = 1;
	end_turn();
	if (deed.gift >= 0)
		result = answer_with_gift(&deed, form.values[0]);
	unpin(deed.place.pin);
	unpin(deed.other.pin);
	return result;
}

static bool answer_if_plain(const struct hold *hold, u32 *umask)
{
	long result = do_if_plain(hold, umask);

	if (result == NOT_PLAIN || result == ANSWERED)
		return result == ANSWERED;

	struct hold_answer answer = { hold->id, result < 0 ? 0 : result, result < 0 ? result : 0 };

	if (result == GOES_ON)
		answer = (struct hold_answer){ hold->id, .flags = HOLD_CONTINUE };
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
