/* Counts the payload that a run's sockets send and receive. It drops only what proxy.bpf.c has muted.
 * The packets are counted, not the syscalls, so it does not matter how the data got into a socket
 * or what became of its process. The daemon reads `flows`; see agentwatch/kernel/traffic.py. */
#include "event.h"
#include "flow.h"

HELPER(26, long, bpf_skb_load_bytes, void *packet, u32 offset, void *to, u32 size);
HELPER(95, void *, bpf_sk_fullsock, void *sk);
HELPER(96, void *, bpf_tcp_sock, void *sk);
HELPER(107, void *, bpf_sk_storage_get, void *map, void *sk, void *value, u64 flags);

#define MAX_FLOWS (1 << 16)
#define MAX_EXTENSIONS 4 /* IPv6 headers before the transport's */
#define FARTHEST (1u << 30) /* no TCP window is wider */

enum { MAP_SK_STORAGE = 24, F_CLONE = 1 << 9, STORAGE_CREATE = 1, PACKET_DROPPED = 0, PACKET_PASSES = 1 };
enum { PROTOCOL_TCP = 6, PROTOCOL_UDP = 17, IPV6_HOP = 0, IPV6_ROUTE = 43, IPV6_OPTIONS = 60 };
enum { TCP_FIN = 1, TCP_SYN = 2, TCP_RST = 4, TCP_LISTENING = 10, UDP_HEADER = 8 };
enum direction { INWARDS, OUTWARDS };
/* To the run's proxy unawares; to it as to a proxy, which then counts; UDP that would go around it. */
enum route { DIRECT, DIVERTED, FRONT, MUTED };

/* The parts that we read of the UAPI's __sk_buff, bpf_sock and bpf_tcp_sock. */
struct packet_view { u32 length, unused[41]; void *sk; };
struct state_view { u32 unused[18], state; };
struct tcp_view { u32 unused[4], next_in, more[15]; u64 bytes_in; };

/* It lives as long as its socket, which may still be sending after its process has gone. */
struct meter {
	u32 run_slot, run, call_slot, call, pid; /* of whoever last sent */
	u32 next[2]; /* TCP, by direction: the first sequence number that is not counted yet */
	u32 peer; /* UDP: a hash of the last one */
	u8 knows_next[2];
	u8 is_placed, is_outbound, is_counted, is_reused, is_lost;
	u8 route;
	u16 real_port;
	u32 real_address[4];
	u64 program;
};

struct segment { struct flow_key key; u32 sequence, size; u16 own_port; u8 flags; };

MAP(flows, MAP_HASH, struct flow_key, struct flow, MAX_FLOWS, F_NO_PREALLOC);

/* An accepted socket starts with a copy of its listener's. */
struct {
	int (*type)[MAP_SK_STORAGE];
	int (*map_flags)[F_NO_PREALLOC | F_CLONE];
	int *key;
	struct meter *value;
} meters SEC(".maps");

/* Whether the current task is in a syscall on this socket. Packets also leave from interrupts. */
INLINE bool is_sending(u64 cookie)
{
	u64 regs = bpf_task_pt_regs(bpf_get_current_task_btf());
	u64 files = PEEK(task_struct, bpf_get_current_task(), files);
	u64 table = PEEK(files_struct, files, fdt), file = 0, socket = 0;
#if defined(AW_ARCH_x86_64)
	s32 syscall = PEEK(pt_regs, regs, orig_ax);
	u32 fd = PEEK(pt_regs, regs, di);
#else
	s32 syscall = PEEK(pt_regs, regs, syscallno);
	u32 fd = PEEK(pt_regs, regs, orig_x0);
#endif

	if (syscall < 0 || fd >= PEEK(fdtable, table, max_fds))
		return false;
	bpf_probe_read_kernel(&file, sizeof(file), PEEK(fdtable, table, fd) + fd * 8ull);
	bpf_probe_read_kernel(&socket, sizeof(socket), file + OFFSET(file, private_data));
	return PEEK(sock, PEEK(socket, socket, sk), __sk_common.skc_cookie.counter) == cookie;
}

INLINE void set_owner(struct meter *meter, struct task *actor)
{
	meter->run_slot = actor->run_slot;
	meter->run = actor->run;
	meter->call_slot = actor->call_slot;
	meter->call = actor->call;
	meter->pid = actor->pid;
	meter->program = actor->program;
}

