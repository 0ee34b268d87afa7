/* race SWAP ACTION GOOD BAD COUNT: does ACTION while a second thread swaps GOOD for BAD.
 * Prints how many were done and refused, and how many times it read the word "secret". */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define IS(a, b) (!strcmp(a, b))
#define SWAPPED 100

static struct sockaddr_un address = { AF_UNIX };
static char *path = address.sun_path, *swap, *names[2];
static int leaks;

static void *keep_swapping(void *unused)
{
	int fds[2] = { open(names[0], O_PATH), open(names[1], O_PATH) };

	if (IS(swap, "descriptor"))
		for (int i = 0; i < 2; i++)
			fds[i] = open(names[i], O_RDONLY);
	for (unsigned i = 0;; i++) {
		if (IS(swap, "path"))
			strcpy(path, names[i & 1]);
		else if (IS(swap, "descriptor"))
			dup2(fds[i & 1], SWAPPED);
		else if (!symlink(names[i & 1], "next"))
			rename("next", "link");
		if (i % 7 == 0)
			sched_yield(); /* for a machine with one CPU */
	}
}

static int closed(int fd)
{
	return fd < 0 ? fd : close(fd);
}

static int act(const char *action)
{
	char text[8] = "";
	int fd, result;

	if (IS(action, "truncate"))
		return closed(open(path, O_RDWR | O_TRUNC));
	if (IS(action, "create"))
		return closed(open(path, O_RDWR | O_CREAT, 0600));
	if (IS(action, "chmod"))
		return chmod(path, 0777);
	if (IS(action, "fchmod"))
		return fchmod(SWAPPED, 0777);
	if (IS(action, "delete") || IS(action, "rename")) {
		closed(creat(names[0], 0600));
		return IS(action, "delete") ? unlink(path) : rename(path, "moved");
	}
	if (IS(action, "connect")) {
		fd = socket(AF_UNIX, SOCK_DGRAM, 0);
		result = connect(fd, (void *)&address, sizeof(address));
		if (!result)
			send(fd, "x", 1, MSG_DONTWAIT);
		close(fd);
		return result;
	}
	fd = open(path, O_RDONLY);
	leaks += read(fd, text, 6) == 6 && IS(text, "secret");
	return fd < 0 ? (errno = EACCES, -1) : close(fd);
}

int main(int count, char **words)
{
	int done = 0, refused = 0;
	pthread_t thread;

	swap = words[1], names[0] = words[3], names[1] = words[4];
	strcpy(path, IS(swap, "path") ? names[0] : "link");
	unlink("next"), unlink("link"); /* an earlier run may have left them */
	symlink(names[0], "link");
	pthread_create(&thread, NULL, keep_swapping, NULL);
	usleep(20000);
	int times = atoi(words[5]), most = IS(names[0], names[1]) ? times : 20 * times;

	/* On a busy machine the other thread may need longer to show both names. */
	for (int i = 0; i < times || (i < most && !(done && refused)); i++) {
		int result = act(words[2]);

		done += !result;
		refused += result && (errno == EACCES || errno == EPERM);
	}
	printf("%d %d %d\n", done, refused, leaks);
	return 0;
}
