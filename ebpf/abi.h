/* What the daemon and the programs share. agentwatch/kernel/abi.py mirrors it, and any change
 * raises ABI_VERSION there: a newer daemon adopts the programs that an older one left running. */
#pragma once
#include "base.h"

#define MAX_RUNS 256
#define MAX_CALLS 16384
#define MAX_TASKS 65536
#define MAX_RUN_TASKS 16384 /* so that one run cannot take every entry */
#define MAX_DEPTH 8 /* calls opened by processes that are sealed to calls */
#define MAX_AUTOMATA 16
#define MAX_TARGETS 4096
#define MAX_LITERALS 32
#define MAX_TEMPORARY 4
#define SIEVE_BITS 4096
#define ARENA_CELLS (1 << 23)
#define RING_BYTES (1 << 23) /* of each run */
#define WAKE_AT (RING_BYTES / 8)
#define FREEZE_AT (RING_BYTES / 8 * 3)
#define PATH_BYTES 4096
#define ARGV_BYTES 16384

#define PRCTL_TAG 0x41475754
#define TAG_SERVER 0xffffffff
#define NO_SUCH_CALL 0xffffffff

enum bit {
	READ_BIT = 1, WRITE_BIT = 2, EXEC_BIT = 4, CONNECT_BIT = 8, LISTEN_BIT = 16,
	FOLDER_WRITE_BIT = 1 << 17, FILE_FORBID_READ_BIT = 1 << 18, FILE_FORBID_WRITE_BIT = 1 << 19,
	CHILDREN_BIT = 1 << 16, MAY_FORBID_BIT = 1 << 30,
};
#define FINAL_BIT (1u << 31)
#define FORBID(verb) ((verb) << 8)

enum response { DENY, KILL, KILL_CALL, KILL_RUN };
enum run_state { STARTING, RUNNING, KILLED, RELEASED };
enum target_kind { NETWORK, HOST, SELF, PUBLIC };
enum op { OP_EXEC, OP_READ, OP_WRITE, OP_DELETE, OP_RENAME, OP_LINK, OP_MKDIR, OP_ATTR,
	  OP_CONNECT, OP_LISTEN, OP_RESOLVE, OP_EXIT, OP_TAMPER, OP_SYSCALL };
enum outcome { OK, FAILED, DENIED, WAS_KILLED };

struct settings {
	u64 cgroup_levels; /* a bit for each depth at which a run's cgroup stands */
	u64 instance; /* tells these programs from those that were loaded before */
	u32 daemon_pid;
	u32 not_public; /* arena: targets */
	u32 not_public_count;
	u32 version;
	u32 engine;
	u32 pid_namespace; /* the daemon's, by its inode */
	u32 pid_level; /* of that namespace */
	u32 unused;
};

struct run {
	u32 no;
	u32 policy; /* arena */
	u32 state;
	u32 tasks;
	u64 lost;
	u64 unplaced_labels; /* the label map was full: every file counts as having these */
	u32 nested; /* 1 if the run has a PID namespace of its own */
	u32 pid_level; /* the daemon's PID namespace */
	u32 main_pid;
	u32 dns_port;
	u32 labelled; /* some call of the run taints */
	u32 connected; /* some task of the run has made a connection */
	u32 continued; /* tasks with T_CONTINUED */
	u32 interrupted; /* file syscalls that a signal broke off, most of them before their hold */
};

/* In the slot of a run whose cgroup is someone else's. Tasks join such a run from outside.
 * `struct run` cannot grow, as a daemon also adopts the first release's array of them. */
struct attachment {
	u32 run;
	u32 overflowed; /* a task has got no entry at its birth */
	u32 foreign; /* a task has made syscalls of another ABI */
	u32 unused;
	u64 since; /* in boot time */
	u64 network; /* the cookie of the one network namespace that has its resolver */
};

/* Slot 0 is never used. A slot is given out again only when nothing is sealed to it. */
struct call {
	u32 no;
	u32 run;
	u64 secret;
	u32 profile; /* arena; 0 once the grant has ended */
	u32 literals; /* arena */
	u32 literal_count;
	u32 limit_slot; /* the call that the opening process is sealed to */
	u32 limit_no;
	u32 depth; /* 1, plus the limit's depth */
	u32 sealed; /* tasks */
	u32 killed;
	u64 labels;
	u64 refuses;
	u32 troubles; /* breaches, and refusals that the recorder may find to be breaches */
	u32 unstarted; /* sealed processes that have neither started a program nor ended */
};

/* The arena holds policies, profiles, automata, targets and literals. Nothing in it changes while
 * it is in use, so a reload is one store to `run.policy`. Offsets count u32 cells. */
struct policy {
	u32 audit;
	u32 on_forbidden;
	u32 on_ungranted;
	u32 orchestrator;
	u32 residual;
	u32 narrowing; /* a profile of all that any tool or role forbids; 0 if they are too many */
	u32 asks; /* what is ungranted may wait for a person */
	u32 refuses; /* some tool refuses a label */
	u32 by_inode; /* a file's name may not be all that a read depends on */
	u32 temporary, temporary_count; /* literals: the machine's temporary folders, the longest first */
	u32 keeps; /* the warden keeps what the run changes */
	u32 direct_dns; /* with no daemon, an attached run may ask its name servers itself */
};

struct profile {
	u32 generation; /* which of the run's policies it belongs to */
	u32 path_count;
	u32 argv_count;
	u32 target_count;
	u32 targets;
	u32 scopes[2];
	u32 paths[MAX_AUTOMATA];
	u32 argvs[MAX_AUTOMATA];
	u32 sieve; /* arena: a bit for each known file, by the low bits of its inode */
};

