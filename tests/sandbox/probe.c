/* Tries each syscall in a child of its own. Prints its name and errno, or minus a fatal signal. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRY(name, call)                                                                    \
	do {                                                                               \
		int status;                                                                \
		pid_t child = fork();                                                      \
		if (!child)                                                                \
			_exit((call) < 0 ? errno : 0);                                     \
		waitpid(child, &status, 0);                                                \
		printf(name " %d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status)); \
	} while (0)

#ifdef __x86_64__
static long abi32_open(const char *path)
{
	char *low = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
	int result;

	strcpy(low, path);
	asm volatile("int $0x80" : "=a"(result) : "a"(5), "b"(low), "c"(O_RDONLY) : "memory");
	errno = -result;
	return result;
}
#endif

int main(void)
{
	char zeros[256] = {0}, byte;
	unsigned long clone_args[8] = {[4] = SIGCHLD};
	struct iovec one = {&byte, 1};
	struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	struct sock_fprog filter = {1, &allow};

	TRY("io_uring", syscall(SYS_io_uring_setup, 1, zeros));
	TRY("aio", syscall(SYS_io_setup, 1, zeros));
	TRY("newer", (syscall(470, 0, 0, 0, 0), syscall(470, 0, 0, 0, 0))); /* listns */
	TRY("clone3", syscall(SYS_clone3, clone_args, sizeof clone_args));
#ifdef __x86_64__
	TRY("abi32_open", abi32_open("secret"));
	TRY("x32_open", syscall(0x40000000 | SYS_openat, AT_FDCWD, "secret", O_RDONLY));
#endif
	TRY("clone_newuser", syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0));
	TRY("unshare_mounts", unshare(CLONE_NEWNS));
	TRY("setns", setns(open("/proc/self/ns/uts", O_RDONLY), 0));
	TRY("open_tree", syscall(SYS_open_tree, AT_FDCWD, ".", 0));
	TRY("ptrace", ptrace(PTRACE_TRACEME, 0, 0, 0));
	TRY("process_vm_readv", process_vm_readv(getpid(), &one, 1, &one, 1, 0));
	TRY("pidfd_getfd", syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, getpid(), 0), 1, 0));
	TRY("seccomp_listener",
	    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter));
	TRY("userfaultfd", syscall(SYS_userfaultfd, 1));

	/* With arguments that the kernel itself would reject, though not with EPERM. */
	TRY("bpf", syscall(SYS_bpf, -1, zeros, 0));
	TRY("perf", syscall(SYS_perf_event_open, 0, 0, -1, -1, -1));
	TRY("set_version", ioctl(open("secret", O_RDONLY), FS_IOC_SETVERSION, 0));
	TRY("keyctl", syscall(SYS_keyctl, -1));
	TRY("fanotify", syscall(SYS_fanotify_init, -1, 0));
	TRY("open_by_handle", syscall(SYS_open_by_handle_at, -1, 0, 0));

	TRY("netlink_generic", socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC));
	TRY("raw_socket", socket(AF_INET, SOCK_RAW, IPPROTO_UDP));
	TRY("ping_socket", socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP));
	TRY("mptcp", socket(AF_INET, SOCK_STREAM, 262));
	TRY("ip_options", setsockopt(socket(AF_INET, SOCK_DGRAM, 0), IPPROTO_IP, IP_OPTIONS, zeros, 4));
	TRY("ipv6_rthdr", setsockopt(socket(AF_INET6, SOCK_DGRAM, 0), IPPROTO_IPV6, IPV6_RTHDR, 0, 0));

	TRY("tcp", socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, IPPROTO_TCP));
	TRY("udp", socket(AF_INET, SOCK_DGRAM, 0));
	TRY("unix", socket(AF_UNIX, SOCK_SEQPACKET, 0));
	TRY("netlink_route", socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
	TRY("seccomp_filter", syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter));
	TRY("unshare_files", unshare(CLONE_FILES));
	return 0;
}