/* A pooled connection goes to each call that sends on it. */
INLINE void follow_sender(struct meter *meter, u64 cookie)
{
	struct task *task = task_of(bpf_get_current_task());

	if (!task || (meter->run && meter->run != task->run))
		return;

	struct task actor = *task;
	struct call *owner = call_of(meter->call_slot, meter->call);

	act_as_served_call(&actor);
	if (actor.call == meter->call && actor.pid == meter->pid && actor.program == meter->program)
		return;
	/* An event loop flushes an open call's data from outside that call. */
	if ((!actor.call && owner && owner->profile && actor.pid == meter->pid) || !is_sending(cookie))
		return;
	meter->is_reused |= meter->is_counted && actor.call != meter->call;
	set_owner(meter, &actor);
}

/* False for anything but TCP and UDP. A packet starts at its IP header here, and is whole. */
INLINE bool parse(struct packet_view *packet, enum direction direction, struct segment *found)
{
	struct flow_key *key = &found->key;
	u8 head[14];
	u32 at;

	if (bpf_skb_load_bytes(packet, 0, head, 10))
		return false;
	if (head[0] >> 4 == 4) {
		at = (head[0] & 15) * 4;
		key->protocol = head[9];
		key->address[2] = MAPPED;
		bpf_skb_load_bytes(packet, direction == OUTWARDS ? 16 : 12, &key->address[3], 4);
	} else {
		at = 40;
		key->protocol = head[6];
		bpf_skb_load_bytes(packet, direction == OUTWARDS ? 24 : 8, key->address, 16);
		for (int i = 0; i < MAX_EXTENSIONS; i++) {
			u8 kind = key->protocol;

			if (kind != IPV6_HOP && kind != IPV6_ROUTE && kind != IPV6_OPTIONS)
				break;
			if (bpf_skb_load_bytes(packet, at, head, 2))
				return false;
			key->protocol = head[0];
			at += (head[1] + 1) * 8;
		}
	}
	if (key->protocol == PROTOCOL_TCP && !bpf_skb_load_bytes(packet, at, head, 14)) {
		found->sequence = head[4] << 24 | head[5] << 16 | head[6] << 8 | head[7];
		found->flags = head[13];
		at += (head[12] >> 4) * 4;
	} else if (key->protocol == PROTOCOL_UDP && !bpf_skb_load_bytes(packet, at, head, UDP_HEADER)) {
		at += UDP_HEADER;
	} else {
		return false;
	}

	u16 source = head[0] << 8 | head[1], destination = head[2] << 8 | head[3];
	u32 length = packet->length;

	key->port = direction == OUTWARDS ? destination : source;
	found->own_port = direction == OUTWARDS ? source : destination;
	found->size = length > at ? length - at : 0;
	return true;
}

/* How many of a segment's bytes are new. One that is sent again counts once. */
INLINE u32 advance(struct meter *meter, enum direction direction, struct segment *segment)
{
	u32 start = segment->sequence + !!(segment->flags & TCP_SYN), end = start + segment->size;

	if (!meter->knows_next[direction]) {
		meter->next[direction] = start;
		meter->knows_next[direction] = true;
	}
	if (!segment->size && !(segment->flags & TCP_FIN))
		return 0;
	for (int tries = 0; tries < 3; tries++) { /* two CPUs may each be receiving one */
		u32 next = *(volatile u32 *)&meter->next[direction];

		if (end - next >= FARTHEST)
			break;
		if (__sync_val_compare_and_swap(&meter->next[direction], next, end) == next)
			return end - next;
	}
	return 0;
}

INLINE bool is_resolver(struct meter *meter, struct flow_key *key)
{
	struct run *run = entry(&runs, meter->run_slot);
	bool is_local = !(key->address[0] | key->address[1]) &&
			key->address[3] == (key->address[2] == MAPPED ? LOOPBACK4 : LOOPBACK6);

	return run && run->no == meter->run && is_local && key->port == run->dns_port;
}

INLINE void tally(struct meter *meter, enum direction direction, struct segment *segment, u64 cookie)
{
	struct flow_key *key = &segment->key;
	u64 now = bpf_ktime_get_boot_ns();

	key->run = meter->run;
	key->call = meter->call;
	key->pid = meter->pid;
	key->inbound = !meter->is_outbound;
	if (key->inbound)
		key->port = segment->own_port;

	struct flow *flow = bpf_map_lookup_elem(&flows, key);

	if (!flow) {
		struct flow fresh = { .first = now, .last = now };

		bpf_map_update_elem(&flows, key, &fresh, BPF_NOEXIST);
		flow = bpf_map_lookup_elem(&flows, key);
	}
	if (!flow) {
		if (!meter->is_lost)
			count_loss(meter->run_slot);
		meter->is_lost = true;
		return;
	}
	if (key->protocol == PROTOCOL_UDP) { /* one socket may have many peers */
		u32 peer = key->address[0] ^ key->address[1] ^ key->address[2] ^ key->address[3] ^ key->port;

		meter->is_counted &= peer == meter->peer || flow->socket == cookie;
		meter->peer = peer;
	}
	if (!meter->is_counted)
		__sync_fetch_and_add(&flow->connections, 1);
	else if (meter->is_reused)
		__sync_fetch_and_add(&flow->reused, 1);
	meter->is_counted = true;
	meter->is_reused = false;
	flow->socket = cookie;
	flow->program = meter->program;
	flow->last = now;
	if (direction == OUTWARDS && segment->size)
		flow->last_sent = now;
	__sync_fetch_and_add(direction == OUTWARDS ? &flow->sent : &flow->received, segment->size);
}

