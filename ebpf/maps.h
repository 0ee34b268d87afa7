#pragma once
#include "abi.h"
#include "diversion.h"
#include "question.h"

/* The slack lets a structure be read at any masked offset. */
struct arena { u32 cells[ARENA_CELLS + 1024]; };
struct address { u32 words[4]; };

/* The text of an event: at most two typed paths of 8 KiB, or one and the arguments. */
#define TEXT_MASK 32767
#define NORMAL_AT (TEXT_MASK + 1 - PATH_BYTES) /* a typed path without `.` and `..` */

enum verdict { ALLOWED, UNGRANTED, FORBIDDEN };
enum effect { HAPPENED, REFUSED, FAILED_ITSELF, NOT_STARTED };
enum subject { A_PATH, A_PROGRAM, AN_ADDRESS, NOTHING_KNOWN };

/* One program run's state. It is far larger than the 512 bytes of stack, and loops whose state is
 * in a map converge at once in the verifier. */
struct work {
	u32 busy;
	u32 used; /* bytes of text */
	u64 current;
	struct task actor;
	u64 args[6]; /* the syscall's */
	u64 hook[4]; /* an LSM hook's */
	s64 result;
	u32 syscall;

	struct {
		u32 subject, verb;
		u32 at, size; /* in the text */
		u32 args_at, args_size, has_argv_rules, any_args;
		u32 address[4];
		u32 port, any_port;
		u64 when;
		u32 generation; /* the inode's */
		u32 is_self, is_public;
		u64 dentry; /* of the path's first `dentry_size` bytes; 0 if it is only typed */
		u32 dentry_size, alias_size;
		u32 is_folder; /* each of the event's paths is known to name one, now or afterwards */
	} ask;
	u32 verdict;
	u32 free_gained;

	struct { u32 profile, literals, literal_count, slot, no, bits; } level;
	struct { u32 base, state, at, end, bits; } loop;
	struct { u64 dentry, mount, mount_root, root_dentry, root_mount; u32 at, done; } walk;
	struct question question;
	u64 waiting; /* the task that the question is about, if it is the run's */
	struct { u32 at, end, state, some, all, depends, noted; } survey;
	u64 file, inode, sock, pointer, hash;
	u32 typed; /* where the last path was not resolved in full */

	char backwards[PATH_BYTES + 256];
	struct event event;
	char text[TEXT_MASK + 1 + ARGV_BYTES];
};

/* A callback's context has to be on the stack. */
struct frame { struct work *w; };

MAP(settings, MAP_ARRAY, u32, struct settings, 1, F_MMAPABLE);
MAP(runs, MAP_ARRAY, u32, struct run, MAX_RUNS, F_MMAPABLE);
MAP(attachments, MAP_ARRAY, u32, struct attachment, MAX_RUNS, F_MMAPABLE);
MAP(calls, MAP_ARRAY, u32, struct call, MAX_CALLS, F_MMAPABLE);
MAP(arena, MAP_ARRAY, u32, struct arena, 1, F_MMAPABLE);
MAP(cgroups, MAP_HASH, u64, u32, MAX_RUNS, 0);
/* By task_struct. Preallocated, so that a fork never fails to get its entry for want of memory. */
MAP(tasks, MAP_HASH, u64, struct task, MAX_TASKS, 0);
/* (pid, inner tid) -> task: how the daemon finds the thread that a request names. The warden
 * finds it under `by_tid`. */
MAP(threads, MAP_HASH, struct pair, u64, 2 * MAX_TASKS, F_NO_PREALLOC);
MAP(pending, MAP_ARRAY, u32, struct pending, MAX_RUNS, F_MMAPABLE);
/* What runs have made in temporary folders -> the inode's generation. */
MAP(made, MAP_HASH, struct file_key, u32, 1 << 19, F_NO_PREALLOC);
/* Hashes of the paths that runs have lately used at the top of those folders. */
MAP(made_names, MAP_LRU_HASH, u64, u32, 1 << 13, 0);
MAP(writers, MAP_HASH, struct file_key, struct pair, 1 << 14, F_NO_PREALLOC);
MAP(servers, MAP_HASH, struct pair, struct pair, MAX_CALLS, F_NO_PREALLOC);
MAP(braked, MAP_HASH, u32, u32, MAX_RUN_TASKS, F_NO_PREALLOC);
MAP(known, MAP_HASH, struct file_key, struct known_file, 1 << 17, F_NO_PREALLOC);
MAP(labels, MAP_HASH, struct file_key, struct file_labels, 1 << 18, F_NO_PREALLOC);
MAP(hosts, MAP_HASH, struct host_key, u64, 1 << 17, F_NO_PREALLOC);
MAP(own, MAP_HASH, struct host_key, u64, 1 << 14, F_NO_PREALLOC);
MAP(connections, MAP_HASH, u64, struct connection, 1 << 17, F_NO_PREALLOC);
/* (run, type << 16 | source port) -> the task that sent a DNS query. */
MAP(askers, MAP_LRU_HASH, struct pair, struct asker, 4096, 0);
MAP(proxies, MAP_ARRAY, u32, struct proxy, MAX_RUNS, F_MMAPABLE);
MAP(diverted, MAP_HASH, u64, struct diverted, MAX_DIVERTED, F_NO_PREALLOC); /* by cookie */
MAP(progress, MAP_ARRAY, u32, struct progress, 1, F_MMAPABLE);
/* (a SYN's sequence number, its source port) -> cookie: what the proxy knows of a client. */
MAP(arrivals, MAP_LRU_HASH, struct pair, u64, 1 << 13, 0);
/* The syscalls that a process has been told do not exist. */
struct probe { u64 program; u32 run, pid, syscall, unused; };
MAP(probed, MAP_LRU_HASH, struct probe, u32, 1 << 14, 0);
/* The loader sizes it: one for each CPU, and WORK_TRIES more. */
#define WORK_TRIES 32
MAP(works, MAP_ARRAY, u32, struct work, WORK_TRIES, 0);

/* By run. The daemon makes each ring, and a few that it has dropped may still be on their way out. */
struct ring {
	int (*type)[MAP_RINGBUF];
	int (*max_entries)[1 << 16]; /* only of the sample that the verifier is shown */
};
struct {
	int (*type)[MAP_HASH_OF_MAPS];
	int (*key_size)[sizeof(u32)];
	int (*max_entries)[2 * MAX_RUNS];
	struct ring *values[];
} rings SEC(".maps");

INLINE void *entry(void *array, u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

INLINE struct proxy *proxy_of(u32 run_slot, u32 run)
{
	struct proxy *proxy = entry(&proxies, run_slot);

	return proxy && proxy->run == run ? proxy : NULL;
}

INLINE struct attachment *attachment_of(u32 run_slot)
{
	struct attachment *attachment = entry(&attachments, run_slot);

	return attachment && attachment->run ? attachment : NULL;
}

INLINE void *in_arena(u32 offset)
{
	struct arena *whole = entry(&arena, 0);

	return whole ? &whole->cells[MASKED(offset, ARENA_CELLS - 1)] : NULL;
}

INLINE char *text_at(struct work *w, u32 offset)
{
	return &w->text[MASKED(offset, TEXT_MASK)];
}

INLINE void repeat(struct work *w, u32 count, void *step)
{
	struct frame frame = { w };

	bpf_loop(count, step, &frame, 0);
}
