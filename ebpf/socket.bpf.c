/* What the cgroup hooks do not see: Unix sockets, listen(), and a connection's later users. */
#include "path.h"
#include "syscalls.h"
#include "temporary.h"

#define SUN_PATH_BYTES 108

INLINE u64 sock_of(u64 file)
{
	u64 inode = READ(file, file, f_inode);

	if ((READ(inode, inode, i_mode) & S_IFMT) != S_IFSOCK)
		return 0;

	u64 socket = 0;

	bpf_probe_read_kernel(&socket, sizeof(socket), file + OFFSET(file, private_data));
	return READ(socket, socket, sk);
}

INLINE struct connection *connection_of(u64 sock)
{
	u64 cookie = READ(sock, sock, __sk_common.skc_cookie.counter);

	return bpf_map_lookup_elem(&connections, &cookie);
}

/* Did the daemon make the listener that `sock` has its peer credentials from? */
INLINE bool is_daemons(struct work *w, u64 sock)
{
	struct settings *all = entry(&settings, 0);
	struct run *run = entry(&runs, w->actor.run_slot);

	w->pointer = READ(sock, sock, sk_peer_pid);
	return all && run && all->daemon_pid &&
	       number_at(*(volatile u64 *)&w->pointer, run->pid_level) == all->daemon_pid;
}

INLINE void abstract_name(struct work *w, u32 size)
{
	w->text[0] = '@';
	w->used = w->ask.size = size;
	w->ask.at = 0;
	w->ask.subject = A_PATH;
}

/* Judges the name that the Unix socket `w->sock` is bound to. False if it has none. */
GLOBAL int judge_unix(struct work *w, u32 op)
{
	if (!w)
		return false;

	u64 sock = w->sock;

	start_event(w, op);
	w->pointer = READ(unix_sock, sock, addr);

	u64 address = *(volatile u64 *)&w->pointer;

	if (!address)
		return false;
	w->walk.dentry = READ(unix_sock, sock, path.dentry);
	w->walk.mount = READ(unix_sock, sock, path.mnt);
	if (w->walk.dentry) {
		resolve(w);
		if (op == OP_LISTEN)
			as_new_name(w);
	} else {
		u32 size = MASKED(READ(unix_address, address, len) - sizeof(u16), 127);

		bpf_probe_read_kernel(w->text, size, address + OFFSET(unix_address, name) + sizeof(u16));
		abstract_name(w, size);
	}
	w->event.path_size = w->used;
	judge_file(w, op == OP_CONNECT ? CONNECT_BIT : LISTEN_BIT);
	if (op == OP_LISTEN && w->event.flags & E_TEMPORARY) {
		w->pointer = READ(unix_sock, sock, path.dentry);
		w->inode = READ(dentry, *(volatile u64 *)&w->pointer, d_inode);
		note_made(w);
	}
	return true;
}

/* Judges the sockaddr_un that the caller passed. False if there is none. */
GLOBAL int judge_typed_unix(struct work *w, u32 op, u64 address, u32 size)
{
	if (!w || !address || size <= sizeof(u16))
		return false;
	start_event(w, op);
	size = size - sizeof(u16) < SUN_PATH_BYTES ? size - sizeof(u16) : SUN_PATH_BYTES;
	size = MASKED(size, 127);
	bpf_probe_read_user(w->text, size, address + sizeof(u16));
	if (w->text[0]) {
		w->text[size] = 0;
		w->event.flags = op == OP_CONNECT ? E_FOLLOWS : 0;

		long typed = bpf_probe_read_kernel_str(&w->text[NORMAL_AT], 128, (u64)w->text);

		join_typed(w, AT_FDCWD, typed > 0 ? typed - 1 : 0);
	} else {
		abstract_name(w, size);
	}
	w->event.path_size = w->used;
	judge_file(w, op == OP_CONNECT ? CONNECT_BIT : LISTEN_BIT);
	return true;
}