/* The proxy sees the SYN too, and so can name the socket. */
INLINE void note_arrival(struct segment *segment, u64 cookie)
{
	struct diverted *connection = bpf_map_lookup_elem(&diverted, &cookie);
	struct pair key = { segment->sequence, segment->own_port };

	if (connection) {
		connection->syn = segment->sequence;
		bpf_map_update_elem(&arrivals, &key, &cookie, 0);
	}
}

INLINE bool is_muted(struct packet_view *packet)
{
	void *any = packet->sk;
	void *sk = any ? bpf_sk_fullsock(any) : NULL;
	struct meter *meter = sk ? bpf_sk_storage_get(&meters, sk, NULL, 0) : NULL;

	return meter && meter->route == MUTED;
}

INLINE void count_packet(struct packet_view *packet, enum direction direction)
{
	void *any = packet->sk;
	struct state_view *sk = any ? bpf_sk_fullsock(any) : NULL;
	struct segment segment = {};

	if (!sk || sk->state == TCP_LISTENING || !parse(packet, direction, &segment) || segment.flags & TCP_RST)
		return;

	struct meter *meter = bpf_sk_storage_get(&meters, sk, NULL, STORAGE_CREATE);
	bool is_tcp = segment.key.protocol == PROTOCOL_TCP, opens = segment.flags & TCP_SYN;
	u64 cookie = bpf_get_socket_cookie(packet);

	if (!meter)
		return;

	struct run *owner = entry(&runs, meter->run_slot);

	if (meter->run && owner && owner->no != meter->run) /* the socket has outlived an attached run */
		meter->run = meter->call = meter->pid = meter->is_counted = 0;
	if (opens && direction == OUTWARDS && meter->knows_next[INWARDS]) /* the socket is used anew */
		meter->is_counted = meter->knows_next[INWARDS] = meter->knows_next[OUTWARDS] = false;
	if (opens && direction == OUTWARDS && meter->next[OUTWARDS] - segment.sequence > 0xffff)
		meter->knows_next[OUTWARDS] = false; /* another try, after one that failed */
	if (!meter->is_placed || (opens && direction == OUTWARDS)) {
		struct tcp_view *tcp = bpf_tcp_sock(sk);

		meter->is_placed = true;
		meter->is_outbound = direction == OUTWARDS && (opens || !is_tcp);
		if (tcp && !meter->is_outbound) { /* its first bytes may have come to the listener */
			meter->next[INWARDS] = tcp->next_in - (u32)tcp->bytes_in;
			meter->knows_next[INWARDS] = true;
		}
	}
	if (meter->route != DIRECT && meter->is_outbound && is_tcp) {
		if (opens && direction == OUTWARDS)
			note_arrival(&segment, cookie);
		if (meter->route == FRONT)
			return;
		__builtin_memcpy(segment.key.address, meter->real_address, 16);
		segment.key.port = meter->real_port;
	}
	if (direction == OUTWARDS && (segment.size || opens || !is_tcp))
		follow_sender(meter, cookie);
	if (is_tcp)
		segment.size = advance(meter, direction, &segment);
	/* A connection counts once its peer has answered. */
	if (is_tcp && !segment.size && (meter->is_counted || direction == OUTWARDS))
		return;
	if (meter->run && !(meter->is_outbound && is_resolver(meter, &segment.key)))
		tally(meter, direction, &segment, cookie);
}

SEC("cgroup_skb/ingress")
int count_in(struct packet_view *packet)
{
	count_packet(packet, INWARDS);
	return PACKET_PASSES;
}

SEC("cgroup_skb/egress")
int count_out(struct packet_view *packet)
{
	if (is_muted(packet))
		return PACKET_DROPPED;
	count_packet(packet, OUTWARDS);
	return PACKET_PASSES;
}

SEC("cgroup/sock_create")
int count_socket(void *sk)
{
	struct task *task = task_of(bpf_get_current_task());
	struct meter *meter = task ? bpf_sk_storage_get(&meters, sk, NULL, STORAGE_CREATE) : NULL;

	if (task && meter) {
		struct task actor = *task;

		act_as_served_call(&actor);
		set_owner(meter, &actor);
	}
	return SOCKET_ALLOW;
}
