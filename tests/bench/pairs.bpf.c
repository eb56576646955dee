// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * The benchmark's baselines: probe pairs that do nothing, and the least that counts per call.
 *
 * Nothing is checked and calls cannot overlap, so no real tool could be this simple. Each number
 * of events has a pair of its own, which leaves no loop or test in the code.
 */

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#define MAX_EVENTS 4

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct tally {
	__u64 calls;
	__u64 sums[MAX_EVENTS];
	__u64 starts[MAX_EVENTS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct tally);
} tallies SEC(".maps");

/* An array for each event, indexed by CPU, saves computing an index. */
struct counters {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
};

struct counters event_0 SEC(".maps"), event_1 SEC(".maps");
struct counters event_2 SEC(".maps"), event_3 SEC(".maps");

static __always_inline __u64 read_event(int event)
{
	void *map = event == 0 ? &event_0 : event == 1 ? &event_1 : event == 2 ? &event_2 : &event_3;

	return bpf_perf_event_read(map, BPF_F_CURRENT_CPU);
}

static __always_inline struct tally *own_tally(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&tallies, &only);
}

static __always_inline void begin_call(int events)
{
	struct tally *tally = own_tally();

	if (!tally)
		return;
#pragma unroll
	for (int event = 0; event < events; event++)
		tally->starts[event] = read_event(event);
}

static __always_inline void end_call(int events)
{
	struct tally *tally = own_tally();

	if (!tally)
		return;
#pragma unroll
	for (int event = 0; event < events; event++)
		tally->sums[event] += read_event(event) - tally->starts[event];
	tally->calls++;
}

#define PAIR(events) \
	SEC("fentry") int entry_##events(void *ctx) \
	{ \
		if (events) \
			begin_call(events); \
		return 0; \
	} \
	SEC("fexit") int exit_##events(void *ctx) \
	{ \
		if (events) \
			end_call(events); \
		return 0; \
	}

PAIR(0)
PAIR(1)
PAIR(2)
PAIR(4)
