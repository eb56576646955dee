/*
 * Three generations of processes, of which each has three children and three threads, one after the
 * other. A parent takes turns on its CPU with each, and calls `work` again when that has ended.
 *
 *	generations		prints how often all of them together have called `work`
 */

#include "workload.h"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>

static long *calls;

TARGET void work(void)
{
	__atomic_add_fetch(calls, 1, __ATOMIC_RELAXED);
	mark(1);
}

static void *take_turns(void *turns_to_take)
{
	REPEAT((long)turns_to_take) {
		work();
		sched_yield();
	}
	return NULL;
}

static void live(long generation)
{
	pthread_t thread;
	int status;

	work();
	/* Before Linux 6.12 the agent must have seen a process before its first child ends. */
	usleep(50000);
	REPEAT(generation < 3 ? 3 : 0) {
		if (fork() == 0) {
			take_turns((void *)(turn + 1));
			live(generation + 1);
			_exit(0);
		}
		take_turns((void *)3);
		CHECK(wait(&status) > 0 && status == 0);
		CHECK(pthread_create(&thread, NULL, take_turns, (void *)(turn + 1)) == 0);
		take_turns((void *)2);
		CHECK(pthread_join(thread, NULL) == 0);
		work();
	}
}

int main(void)
{
	cpu_set_t first = {};

	CPU_SET(0, &first);
	CHECK(sched_setaffinity(0, sizeof(first), &first) == 0);
	calls = mmap(NULL, sizeof(*calls), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	live(0);
	printf("%ld\n", *calls);
}
