/*
 *	ticks PERIOD	has timers interrupt CPU 0 every PERIOD nanoseconds on average, says
 *			"ticking", and waits for the end of its input
 */

#include "workload.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>

int main(int argc, char **argv)
{
	struct perf_event_attr timer = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(timer),
		.config = PERF_COUNT_SW_CPU_CLOCK,
	};

	CHECK(argc == 2);
	/* A loop can fall into step with one timer, but not with two in the golden ratio. */
	REPEAT(2) {
		timer.sample_period = atol(argv[1]) * (1618 + 1000 * turn) / 1000;
		CHECK(syscall(SYS_perf_event_open, &timer, -1, 0, -1, 0) >= 0);
	}
	puts("ticking");
	fflush(stdout);
	return getchar() != EOF;
}
