// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * The benchmark's baselines: probe pairs that do nothing, and the least that counts per call.
 *
 * Nothing is checked and calls cannot overlap, so no real tool could be this simple. Each number
 * of events has a pair of its own, which leaves no loop or test in the code.
 *
 * The bare pairs are the same for a function, whose calls belong to a thread and can nest.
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

#define MAX_DEPTH 16
/* Where arm64's `struct pt_regs` has the stack pointer. */
#define STACK_POINTER 31

struct frame {
	__u64 mark, start, in_callees;
};

struct stack {
	/* A probe on the context switch would keep the offset. */
	__u64 depth, offset;
	struct frame frames[MAX_DEPTH];
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct stack);
} stacks SEC(".maps");

static __always_inline struct stack *own_stack(__u64 flags)
{
	return bpf_task_storage_get(&stacks, bpf_get_current_task_btf(), 0, flags);
}

static __always_inline int push_frame(__u64 mark)
{
	struct tally *tally = own_tally();
	struct stack *stack = own_stack(BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (!tally || !stack)
		return 0;
	struct frame *frame = &stack->frames[stack->depth++ % MAX_DEPTH];

	__sync_fetch_and_add(&tally->calls, 1);
	frame->mark = mark;
	frame->in_callees = 0;
	frame->start = read_event(0) + stack->offset;
	return 0;
}

static __always_inline int pop_frame(__u64 mark)
{
	__u64 now = read_event(0);
	struct tally *tally = own_tally();
	struct stack *stack = own_stack(0);

	if (!tally || !stack || !stack->depth)
		return 0;
	__u64 depth = --stack->depth;
	struct frame *frame = &stack->frames[depth % MAX_DEPTH];
	__u64 total = now + stack->offset - frame->start;

	if (frame->mark != mark)
		return 0;
	__sync_fetch_and_add(&tally->sums[0], total);
	__sync_fetch_and_add(&tally->sums[1], total - frame->in_callees);
	if (depth)
		stack->frames[(depth - 1) % MAX_DEPTH].in_callees += total;
	return 0;
}

SEC("fentry") int entry_kernel(void *ctx)
{
	return push_frame(1);
}

SEC("fexit") int exit_kernel(void *ctx)
{
	return pop_frame(1);
}

SEC("uprobe") int entry_user(__u64 *registers)
{
	return push_frame(registers[STACK_POINTER]);
}

SEC("uprobe") int exit_user(__u64 *registers)
{
	return pop_frame(registers[STACK_POINTER]);
}