INLINE void conclude_result(struct work *w)
{
	w->event.error = w->result < 0 ? -w->result : 0;
	conclude(w, effect_of(w->result));
}

INLINE u32 family_of(u64 sock)
{
	return sock ? READ(sock, sock, __sk_common.skc_family) : 0;
}

/* connect() and bind() of `w->sock`. */
GLOBAL int on_name(struct work *w, u32 op)
{
	if (!w)
		return 0;

	u64 sock = w->sock;

	if (family_of(sock) != AF_UNIX) {
		struct connection *connection = op == OP_CONNECT ? connection_of(sock) : NULL;

		/* Only now has the socket a port, by which the resolver knows who asks. */
		if (connection && connection->port == DNS_PORT) {
			u32 type = READ(sock, sock, sk_type), port = READ(sock, sock, __sk_common.skc_num);

			note_asker(w, type, port);
			note_server(w, type, port, connection->address);
		}
		return 0;
	}
	if (w->result >= 0 && op == OP_CONNECT) {
		if (is_daemons(w, sock))
			return 0;
		w->sock = READ(unix_sock, sock, peer);
	}
	if ((w->result >= 0 && judge_unix(w, op)) || judge_typed_unix(w, op, w->args[1], w->args[2]))
		conclude_result(w);
	return 0;
}

/* Judges the address that `w->sock` listens on. False if it is no TCP socket. */
GLOBAL int judge_listen(struct work *w)
{
	u64 sock = w ? w->sock : 0;
	u32 family = family_of(sock);

	if (!w || (family != AF_INET && family != AF_INET6))
		return false;
	w->ask.address[0] = w->ask.address[1] = 0;
	w->ask.address[2] = MAPPED;
	w->ask.address[3] = READ(sock, sock, __sk_common.skc_rcv_saddr);
	if (family == AF_INET6)
		bpf_probe_read_kernel(w->ask.address, 16, sock + OFFSET(sock, __sk_common.skc_v6_rcv_saddr));
	w->ask.port = READ(sock, sock, __sk_common.skc_num);
	w->ask.any_port = 0;
	judge_address(w, OP_LISTEN, bpf_ktime_get_boot_ns());
	return true;
}

/* Judges a call's first use of a connection that it did not open. False for any other use.
 * Outside calls nothing is judged: event loops flush and close a tool's connections from there. */
GLOBAL int judge_reuse(struct work *w)
{
	struct connection *connection = w && w->actor.call ? connection_of(w->sock) : NULL;

	if (!connection || connection->call == w->actor.call || connection->port == DNS_PORT)
		return false;
	__builtin_memcpy(w->ask.address, connection->address, 16);
	w->ask.port = connection->port;
	w->ask.any_port = 0;
	judge_address(w, OP_CONNECT, connection->opened);
	w->event.flags |= E_REUSED;
	if (!must_refuse(w))
		connection->call = w->actor.call;
	return true;
}

/* Data went, or was to go, into `w->sock`. */
GLOBAL int on_send(struct work *w, u32 kind)
{
	if (!w)
		return 0;
	if (family_of(w->sock) != AF_UNIX) {
		if (w->result > 0 && judge_reuse(w))
			conclude(w, HAPPENED);
		return 0;
	}
	if (READ(sock, w->sock, sk_type) != SOCK_DGRAM || kind == K_WRITE)
		return 0;

	/* As at the start of a msghdr. */
	struct { u64 name; u32 size; } to = { w->args[4], w->args[5] };

	if (kind == K_SENDMMSG && !w->result) /* of no messages */
		return 0;
	if (kind != K_SENDTO)
		bpf_probe_read_user(&to, 12, w->args[1]);
	if (judge_typed_unix(w, OP_CONNECT, to.name, to.size)) {
		if (w->actor.flags & T_CLEARED)
			w->verdict = ALLOWED;
		conclude_result(w);
	}
	return 0;
}
