/* IPv4 and IPv6. These hooks are attached to a run's own cgroup, and they can refuse. */
#include "event.h"
#include "judge.h"

#define DNS_PORT 53
#define SERVER_ASKED (1u << 31)
#define MAPPED 0xffff0000 /* the third word of an IPv4-mapped address */
#define LOOPBACK4 0x0100007f
#define LOOPBACK6 0x01000000
#define OWN_NETWORK (-1ull)

/* The start of the UAPI's bpf_sock and bpf_sock_addr. */
struct sock_view { u32 device, family, type, protocol, mark, priority, source4, source6[4], source_port; };
struct address_view {
	u32 user_family, ip4, ip6[4], port, family, type, protocol, source4, source6[4];
	struct sock_view *sk;
};

enum { SOCKET_REFUSE, SOCKET_ALLOW };
enum step { CONNECTING, SENDING, BINDING };

/* As the kernel takes it, for a destination. */
INLINE void unspecified_as_loopback(u32 *address)
{
	if (address[0] | address[1] | address[3])
		return;
	if (address[2] == MAPPED)
		address[3] = LOOPBACK4;
	else if (!address[2])
		address[3] = LOOPBACK6;
}

/* Is it the address in the run's proxy variables? The proxy judges where the client wants to go. */
INLINE bool is_front(struct work *w)
{
	struct proxy *proxy = proxy_of(w->actor.run_slot, w->actor.run);
	u32 *address = w->ask.address;

	return proxy && proxy->front && w->ask.port == proxy->front && !(address[0] | address[1]) &&
	       address[2] == MAPPED && address[3] == LOOPBACK4;
}

/* Judges `w->ask.address` and `port`, as of the time `when`. */
GLOBAL int judge_address(struct work *w, u32 op, u64 when)
{
	struct settings *all = entry(&settings, 0);

	if (!w || !all)
		return 0;

	u32 *address = w->ask.address;

	start_event(w, op);
	__builtin_memcpy(w->text, address, 16);
	w->event.path_size = w->used = 16;
	w->event.flags = E_ADDRESS;
	w->event.number = w->ask.port;
	if (op == OP_CONNECT)
		unspecified_as_loopback(address);

	struct host_key key = host_key(w, 0, 0);
	u32 any_port = w->ask.any_port;

	w->ask.subject = AN_ADDRESS;
	w->ask.when = when;
	w->ask.is_self = bpf_map_lookup_elem(&own, &key) != NULL;
	w->ask.any_port = 0;
	w->ask.is_public = !target_bits(w, all->not_public, all->not_public_count) && !w->ask.is_self;
	w->ask.any_port = any_port;
	judge(w, op == OP_CONNECT ? CONNECT_BIT : LISTEN_BIT);
	return 0;
}

INLINE void note_asker(struct work *w, u32 type, u32 source_port)
{
	struct pair key = { w->actor.run, type << 16 | source_port };
	struct asker asker = { w->actor.program, w->actor.call, w->actor.pid, w->actor.tid, w->actor.ppid };

	bpf_map_update_elem(&askers, &key, &asker, 0);
}

/* A second entry holds the server that a socket is connected to, for the resolver to ask. */
INLINE void note_server(struct work *w, u32 type, u32 source_port, const u32 *address)
{
	struct pair key = { w->actor.run, SERVER_ASKED | type << 16 | source_port };
	struct asker server = { 0, address[0], address[1], address[2], address[3] };

	bpf_map_update_elem(&askers, &key, &server, 0);
}

/* A socket that is not connected may ask several servers at once. */
INLINE void forget_server(struct work *w, u32 source_port)
{
	struct pair key = { w->actor.run, SERVER_ASKED | SOCK_DGRAM << 16 | source_port };

	bpf_map_delete_elem(&askers, &key);
}

INLINE bool note_connection(struct work *w, u64 cookie)
{
	struct run *run = entry(&runs, w->actor.run_slot);
	struct connection connection = { bpf_ktime_get_boot_ns(), w->actor.call, w->ask.port };

	__builtin_memcpy(connection.address, w->ask.address, 16);
	connection.run = w->actor.run;
	if (run)
		run->connected = 1;
	return !bpf_map_update_elem(&connections, &cookie, &connection, 0);
}

