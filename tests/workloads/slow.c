/*
 * slow planted N MS   N ordinary calls of handle(), and three that each last MS milliseconds longer:
 *                     number 1000001 computes, 1000002 sleeps on a lock, and 1000003 is preempted.
 * slow keys           calls of lookup() with known arguments and results, from two named threads.
 */

#include "workload.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <time.h>

enum { COMPUTES = 1000001, SLEEPS, IS_PREEMPTED };

struct request {
	long id;
	struct {
		short port;
		unsigned urgent : 1;
	} peer;
	const char *path;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t go, is_locked;
static long milliseconds;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void compute(void)
{
	for (long end = now() + milliseconds * 1000000; now() < end;)
		spin(10000);
}

/* It has the higher priority, and shares the CPU. */
static void *rival(void *unused)
{
	sem_wait(&go);
	pthread_mutex_lock(&lock);
	sem_post(&is_locked);
	sem_wait(&go);
	usleep(milliseconds * 1000);
	pthread_mutex_unlock(&lock);
	sem_wait(&go);
	compute();
	return unused;
}

TARGET void take_lock(void)
{
	pthread_mutex_lock(&lock);
	pthread_mutex_unlock(&lock);
	NO_TAIL_CALL();
}

TARGET int handle(int number)
{
	spin(1000);
	if (number == COMPUTES)
		compute();
	if (number == SLEEPS || number == IS_PREEMPTED)
		sem_post(&go);
	if (number == SLEEPS)
		take_lock();
	return -number;
}

TARGET void serve(long calls)
{
	for (int number = 0; number < calls; number++) {
		handle(number);
		if (number == calls / 4)
			handle(COMPUTES);
		if (number == calls / 2) {
			sem_post(&go);
			sem_wait(&is_locked);
			handle(SLEEPS);
		}
		if (number == calls * 3 / 4)
			handle(IS_PREEMPTED);
	}
	NO_TAIL_CALL();
}

/* Makes as many marks as its name has letters, and fails for a negative size. */
TARGET int lookup(const struct request *request, int size, const char *name)
{
	mark(request ? strlen(name) : 0);
	return size < 0 ? -2 : 0;
}

static void *second(void *unused)
{
	struct request request = { .peer = { 443, 1 }, .path = "/b" };

	prctl(PR_SET_NAME, "second");
	REPEAT(7)
		lookup(&request, 5000 + turn, "get");
	REPEAT(2)
		lookup(NULL, -1, (const char *)0xffff800080010000);
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (is_mode(argc, argv, "planted")) {
		/* Both are real-time threads, so that no other task adds a wait of its own. */
		struct sched_param own = { 1 }, higher = { 2 };
		cpu_set_t first = { 0 };

		milliseconds = atol(argv[3]);
		CPU_SET(0, &first);
		CHECK(!sched_setaffinity(0, sizeof(first), &first));
		CHECK(!sem_init(&go, 0, 0) && !sem_init(&is_locked, 0, 0));
		CHECK(!pthread_create(&thread, NULL, rival, NULL));
		CHECK(!pthread_setschedparam(thread, SCHED_FIFO, &higher));
		CHECK(!pthread_setschedparam(pthread_self(), SCHED_FIFO, &own));
		serve(atol(argv[2]));
	} else {
		struct request request = { .peer = { -80, 0 }, .path = "/a" };

		REPEAT(20)
			lookup(&request, 100, "delete");
		REPEAT(3)
			CHECK(pwrite(open("/tmp/slow", O_WRONLY | O_CREAT, 0600), "12345", 5, 77) == 5);
		CHECK(pwrite(-1, "123456789", 9, 0) < 0);
		CHECK(!pthread_create(&thread, NULL, second, NULL));
	}
	pthread_join(thread, NULL);
	puts("done");
}
