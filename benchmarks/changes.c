/* changes COUNT HERTZ: creates, renames and deletes a file, under a timer whose handler lacks
 * SA_RESTART. Prints the microseconds for one syscall, the signals, and the EINTRs. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

static volatile int signals;
static int interruptions;

#define RETRIED(call) ({ int result; while ((result = (call)) < 0 && errno == EINTR) interruptions++; result; })

static void count_signal(int number)
{
	signals++;
}

int main(int argc, char **argv)
{
	int count = atoi(argv[1]), hertz = atoi(argv[2]);
	struct timeval period = { 0, hertz ? 1000000 / hertz : 0 }, start, end;

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count_signal }, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL);
	gettimeofday(&start, NULL);
	for (int i = 0; i < count; i++)
		if (close(RETRIED(creat("a", 0600))) || RETRIED(rename("a", "b")) || RETRIED(unlink("b")))
			return 1;
	gettimeofday(&end, NULL);
	timersub(&end, &start, &end);
	printf("%f %d %d\n", (end.tv_sec * 1e6 + end.tv_usec) / count / 3, signals, interruptions);
}
