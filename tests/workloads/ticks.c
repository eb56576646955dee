/*
 *	ticks PERIOD	has a timer interrupt CPU 0 every PERIOD nanoseconds, says "ticking", and
 *			waits for the end of its input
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
		.sample_period = argc > 1 ? atol(argv[1]) : 0,
	};

	CHECK(syscall(SYS_perf_event_open, &timer, -1, 0, -1, 0) >= 0);
	puts("ticking");
	fflush(stdout);
	return getchar() != EOF;
}
