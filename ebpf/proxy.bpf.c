/* Leads a run's connections to its egress proxy, and notes who writes to them.
 * These programs are attached only to the cgroups of runs that have a proxy, after those that judge. */
#include "diversion.h"
#include "event.h"

INLINE struct meter *meter_of(struct address_view *ctx, u64 flags)
{
	void *sk = ctx->sk;

	return sk ? bpf_sk_storage_get(&meters, sk, NULL, flags) : NULL;
}

INLINE bool note_diverted(struct work *w, u64 cookie, enum route route)
{
	struct diverted *fresh = (struct diverted *)w->text; /* too large for the stack */

	__builtin_memset(fresh, 0, sizeof(*fresh));
	fresh->run = w->actor.run;
	__builtin_memcpy(fresh->address, w->ask.address, 16);
	fresh->port = route == DIVERTED ? w->ask.port : 0;
	return !bpf_map_update_elem(&diverted, &cookie, fresh, 0);
}

/* An address that has stopped counting for a name is still led to the proxy, as a forbid's is. */
INLINE enum route route_of(struct work *w, struct proxy *proxy)
{
	if (is_front(w))
		return FRONT;
	w->ask.any_port = w->ask.when = 0;

	u32 bits = target_bits(w, proxy->targets, proxy->target_count);

	return bits & FORBID(LISTEN_BIT) ? FRONT : bits & FORBID(CONNECT_BIT) ? DIVERTED : DIRECT;
}

INLINE int divert(struct work *w, struct address_view *ctx, bool six, enum step step)
{
	struct proxy *proxy = proxy_of(w->actor.run_slot, w->actor.run);

	if (!proxy)
		return SOCKET_REFUSE;
	unspecified_as_loopback(w->ask.address);

	enum route route = route_of(w, proxy);

	if (step == SENDING)
		return route == DIVERTED ? SOCKET_REFUSE : SOCKET_ALLOW;

	struct meter *meter = meter_of(ctx, STORAGE_CREATE);
	u64 cookie = bpf_get_socket_cookie(ctx);

	if (!meter)
		return SOCKET_REFUSE;
	/* No QUIC. The connect itself succeeds, as getaddrinfo sorts its answers by that. */
	if (ctx->type != SOCK_STREAM) {
		if (route == DIVERTED)
			meter->route = MUTED;
		return SOCKET_ALLOW;
	}
	if (meter->route != DIRECT) /* the socket is used anew */
		bpf_map_delete_elem(&diverted, &cookie);
	meter->route = route;
	if (route == DIRECT)
		return SOCKET_ALLOW;

	bool mapped = !(w->ask.address[0] | w->ask.address[1]) && w->ask.address[2] == MAPPED;
	u32 loopback[4] = { 0, 0, mapped ? MAPPED : 0, mapped ? LOOPBACK4 : LOOPBACK6 };
	u32 port = mapped ? proxy->port4 : proxy->port6;

	if (!port || !note_diverted(w, cookie, route))
		return SOCKET_REFUSE;
	__builtin_memcpy(meter->real_address, w->ask.address, 16);
	meter->real_port = w->ask.port;
	set_address(ctx, six, loopback, port);
	return SOCKET_ALLOW;
}

INLINE int on_destination(struct address_view *ctx, bool six, enum step step)
{
	struct task *task = task_of(bpf_get_current_task());
	struct work *w = task ? claim(task) : NULL;

	if (!w)
		return SOCKET_REFUSE;
	read_address(w, ctx, six);

	int answer = divert(w, ctx, six, step);

	release(w);
	return MASKED(answer, 1);
}

INLINE int restore_peer(struct address_view *ctx, bool six)
{
	struct meter *meter = meter_of(ctx, 0);

	if (meter && meter->is_outbound && (meter->route == DIVERTED || meter->route == FRONT))
		set_address(ctx, six, meter->real_address, meter->real_port);
	return SOCKET_ALLOW;
}

