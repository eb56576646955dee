/*
 * Answers each line "NAME N" by doing that job N times, and printing the nanoseconds that this took.
 * It has a real-time priority, so no other process's time is in the answer. `jobs` has the names.
 */

#include "workload.h"

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>

#ifdef __aarch64__
#define FUNCTION(name, body) \
	void name(long turn); \
	__asm__(".pushsection .text; .balign 4; .global " #name "; .type " #name ", %function\n" \
		#name ": " body "; ret; .size " #name ", . - " #name "; .popsection")
#else
/* Only arm64 guests count instructions. */
#define FUNCTION(name, body) static void name(__attribute__((unused)) long turn) {}
#endif

#define ADD(times) ".rept " #times "; add x1, x1, #1; .endr"
#define PUSH "stp x29, x30, [sp, #-16]!"
#define POP "ldp x29, x30, [sp], #16"

/* Named for their lengths, the return included. A uprobe steps over or emulates what comes first. */
FUNCTION(add_first_13, ADD(12));
FUNCTION(nop_first_100, "nop; " ADD(98));
FUNCTION(push_first_1000, PUSH "; " ADD(997) "; " POP);

/* 23 instructions of its own, and 20 times 13 in its callee. */
FUNCTION(calls_20_times, PUSH "; .rept 20; bl add_first_13; .endr; " POP);

/* 100 instructions, or 2,100 when `turn` is 0. */
FUNCTION(slow_at_0, ADD(98) "; cbnz x0, 1f; " ADD(2000) "; 1:");

TARGET void spin_200000(__attribute__((unused)) long turn)
{
	spin(200000);
}

TARGET void one_quarter(void)
{
	spin(1000000);
}

TARGET void three_quarters(void)
{
	spin(3000000);
}

TARGET void two_phases(__attribute__((unused)) long turn)
{
	one_quarter();
	three_quarters();
	NO_TAIL_CALL();
}

static void slow_1_in_50(long turn)
{
	slow_at_0(turn % 50);
}

static void get_parent(__attribute__((unused)) long turn)
{
	syscall(SYS_getppid);
	NO_TAIL_CALL();
}

/* The same path as `get_parent`, but to the kernel's handler of calls that no longer exist. */
static void removed_call(__attribute__((unused)) long turn)
{
	syscall(SYS_nfsservctl);
	NO_TAIL_CALL();
}

/* 1 mark, but 9 on every eighth turn. */
TARGET void uneven_marks(long turn)
{
	mark(turn % 8 ? 1 : 9);
}

TARGET void inner_marks(void)
{
	mark(2);
}

/* 1 mark of its own, and 6 in its callee. */
TARGET void outer_marks(__attribute__((unused)) long turn)
{
	REPEAT(3)
		inner_marks();
	mark(1);
}

TARGET void recursive_marks(long depth)
{
	if (depth > 1)
		recursive_marks(depth - 1);
	mark(1);
}

static void recurse_4_deep(__attribute__((unused)) long turn)
{
	recursive_marks(4);
}

static int to_pong[2], to_ping[2];

/* Both threads have one priority, so each runs until it blocks, and a round has two switches. */
TARGET void ping(__attribute__((unused)) long turn)
{
	char ball = 0;

	CHECK(write(to_pong[1], &ball, 1) == 1);
	CHECK(read(to_ping[0], &ball, 1) == 1);
}

TARGET void pong(void)
{
	char ball;

	CHECK(read(to_pong[0], &ball, 1) == 1);
	CHECK(write(to_ping[1], &ball, 1) == 1);
}

static void *return_every_ball(void *unused)
{
	for (;;)
		pong();
	return unused;
}

#define JOB(name) { #name, name }

static const struct job {
	const char *name;
	void (*run)(long turn);
} jobs[] = {
	JOB(add_first_13), JOB(nop_first_100), JOB(push_first_1000), JOB(calls_20_times),
	JOB(slow_1_in_50), JOB(get_parent), JOB(removed_call), JOB(uneven_marks),
	JOB(outer_marks), JOB(recurse_4_deep), JOB(ping), JOB(spin_200000), JOB(two_phases),
	{ NULL, NULL },
};

static long nanoseconds(void)
{
	struct timespec now;

	CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static long time_job(const char *name, long times)
{
	const struct job *job = jobs;
	long start;

	while (job->name && strcmp(job->name, name))
		job++;
	CHECK(job->name);
	start = nanoseconds();
	REPEAT(times)
		job->run(turn);
	return nanoseconds() - start;
}

int main(void)
{
	const struct sched_param lowest = { .sched_priority = 1 };
	pthread_t partner;
	char name[32];
	long times;

	CHECK(sched_setscheduler(0, SCHED_FIFO, &lowest) == 0);
	CHECK(pipe(to_pong) == 0 && pipe(to_ping) == 0);
	CHECK(pthread_create(&partner, NULL, return_every_ball, NULL) == 0);
	setlinebuf(stdout);
	while (scanf("%31s %ld", name, &times) == 2)
		printf("%ld\n", time_job(name, times));
}