/* An allowed connect is recorded when the syscall returns, with its result. */
INLINE void put_off(struct work *w)
{
	struct task *task = task_of(w->current);

	if (!task)
		return;
	__builtin_memcpy(task->connecting.address, w->text, 16);
	task->connecting.port = w->ask.port;
	task->connecting.generation = w->event.generation;
	task->connecting.judge = w->event.judge;
	task->connecting.flags = w->event.flags;
	task->flags |= T_CONNECTING;
}

GLOBAL int record_connect(struct work *w)
{
	if (!w)
		return 0;
	start_event(w, OP_CONNECT);
	__builtin_memcpy(w->text, w->actor.connecting.address, 16);
	w->event.path_size = w->used = 16;
	w->event.number = w->actor.connecting.port;
	w->event.generation = w->actor.connecting.generation;
	w->event.judge = w->actor.connecting.judge;
	w->event.flags = w->actor.connecting.flags;
	w->event.error = w->result < 0 && w->result != -EINPROGRESS ? -w->result : 0;
	return conclude(w, HAPPENED);
}

/* Chromium connects a UDP socket to [2001:4860:4860::8888]:443 only to see whether IPv6 has a route.
 * A grant would open a public name server. So it stays refused, but is no breach unless forbidden. */
INLINE bool is_route_probe(struct work *w, u32 step, u32 type)
{
	u32 *address = w->ask.address;

	return step == CONNECTING && type == SOCK_DGRAM && w->ask.port == 443 && address[0] == 0x60480120 &&
	       address[1] == 0x6048 && !address[2] && address[3] == 0x88880000;
}

GLOBAL int decide_address(struct work *w, u32 step, u32 type, u64 cookie)
{
	if (!w)
		return SOCKET_REFUSE;
	/* Port 0 is a UDP client's bind, or a send with control data to the peer of a connect. */
	if (step != CONNECTING && type == SOCK_DGRAM && !w->ask.port)
		return SOCKET_ALLOW;
	if (step == CONNECTING && type == SOCK_STREAM && is_front(w))
		return SOCKET_ALLOW;
	/* getaddrinfo connects to port 0 to sort its answers: any granted port of the host will do. */
	w->ask.any_port = step == CONNECTING && type == SOCK_DGRAM && !w->ask.port;
	judge_address(w, step == BINDING ? OP_LISTEN : OP_CONNECT, bpf_ktime_get_boot_ns());
	if (must_refuse(w)) {
		w->event.error = EPERM;
		conclude(w, w->verdict == UNGRANTED && is_route_probe(w, step, type) ? FAILED_ITSELF : REFUSED);
		return SOCKET_REFUSE;
	}
	if (step == CONNECTING && !note_connection(w, cookie))
		return SOCKET_REFUSE;
	if (w->verdict != ALLOWED)
		conclude(w, HAPPENED);
	else if (step == CONNECTING && !(w->actor.flags & T_CONNECTING))
		put_off(w);
	else if (step != BINDING || type == SOCK_DGRAM) /* TCP is recorded at listen() */
		conclude(w, HAPPENED);
	return SOCKET_ALLOW;
}

INLINE void read_address(struct work *w, struct address_view *ctx, bool six)
{
#pragma unroll
	for (int i = 0; i < 4; i++)
		w->ask.address[i] = six ? ((volatile u32 *)ctx->ip6)[i] : i == 3 ? ctx->ip4 : i == 2 ? MAPPED : 0;
	w->ask.port = __builtin_bswap16(ctx->port);
}

INLINE void set_address(struct address_view *ctx, bool six, const u32 *address, u32 port)
{
	if (six) {
#pragma unroll
		for (int i = 0; i < 4; i++)
			((volatile u32 *)ctx->ip6)[i] = address[i];
	} else {
		ctx->ip4 = address[3];
	}
	ctx->port = __builtin_bswap16(port);
}

