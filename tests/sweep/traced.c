/*
 * Runs a command under ftrace's function tracer, and prints which functions ran on any CPU.
 *
 *	traced LISTING COMMAND...
 *
 * LISTING is the output of `spe-agent list functions`, and each row that ran is printed after
 * its number of calls.
 *
 * The records are read as they lie in the ring, since there are far too many to print as text.
 */

#include "../workloads/workload.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <sys/wait.h>

#define MOST_CPUS 8
#define SLOTS (1 << 17)
/* ftrace's call follows a landing pad or another instruction, but no more. */
#define FURTHEST_CALL 8

/* The header of a record has these in place of a length in words. */
enum { LONG_RECORD = 0, PADDING = 29, TIME_EXTEND = 30, TIME_STAMP = 31 };

struct page {
	uint64_t time;
	uint32_t used : 30, lost : 2;
	uint32_t rest_of_commit;
	uint32_t words[1020];
};

static struct slot {
	uint64_t address, calls;
} seen[SLOTS];

static struct slot *slot_of(uint64_t address)
{
	uint64_t slot = address / 4 % SLOTS;

	while (seen[slot].address && seen[slot].address != address)
		slot = (slot + 1) % SLOTS;
	return &seen[slot];
}

static void set(const char *file, const char *value)
{
	char path[128];
	FILE *stream;

	snprintf(path, sizeof(path), "/sys/kernel/tracing/%s", file);
	CHECK(stream = fopen(path, "w"));
	CHECK(fputs(value, stream) >= 0 && !fclose(stream));
}

static void note_records(const struct page *page)
{
	CHECK(!page->lost);
	for (const uint32_t *at = page->words; at < page->words + page->used / 4;) {
		uint32_t length = at[0] & 31;
		uint64_t address;

		if (length == LONG_RECORD || length == PADDING) {
			at += 1 + at[1] / 4;
		} else if (length == TIME_EXTEND || length == TIME_STAMP) {
			at += 2;
		} else {
			/* The function follows the header and the fields that all events have. */
			memcpy(&address, at + 3, sizeof(address));
			slot_of(address)->address = address;
			slot_of(address)->calls++;
			at += 1 + length;
		}
	}
}

static void drain(void)
{
	for (int cpu = 0; cpu < MOST_CPUS; cpu++) {
		struct page page;
		char path[128];
		int ring;

		snprintf(path, sizeof(path), "/sys/kernel/tracing/per_cpu/cpu%d/trace_pipe_raw", cpu);
		if ((ring = open(path, O_RDONLY | O_NONBLOCK)) < 0)
			continue;
		/* A page that is not full is the one being written. */
		while (read(ring, &page, sizeof(page)) > 0) {
			note_records(&page);
			if (page.used < sizeof(page.words) / 2)
				break;
		}
		close(ring);
	}
}

static uint64_t calls_of(uint64_t function)
{
	uint64_t calls = 0;

	for (int offset = 0; offset <= FURTHEST_CALL; offset += 4)
		calls += slot_of(function + offset)->calls;
	return calls;
}

int main(int argc, char **argv)
{
	struct sched_param first = { .sched_priority = 1 };
	char line[1024];
	uint64_t address;
	FILE *listing;
	pid_t child;
	int status;

	CHECK(argc > 2 && (listing = fopen(argv[1], "r")));
	CHECK(!sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &first));
	snprintf(line, sizeof(line), "%d", getpid());
	set("set_ftrace_notrace_pid", line);
	set("buffer_size_kb", "65536");
	set("trace_clock", "counter");
	set("current_tracer", "function");

	CHECK((child = fork()) >= 0);
	if (!child) {
		execvp(argv[2], argv + 2);
		CHECK(!"started");
	}
	while (!waitpid(child, &status, WNOHANG)) {
		drain();
		usleep(100000);
	}
	set("tracing_on", "0");
	drain();

	while (fgets(line, sizeof(line), listing))
		if (sscanf(line, " 0x%" SCNx64, &address) == 1 && calls_of(address))
			printf("%" PRIu64 " %s", calls_of(address), line);
	return status != 0;
}