#define PROXY_HOOKS(name, body, ...)                                                                   \
	SEC("cgroup/" #name "4") int proxy_##name##4(struct address_view *ctx) { return body(ctx, false, ##__VA_ARGS__); } \
	SEC("cgroup/" #name "6") int proxy_##name##6(struct address_view *ctx) { return body(ctx, true, ##__VA_ARGS__); }

PROXY_HOOKS(connect, on_destination, CONNECTING)
PROXY_HOOKS(sendmsg, on_destination, SENDING)
PROXY_HOOKS(getpeername, restore_peer)

/* The proxy may have yet to read what was written. The daemon removes such an entry. */
SEC("cgroup/sock_release")
int proxy_release(void *ctx)
{
	u64 cookie = bpf_get_socket_cookie(ctx);
	struct diverted *connection = bpf_map_lookup_elem(&diverted, &cookie);

	if (connection && !connection->written)
		bpf_map_delete_elem(&diverted, &cookie);
	return SOCKET_ALLOW;
}

/* It changes with a reload, and when a call that the task answers to ends. */
INLINE u64 standing_of(struct task *actor)
{
	struct run *run = entry(&runs, actor->run_slot);
	struct call *call = call_of(actor->call_slot, actor->call);
	u64 hash = run ? run->policy : 0;

	for (int i = 0; i < MAX_DEPTH && call; i++) {
		hash = (hash ^ call->profile) * 0x100000001b3 + 1;
		call = call_of(call->limit_slot, call->limit_no);
	}
	return hash;
}

/* While a turn lasts, the proxy sees from this that more bytes are the same writer's. */
INLINE void note_progress(struct diverted *connection, u64 cookie)
{
	struct progress *all = entry(&progress, 0);
	u64 word = cookie / PROGRESS_SLOTS ^ connection->syn;

	word = word << TURN_BITS | (connection->turn_count & ((1 << TURN_BITS) - 1));
	word = word << SETTLED_BITS | (connection->settled & ((1 << SETTLED_BITS) - 1));
	if (all)
		*(volatile u64 *)&all->words[MASKED(cookie, PROGRESS_SLOTS - 1)] = word;
}

INLINE void take_turn(struct diverted *connection, struct task *actor, u64 standing)
{
	struct turn_taken *last = &connection->turns[MASKED(connection->turn_count - 1, MAX_TURNS - 1)];
	struct turn_taken *next = &connection->turns[MASKED(connection->turn_count, MAX_TURNS - 1)];
	bool is_settled = connection->written == connection->settled;

	if (connection->turn_count && last->call == actor->call && last->pid == actor->pid &&
	    connection->standing == standing)
		return;
	connection->standing = standing;
	if (!is_settled && last->call == SEVERAL_WRITERS)
		return;
	next->start = connection->settled;
	next->program = actor->program;
	next->call = is_settled ? actor->call : SEVERAL_WRITERS;
	next->pid = actor->pid;
	next->tid = actor->tid;
	next->ppid = actor->ppid;
	connection->turn_count++;
}

/* A syscall has put `w->result` bytes into `w->sock`. Syscalls need not return in the order of their
 * bytes. But whenever the sum of their results is all that the socket was given, the bytes since
 * the last such moment are those of the syscalls that have returned since. A write that is not
 * noted here keeps that moment from ever coming, and the proxy then refuses the connection's requests. */
GLOBAL int note_sender(struct work *w)
{
	if (!w || !proxy_of(w->actor.run_slot, w->actor.run))
		return 0;

	u64 cookie = PEEK(sock, w->sock, __sk_common.skc_cookie.counter);
	struct diverted *connection = bpf_map_lookup_elem(&diverted, &cookie);

	if (!connection || connection->run != w->actor.run)
		return 0;

	u64 standing = standing_of(&w->actor);

	for (int tries = 0; __sync_val_compare_and_swap(&connection->busy, 0, 1); tries++) {
		if (tries == 32)
			return 0;
	}
	take_turn(connection, &w->actor, standing);
	connection->written += w->result;
	if ((u32)PEEK(tcp_sock, w->sock, write_seq) - connection->syn - 1 == (u32)connection->written)
		connection->settled = connection->written;
	note_progress(connection, cookie);
	__sync_lock_test_and_set(&connection->busy, 0);
	return 0;
}