INLINE bool is_resolver_up(struct work *w, struct address_view *ctx, struct run *run)
{
	struct { u32 source, destination; u16 source_port, port; } *tuple = (void *)w->text;

	tuple->source = tuple->destination = LOOPBACK4;
	tuple->source_port = tuple->port = __builtin_bswap16(run->dns_port);

	void *sk = bpf_sk_lookup_udp(ctx, tuple, sizeof(*tuple), OWN_NETWORK, 0);

	if (!sk)
		return false;
	bpf_sk_release(sk);
	return true;
}

/* Where an attached run has none, a name server is an address like any other. */
INLINE bool has_resolver(struct work *w, struct address_view *ctx)
{
	struct attachment *attachment = attachment_of(w->actor.run_slot);

	if (!attachment)
		return true;
	if (attachment->network != bpf_get_netns_cookie(ctx))
		return false;

	struct policy *policy = policy_of(w);
	struct run *run = policy && policy->direct_dns ? entry(&runs, w->actor.run_slot) : NULL;

	return !run || is_resolver_up(w, ctx, run);
}

/* All DNS goes to the daemon's resolver, whichever server the client asked for. */
INLINE int redirect_dns(struct work *w, struct address_view *ctx, bool six, enum step step)
{
	struct run *run = entry(&runs, w->actor.run_slot);
	bool mapped = !(w->ask.address[0] | w->ask.address[1]) && w->ask.address[2] == MAPPED;
	u32 resolver[4] = { 0, 0, mapped ? MAPPED : 0, mapped ? LOOPBACK4 : LOOPBACK6 };

	if (!run || !run->dns_port || !note_connection(w, bpf_get_socket_cookie(ctx)))
		return SOCKET_REFUSE;
	if (step == SENDING) {
		struct sock_view *sk = ctx->sk;

		if (sk) {
			u32 source_port = sk->source_port;

			note_asker(w, SOCK_DGRAM, source_port);
			forget_server(w, source_port);
		}
	}
	set_address(ctx, six, resolver, run->dns_port);
	return SOCKET_ALLOW;
}

INLINE int on_address(struct address_view *ctx, bool six, enum step step)
{
	enum standing standing = OUTSIDER;
	struct task *task = current_task(&standing, 0);
	struct work *w = task && !is_doomed(task) ? claim(task) : NULL;

	if (!w)
		return task || standing != OUTSIDER ? SOCKET_REFUSE : SOCKET_ALLOW;
	read_address(w, ctx, six);

	int answer = step != BINDING && w->ask.port == DNS_PORT && has_resolver(w, ctx) ?
			     redirect_dns(w, ctx, six, step) :
			     decide_address(w, step, ctx->type, bpf_get_socket_cookie(ctx));

	release(w);
	return MASKED(answer, 1);
}

/* Clients check that an answer comes from the server that they asked. */
INLINE int restore_dns(struct address_view *ctx, bool six)
{
	u64 cookie = bpf_get_socket_cookie(ctx);
	struct connection *connection = bpf_map_lookup_elem(&connections, &cookie);
	struct task *task = connection ? task_of(bpf_get_current_task()) : NULL;
	struct run *run = task ? entry(&runs, task->run_slot) : NULL;

	if (run && connection->port == DNS_PORT && __builtin_bswap16(ctx->port) == run->dns_port)
		set_address(ctx, six, connection->address, DNS_PORT);
	return SOCKET_ALLOW;
}

#define SOCKET_HOOKS(name, body, ...)                                                          \
	SEC("cgroup/" #name "4") int name##4(struct address_view *ctx) { return body(ctx, false, ##__VA_ARGS__); } \
	SEC("cgroup/" #name "6") int name##6(struct address_view *ctx) { return body(ctx, true, ##__VA_ARGS__); }

SOCKET_HOOKS(connect, on_address, CONNECTING)
SOCKET_HOOKS(sendmsg, on_address, SENDING)
SOCKET_HOOKS(bind, on_address, BINDING)
SOCKET_HOOKS(recvmsg, restore_dns)
SOCKET_HOOKS(getpeername, restore_dns)

SEC("cgroup/sock_release")
int sock_release(void *ctx)
{
	u64 cookie = bpf_get_socket_cookie(ctx);

	bpf_map_delete_elem(&connections, &cookie);
	return SOCKET_ALLOW;
}
