/* The little of the BPF ABI that we use, so that building needs no system headers. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef long long s64;
typedef _Bool bool;
#define true 1
#define false 0
#define NULL ((void *)0)

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline, unused))
/* A global function is verified once per program, not once per caller and path. Its pointer
 * arguments may be null as far as the verifier knows, and it must return a scalar. Calls,
 * callbacks included, nest at most eight deep, and share 512 bytes of stack. */
#define GLOBAL __attribute__((noinline))

/* Mask last, behind a barrier: 6.1 loses the bound if the compiler reorders or drops it. */
#define MASKED(value, mask) ({ u64 _masked = (value); asm volatile("" : "+r"(_masked)); _masked & (mask); })

#define HELPER(number, result, name, ...) \
	static result (*const name)(__VA_ARGS__) __attribute__((unused)) = (void *)number

HELPER(1, void *, bpf_map_lookup_elem, void *map, const void *key);
HELPER(2, long, bpf_map_update_elem, void *map, const void *key, const void *value, u64 flags);
HELPER(3, long, bpf_map_delete_elem, void *map, const void *key);
HELPER(8, u32, bpf_get_smp_processor_id, void);
HELPER(35, u64, bpf_get_current_task, void);
HELPER(46, u64, bpf_get_socket_cookie, void *ctx);
HELPER(85, void *, bpf_sk_lookup_udp, void *ctx, void *tuple, u32 size, u64 network, u64 flags);
HELPER(86, long, bpf_sk_release, void *sk);
HELPER(109, long, bpf_send_signal, u32 signal);
HELPER(112, long, bpf_probe_read_user, void *to, u32 size, u64 from);
HELPER(113, long, bpf_probe_read_kernel, void *to, u32 size, u64 from);
HELPER(114, long, bpf_probe_read_user_str, void *to, u32 size, u64 from);
HELPER(115, long, bpf_probe_read_kernel_str, void *to, u32 size, u64 from);
HELPER(122, u64, bpf_get_netns_cookie, void *ctx);
HELPER(123, u64, bpf_get_current_ancestor_cgroup_id, int level);
HELPER(125, u64, bpf_ktime_get_boot_ns, void);
HELPER(130, long, bpf_ringbuf_output, void *ring, void *data, u64 size, u64 flags);
HELPER(134, u64, bpf_ringbuf_query, void *ring, u64 what);
HELPER(158, void *, bpf_get_current_task_btf, void);
HELPER(175, u64, bpf_task_pt_regs, void *task);
HELPER(181, long, bpf_loop, u32 count, void *callback, void *context, u64 flags);

enum { LOOP_ON, LOOP_DONE };
enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_LRU_HASH = 9, MAP_HASH_OF_MAPS = 13, MAP_RINGBUF = 27 };
enum { BPF_NOEXIST = 1 };
enum { F_NO_PREALLOC = 1, F_MMAPABLE = 1 << 10 };
enum { RB_NO_WAKEUP = 1, RB_FORCE_WAKEUP = 2, RB_AVAIL_DATA = 0 };

#define MAP(name, kind, key_type, value_type, entries, flags) \
	struct {                                              \
		int (*type)[kind];                            \
		int (*key_size)[sizeof(key_type)];            \
		int (*value_size)[sizeof(value_type)];        \
		int (*max_entries)[entries];                  \
		int (*map_flags)[flags];                      \
	} name SEC(".maps")

/* The same on x86-64 and arm64. */
enum { EPERM = 1, ENOENT = 2, EACCES = 13, EBUSY = 16, EEXIST = 17, EXDEV = 18, EISDIR = 21, EROFS = 30, ENOSYS = 38,
       EINPROGRESS = 115 };
enum { ERESTARTSYS = 512 }; /* a signal came first. User space sees EINTR, or a new try. */
enum { SIGKILL = 9, SIGSTOP = 19 };
enum { AF_UNIX = 1, AF_INET = 2, AF_INET6 = 10, SOCK_STREAM = 1, SOCK_DGRAM = 2 };
enum { O_ACCMODE = 3, O_CREAT = 0100, O_TRUNC = 01000, O_PATH = 010000000 };
enum { S_IFMT = 0170000, S_IFSOCK = 0140000, S_IFREG = 0100000, S_IFDIR = 0040000 };
enum { AT_FDCWD = -100, PROT_WRITE = 2, PROT_EXEC = 4, MAP_SHARED = 1, MAP_ANONYMOUS = 0x20 };
enum { CLONE_THREAD = 0x10000 };
