/* The counts of bytes, which agentwatch/kernel/traffic.py reads. */
#pragma once
#include "base.h"

/* A flow is what one process, in one call, exchanges with one destination. */
struct flow_key {
	u32 run, call, pid;
	u16 port; /* the peer's; of an inbound flow, the run's own */
	u8 protocol, inbound;
	u32 address[4];
};

struct flow {
	u64 first, last, last_sent, program, sent, received;
	u32 connections; /* that it opened or accepted */
	u32 reused; /* that it took over from another call */
	u64 socket; /* the cookie of the last one */
};
