/*
 * Calls `work` when asked to.
 *
 *	requests N		N calls, and no more
 *	requests address	prints the address of `work`
 *	requests		answers each of these lines with "done":
 *		main N		N calls on the main thread
 *		thread N	N calls on a new thread
 *		fork		a child serves on, after it has said its process id
 *		hold		one call of `hold`, which says "holding" and waits for a line
 *		hand over	the main thread ends, and another serves on
 */

#include "workload.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>

void library_work(void);

static char line[32];

static int read_line(void)
{
	return fgets(line, sizeof(line), stdin) != NULL;
}

/* One call each of malloc, library_work and the getpgid system call, and 1 + 2 marks. */
TARGET void work(void)
{
	void *volatile block = malloc(16);

	free(block);
	library_work();
	CHECK(getpgid(0) >= 0);
	mark(1);
}

TARGET void hold(void)
{
	puts("holding");
	CHECK(read_line());
}

static void *work_repeatedly(void *calls)
{
	REPEAT((long)calls)
		work();
	return NULL;
}

static void *serve(__attribute__((unused)) void *argument)
{
	pthread_t thread;
	long calls;

	setlinebuf(stdout);
	while (read_line()) {
		if (sscanf(line, "main %ld", &calls) == 1) {
			work_repeatedly((void *)calls);
		} else if (sscanf(line, "thread %ld", &calls) == 1) {
			CHECK(pthread_create(&thread, NULL, work_repeatedly, (void *)calls) == 0);
			CHECK(pthread_join(thread, NULL) == 0);
		} else if (!strcmp(line, "fork\n")) {
			if (fork() != 0)
				exit(wait(NULL) < 0);
			printf("%d\n", getpid());
		} else if (!strcmp(line, "hand over\n")) {
			CHECK(pthread_create(&thread, NULL, serve, NULL) == 0);
			puts("done");
			/* pthread_exit() would need the unwinder's library. */
			syscall(SYS_exit, 0);
		} else {
			CHECK(!strcmp(line, "hold\n"));
			hold();
		}
		puts("done");
	}
	exit(0);
}

int main(int argc, char **argv)
{
	if (is_mode(argc, argv, "address"))
		printf("%p\n", work);
	else if (argc > 1)
		work_repeatedly((void *)atol(argv[1]));
	else
		serve(NULL);
}