struct target {
	u32 kind;
	u32 bits;
	u32 first_port;
	u32 last_port;
	u32 address[4]; /* for a host: its 64-bit id */
	u32 mask[4];
};

enum literal_kind { LITERAL_FILE, LITERAL_TREE, LITERAL_TARGET };

struct literal {
	u32 kind;
	u32 bits;
	u32 data; /* from the first literal: a path's bytes, or a target and then those it must be within */
	u32 size;
};

enum task_flag {
	T_HOSTS_CALLS = 1, /* an orchestrator: spared when the kernel has refused the action */
	T_KILL = 2, /* acted on when the syscall returns, as socket hooks cannot signal on 6.1 */
	T_REFUSED = 4, /* an LSM hook refused this syscall and recorded it */
	T_CLEARED = 8, /* an LSM hook allowed this syscall on the resolved path */
	T_LOADER = 16, /* the dynamic loader, run as a program, has not mapped its program yet */
	T_CONNECTING = 32,
	T_EMITTED = 64,
	T_STARTS_ANY = 128, /* the program of the exec under way has `children: any` */
	T_UNSTARTED = 256, /* counted in its seal's `unstarted` */
	T_RECORDED = 512, /* the warden has had this syscall recorded */
	T_CONTINUED = 1024, /* the warden let this open go on, with a path that may have changed since */
	T_EXECUTING = 2048, /* the marks have judged a program of the exec under way */
	T_SERVED = 4096, /* a tracepoint's first program has run, so its spare has nothing to do */
	T_ATTACHED = 8192, /* its run is attached, so no seccomp filter and no warden of ours binds it */
};

struct task {
	u32 run_slot;
	u32 run;
	u32 call_slot;
	u32 call;
	u32 seal_slot;
	u32 seal;
	u32 pid;
	u32 tid;
	u32 ppid;
	u32 inner_tid; /* as the run sees it */
	u32 server; /* the inner pid of the MCP server that it belongs to */
	u32 flags;
	u64 program; /* a hash of the path; the exec event has the text */
	u32 free; /* by depth: started by a `children: any` program */
	u32 domain; /* the warden's number for the Landlock rules that the task has given itself */
	struct { u32 address[4]; u32 port, generation, judge, flags; } connecting;
};

enum event_flag {
	E_BREACH = 1,
	E_FORBIDDEN = 2,
	E_PREVENTED = 4,
	E_TYPED = 8, /* as typed, behind the folder it is relative to; symlinks not resolved */
	E_CUT = 16,
	E_RESIDUAL = 32, /* judged after its call's grant had ended */
	E_ADDRESS = 64, /* the path is 16 bytes of address */
	E_BY_INODE = 128,
	E_BY_LABEL = 256,
	E_REUSED = 512,
	E_FREE = 1024,
	E_PSEUDO = 2048, /* a pipe, a memory file or the like */
	E_CLEARED = 4096,
	E_FOLLOWS = 8192, /* the typed path's last name is followed if it is a symlink */
	E_SCRIPT = 16384,
	E_SYMLINK = 32768, /* the second text is the link's content */
	E_SPARED = 65536, /* the process is an orchestrator */
	E_SECOND = 131072, /* the verdict is about the second path */
	E_NO_ARGS = 262144,
	E_KILL_CALL = 524288,
	E_KILL_RUN = 1048576,
	E_ASKED = 2097152, /* nothing grants it, and a person was asked */
	E_TEMPORARY = 1 << 22, /* the run has made it in a temporary folder */
	E_SECOND_TEMPORARY = 1 << 23,
	E_UNSEEN = 1 << 24, /* a change that the warden should have kept, and did not see */
	E_FOLDER = 1 << 25, /* it is a folder or is missing, and a rule on its path tells folders from files */
};

/* Followed by the path, then a second path or the arguments. From `program` on, most events of a
 * thread are equal, which lets the reader decode that part once. */
struct event {
	u64 time;
	u64 inode;
	u32 device;
	u32 path_size;
	u64 program;
	u64 labels;
	u32 run;
	u32 call;
	u32 judge; /* the call whose grant gave the verdict */
	u32 generation;
	u32 pid;
	u32 tid;
	u32 ppid;
	u32 flags;
	u32 error; /* or a wait status */
	u16 number; /* a port, or a syscall */
	u8 op;
	u8 outcome;
};

struct pair { u32 first, second; };

/* What a warden was last told to be allowed, or to wait. It has this mapped. */
struct pending {
	struct task actor;
	u32 used, verdict;
	struct pair writers; /* from ASK_WRITERS: the first and the last other call, plus 1 */
	u32 mapped;
	u32 lingering; /* the run's entries in `writers` */
	u32 unsettled; /* for the daemon: the warden has kept a file, and not yet seen what became of it */
	u16 dying; /* `displaced` has no other name, and nothing has it open */
	u16 forgot_labels; /* of a deleted file */
	u64 making; /* a hash of the temporary path that is being made, and is not in `made` yet */
	u64 displaced; /* the inode that may lose a name in a temporary folder, or its last */
	struct event event;
	char text[2 * PATH_BYTES];
};

struct file_key { u32 run, generation, device, unused; u64 inode; };
struct known_file { u64 read, write, exec; u32 generation, unused; };
struct file_labels { u64 labels; u32 generation, unused; };
struct asker { u64 program; u32 call, pid, tid, ppid; };
struct host_key { u32 run; u32 address[4]; u32 host[2]; };

struct connection {
	u64 opened;
	u32 call; /* the last one that was judged for it */
	u32 port; /* 53: redirected, and `address` is what the client asked for */
	u32 address[4];
	u32 run, unused;
};
