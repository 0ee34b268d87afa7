/* flood PROCESSES OPENS: so many processes, eight at a time, that each open so many files.
 * It starts each round when a line comes, and says when the round is over.
 * Like a shell, it says if a child stops. With a third argument it keeps sending them SIGCONT. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int insists;

static int reap(void)
{
	for (;;) {
		int status, child = waitpid(-1, &status, WUNTRACED | (insists ? WNOHANG : 0));

		if (!child) {
			kill(0, SIGCONT);
			usleep(1000);
		} else if (child > 0 && WIFSTOPPED(status)) {
			puts("stopped");
			fflush(stdout);
		} else {
			return child;
		}
	}
}

int main(int argc, char **argv)
{
	char name[8], line[8];

	insists = argc > 3;
	while (fgets(line, sizeof(line), stdin)) {
		for (int started = 0; started < atoi(argv[1]); started++) {
			if (started >= 8)
				reap();
			if (fork())
				continue;
			for (int i = atoi(argv[2]); i; i--) {
				sprintf(name, "f%d", i % 16);
				close(open(name, O_RDONLY));
			}
			_exit(0);
		}
		while (reap() > 0)
			;
		puts("done");
		fflush(stdout);
	}
}
