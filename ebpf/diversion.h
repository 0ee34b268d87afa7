/* What the egress proxy needs of the kernel. agentwatch/kernel/egress/diversion.py mirrors it. */
#pragma once
#include "base.h"

#define MAX_DIVERTED (1 << 16)
#define MAX_TURNS 16
#define PROGRESS_SLOTS (1 << 12)
#define TAG_BITS 20
#define TURN_BITS 20
#define SETTLED_BITS 24
#define SEVERAL_WRITERS 0xfffffffe /* as a turn's call */

/* By a run's slot. `run` is 0 for a run that has no proxy. */
struct proxy {
	u32 run;
	u32 targets, target_count; /* arena: FORBID(CONNECT_BIT) for an origin, FORBID(LISTEN_BIT) for a company's proxy */
	u32 port4, port6; /* on loopback; 0 refuses the connection */
	u32 front; /* the port that the run's proxy variables name, if it has any */
};

/* From `start` to the next turn's, the bytes of a connection are this process's, in this call. */
struct turn_taken { u64 start, program; u32 call, pid, tid, ppid; };

/* By cookie, one word each for the proxy to read: a tag, then the low bits of `turn_count` and `settled`. */
struct progress { u64 words[PROGRESS_SLOTS]; };

/* A connection that leads to the proxy. */
struct diverted {
	u32 run;
	u32 busy;
	u32 address[4]; /* the real destination */
	u32 port; /* 0: the client knows that it speaks to a proxy, and will name the destination */
	u32 syn; /* its sequence number */
	u64 written; /* by the syscalls that have returned */
	u64 settled; /* `written`, when it last was all that the socket had been given */
	u64 turn_count;
	u64 standing; /* a hash of the last writer's grants */
	struct turn_taken turns[MAX_TURNS]; /* a ring */
};
