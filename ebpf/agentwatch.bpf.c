/* One object for every engine. The loader picks the programs that an engine needs. */
#include "task.bpf.c"
#include "file.bpf.c"
#include "exec.bpf.c"
#include "inet.bpf.c"
#include "socket.bpf.c"
#include "traffic.bpf.c"
#include "proxy.bpf.c"
#include "sys_exit.bpf.c"
#include "lsm.bpf.c"
#include "warden.bpf.c"

/* The kernel offers the tracing helpers only to programs under a GPL-compatible licence. */
char licence[] SEC("license") = "Dual BSD/GPL";
