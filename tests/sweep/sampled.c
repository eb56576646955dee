/* Samples itself for a moment, so that a PMU's interrupt, perf's ring and its timers run. */

#include "../workloads/workload.h"

#include <linux/perf_event.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define PERIOD 10000000

static int sample(int type, int config)
{
	struct perf_event_attr attr = {
		.type = type,
		.size = sizeof(attr),
		.config = config,
		.sample_period = PERIOD,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TIME | PERF_SAMPLE_CALLCHAIN,
	};
	int event = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);

	if (event >= 0)
		CHECK(mmap(NULL, 9 * getpagesize(), PROT_READ, MAP_SHARED, event, 0) != MAP_FAILED);
	return event;
}

int main(void)
{
	int clock = sample(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
	long time = 0;

	/* Only an arm64 guest has it. */
	sample(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES);
	while (time < 5 * PERIOD) {
		spin(100000);
		CHECK(read(clock, &time, sizeof(time)) > 0);
	}
}
