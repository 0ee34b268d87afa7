/* What a run's warden asks the judge, and the answers. agentwatch/kernel/questions.py mirrors it. */
#pragma once

#include "base.h"

enum question_kind {
	ASK_HELD, /* may the held task do `op`? A refusal is recorded, as a failure if `error` is set. */
	ASK_DONE, /* the warden has done what ASK_HELD allowed: record it, with `error` */
	ASK_MOVED, /* may this name move along with a folder above it? */
	ASK_CONTINUED, /* the task will open a path that the warden could not pin */
	ASK_OPEN, /* may the task have the file that a mark has stopped it at? */
	ASK_EXEC,
	ASK_FOLDER, /* may every scope read this folder, and all that `name` lists in it? */
	ASK_DOMAIN, /* gives the task's `domain`, after setting it to `size` unless that is 0 */
	ASK_MADE, /* the file is the run's own from now on */
	ASK_WRITERS, /* who has the file open for writing, and which calls wrote to it? See `pending`. */
	ASK_CALL, /* gives the number of the task's call */
	ASK_SAME, /* is `fd` the folder that the task has as descriptor `size`, which may be AT_FDCWD? */
};

enum question_flag {
	Q_READS = 1, /* the file's labels matter */
	Q_NAMES = 2, /* it makes a new name */
	Q_SYMLINK = 4, /* `name2` is the link's content */
	Q_FOLDER_MOVES = 8,
	Q_MAY_WAIT = 16, /* for a person, if the policy asks */
	Q_ASKED = 32, /* a person has been asked */
	Q_APPROVED = 64,
	Q_SOCKET = 128, /* `fd` is a socket that is about to listen */
	Q_FOLLOW = 256, /* ASK_WRITERS will be asked again */
};

/* Descriptors and pointers are the warden's. A subject is a descriptor's own file, or with a name
 * what lies under that name in it. With no descriptor, `size` bytes of name an abstract socket. */
struct question {
	u32 kind, run_slot, tid, op;
	u32 flags, error, size, unused;
	s32 fd, fd2;
	u64 name, name2;
};

enum answer {
	A_REFUSED = 0, /* so that every early return refuses */
	A_ALLOWED = 1,
	A_WAIT = 2, /* nothing grants it, and the policy asks a person */
	A_COMMON = 4, /* every scope may read it, so the marks need not ask again */
	A_UNCOMMON = 8, /* ignore marks around it must go first */
	A_LOOK_INSIDE = 16, /* the verdict on a moved or surveyed folder depends on the names in it */
	A_TEMPORARY = 32, /* what gets the new name needs ASK_MADE, unless it is opened */
	A_IDLE = 64, /* nothing has the file open; from ASK_WRITERS, nothing has for writing */
	A_ROOMY = 128, /* the task is sure to have room for one more descriptor */
};
#define UMASK_SHIFT 8 /* the task's umask and its domain come with ASK_HELD's answer */
#define DOMAIN_SHIFT 17
#define MAX_DOMAINS 4096
#define LISTING_BYTES 16384 /* of getdents64's records, in one ASK_FOLDER */
