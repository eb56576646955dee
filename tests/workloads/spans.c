/*
 * Stretches of code between points of every kind.
 *
 *	spans marks	100 rounds on each of two threads: `begin`, 3 marks, `middle`, 2 marks, `end`
 *	spans unended	10 rounds in which only each second `begin` is followed by `end`
 *	spans spins	200 rounds with 1,000 instructions between two points of each kind
 *	spans prefork	two children, and one more for each line of input; each line makes all call `begin`
 */

#define _SDT_HAS_SEMAPHORES 1

#include "workload.h"

#include <pthread.h>
#include <sys/sdt.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>

/* The kernel raises these while their probes are set. */
__attribute__((section(".probes"))) volatile unsigned short shop_open_semaphore, shop_close_semaphore;

static volatile long sink;

TARGET void begin(void)
{
	sink++;
}

TARGET void middle(void)
{
	sink++;
}

TARGET void end(void)
{
	sink++;
}

static inline __attribute__((always_inline)) void inlined(void)
{
	__asm__ volatile(".rept 40\n nop\n .endr");
}

TARGET void *marks(void *unused)
{
	REPEAT(100) {
		begin();
		if (shop_open_semaphore)
			DTRACE_PROBE(shop, open);
		getppid(); /* FIRST */
		mark(2);
		middle();
		usleep(100);
		getppid(); /* SECOND */
		if (shop_close_semaphore)
			DTRACE_PROBE(shop, close);
		getppid();
		end();
		mark(7);
	}
	return unused;
}

TARGET void spins(void)
{
	REPEAT(200) {
		begin();
		spin(1000);
		end();
		DTRACE_PROBE(shop, open);
		spin(1000);
		DTRACE_PROBE(shop, close);
		inlined();
		getppid();
		spin(1000);
		getuid();
		sysinfo(&(struct sysinfo){});
		inlined();
		sink++;
	}
}

static void work_on(int input, int output)
{
	for (char byte; read(input, &byte, 1) == 1;) {
		begin();
		CHECK(write(output, &byte, 1) == 1);
	}
	exit(0);
}

static void prefork(void)
{
	int answers[2], inputs[64], children = 0;
	char line[64], byte = 0;

	CHECK(pipe(answers) == 0);
	for (int wanted = 2; wanted < 64; wanted++) {
		for (int ends[2]; children < wanted; inputs[children++] = ends[1]) {
			CHECK(pipe(ends) == 0);
			if (fork() == 0) {
				for (int other = 0; other < children; other++)
					close(inputs[other]);
				close(ends[1]);
				work_on(ends[0], answers[1]);
			}
		}
		for (int child = 0; wanted > 2 && child < children; child++)
			CHECK(write(inputs[child], &byte, 1) == 1 && read(answers[0], &byte, 1) == 1);
		puts("done");
		fflush(stdout);
		if (!fgets(line, sizeof(line), stdin))
			break;
	}
	while (children)
		close(inputs[--children]);
	while (wait(NULL) > 0)
		;
	exit(0);
}

int main(int argc, char **argv)
{
	pthread_t other;

	if (is_mode(argc, argv, "marks")) {
		CHECK(pthread_create(&other, NULL, marks, NULL) == 0);
		marks(NULL);
		CHECK(pthread_join(other, NULL) == 0);
	} else if (is_mode(argc, argv, "unended")) {
		REPEAT(10) {
			begin();
			mark(turn % 2 ? 1 : 50);
			if (turn % 2)
				end();
		}
	} else if (is_mode(argc, argv, "spins")) {
		spins();
	} else {
		prefork();
	}
	puts("done");
}
