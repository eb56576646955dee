// SPDX-License-Identifier: GPL-2.0
/*
 * A stand-in for Arm SPE, for guests under QEMU.
 *
 * It shows user space what arm_spe_pmu shows, and fills the kernel's real AUX
 * ring. A timer takes the place of the sampler, at one nanosecond for each
 * operation of the period. The PC and the time of a record are real. What the
 * operation was, and where its data came from, is planted:
 *
 *	echo "START END PATTERN [DATA...]" > /sys/module/spe_standin/parameters/plant
 *
 * Samples with START <= PC < END (hexadecimal) go through the letters of
 * PATTERN in turn; see operations[]. They go through the DATA addresses in turn
 * too, and use the stack pointer if there are none. The newest rule that matches
 * wins, and "reset" removes all rules. Without a rule, every sample is an L1 load.
 */

#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/random.h>
#include <linux/tracepoint.h>
#include <linux/vmalloc.h>

#include <asm/irq_regs.h>

#define RECORD_SIZE	64
#define WRITE_ALIGN	256	/* Where a transaction may start. */
#define LARGEST_RECORD	128	/* A smaller remainder is padded. */
#define MIN_INTERVAL	1024
#define MAX_PMUS	2
#define MAX_RULES	32
#define MAX_DATA	16

#define TS_ENABLE	BIT_ULL(0)
#define PA_ENABLE	BIT_ULL(1)
#define JITTER		BIT_ULL(16)
#define BRANCHES	BIT_ULL(32)
#define LOADS		BIT_ULL(33)
#define STORES		BIT_ULL(34)

#define RETIRED		BIT(1)
#define L1_ACCESS	(RETIRED | BIT(2) | BIT(4))
#define L1_MISS		(L1_ACCESS | BIT(3))
#define TLB_WALK	BIT(5)
#define MISPREDICTED	BIT(7)
/* Neoverse N1 sets both last-level bits on any load from beyond L2. */
#define BEYOND_L2	(L1_MISS | BIT(8) | BIT(9))
#define REMOTE		BIT(10)
#define FILTERABLE	(BIT(1) | BIT(3) | BIT(5) | BIT(7))

static uint pmus = 1;
module_param(pmus, uint, 0444);
MODULE_PARM_DESC(pmus, "Share the CPUs out among this many arm_spe_N (1 or 2)");

static uint floor_ns = 100000;
module_param(floor_ns, uint, 0644);
MODULE_PARM_DESC(floor_ns, "Never sample more often than this");

static bool context = true;
module_param(context, bool, 0644);
MODULE_PARM_DESC(context, "Write context packets");

static bool collide;
module_param(collide, bool, 0644);
MODULE_PARM_DESC(collide, "Report a collision at each buffer interrupt");

static uint damage_every;
module_param(damage_every, uint, 0644);
MODULE_PARM_DESC(damage_every, "Cut every Nth record short, and report lost data");

static bool lose_pointer;
module_param(lose_pointer, bool, 0644);
MODULE_PARM_DESC(lose_pointer, "End the next transaction as if the write pointer read 0");

static uint l2_records;
module_param(l2_records, uint, 0444);
MODULE_PARM_DESC(l2_records, "Whole records of L2 loads written so far");

static uint overflows;
module_param(overflows, uint, 0444);
MODULE_PARM_DESC(overflows, "Times that a ring had no room");

static DEFINE_RAW_SPINLOCK(tallies_lock);

static void tally(uint *counter)
{
	raw_spin_lock(&tallies_lock);
	++*counter;
	raw_spin_unlock(&tallies_lock);
}

static const struct operation {
	char letter;
	u64 kind;
	u16 events;
	u8 source;	/* In Arm's common table. */
	u16 latency;
} operations[] = {
	{ '1', LOADS,    L1_ACCESS,              0x0,   4 },
	{ 't', LOADS,    L1_ACCESS | TLB_WALK,   0x0,   4 },
	{ '2', LOADS,    L1_MISS,                0x8,  12 },
	{ '3', LOADS,    BEYOND_L2,              0xb,  90 },
	{ 'p', LOADS,    BEYOND_L2,              0x9, 140 },
	{ 'd', LOADS,    BEYOND_L2,              0xe, 300 },
	{ 'r', LOADS,    BEYOND_L2 | REMOTE,     0xd, 600 },
	{ 's', STORES,   RETIRED | BIT(4),       0,     2 },
	{ 'b', BRANCHES, RETIRED,                0,     1 },
	{ 'm', BRANCHES, RETIRED | MISPREDICTED, 0,    15 },
	{ 'o', 0,        RETIRED,                0,     1 },
};

static struct rule {
	unsigned long start, end;
	char pattern[101];
	unsigned int next;
	unsigned long data[MAX_DATA];
	unsigned int data_count, next_data;
} rules[MAX_RULES];
static unsigned int rule_count;
static DEFINE_RAW_SPINLOCK(rules_lock);

struct standin {
	struct pmu pmu;
	cpumask_t cpus;
};
static struct standin standins[MAX_PMUS];

struct ring {
	u8 *bytes;
	size_t size;
	bool overwrites;	/* Its head is then an offset, which is ours to move. */
};

/* One CPU's "hardware". */
struct sampler {
	struct hrtimer timer;
	struct perf_event *event;
	struct perf_output_handle handle;
	size_t written, room;	/* In the open transaction; no room if none is. */
	unsigned int records;
	u64 entered;		/* When the running interrupt reached its tracepoint. */
};
static DEFINE_PER_CPU(struct sampler, samplers);

/* Planting */

static const struct operation *operation_of(char letter)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(operations); i++)
		if (operations[i].letter == letter)
			return &operations[i];
	return NULL;
}

static const struct operation *planted_at(struct pt_regs *regs, unsigned long *data)
{
	unsigned long pc = instruction_pointer(regs);
	char letter = '1';
	int i;

	*data = regs->sp;
	raw_spin_lock(&rules_lock);
	for (i = rule_count - 1; i >= 0; i--) {
		struct rule *rule = &rules[i];

		if (pc < rule->start || pc >= rule->end)
			continue;
		letter = rule->pattern[rule->next++];
		if (!rule->pattern[rule->next])
			rule->next = 0;
		if (rule->data_count)
			*data = rule->data[rule->next_data++ % rule->data_count];
		break;
	}
	raw_spin_unlock(&rules_lock);
	return operation_of(letter);
}

static bool parse_rule(const char *text, struct rule *rule)
{
	const char *letter;
	int used;

	if (sscanf(text, "%lx %lx %100s%n", &rule->start, &rule->end, rule->pattern, &used) != 3)
		return false;
	for (text += used; *skip_spaces(text); text += used)
		if (rule->data_count == MAX_DATA ||
		    sscanf(text, "%lx%n", &rule->data[rule->data_count++], &used) != 1)
			return false;
	for (letter = rule->pattern; *letter; letter++)
		if (!operation_of(*letter))
			return false;
	return true;
}

static int plant(const char *text, const struct kernel_param *param)
{
	bool reset = sysfs_streq(text, "reset");
	struct rule rule = {};
	int error = 0;

	if (!reset && !parse_rule(text, &rule))
		return -EINVAL;

	raw_spin_lock_irq(&rules_lock);
	if (reset)
		rule_count = 0;
	else if (rule_count < MAX_RULES)
		rules[rule_count++] = rule;
	else
		error = -ENOSPC;
	raw_spin_unlock_irq(&rules_lock);
	return error;
}

static const struct kernel_param_ops plant_ops = { .set = plant };
module_param_cb(plant, &plant_ops, NULL, 0200);

/* Gives samples a function in a module to land in. */
static int spin_in_module(const char *text, const struct kernel_param *param)
{
	unsigned int laps;
	int error = kstrtouint(text, 0, &laps);

	while (!error && laps--)
		barrier();
	return error;
}

static const struct kernel_param_ops spin_ops = { .set = spin_in_module };
module_param_cb(spin, &spin_ops, NULL, 0200);

/* Records */

static bool passes_filters(const struct perf_event_attr *attr, const struct operation *op,
			   struct pt_regs *regs)
{
	u64 kinds = attr->config & (BRANCHES | LOADS | STORES);

	if (user_mode(regs) ? attr->exclude_user : attr->exclude_kernel)
		return false;
	return (!kinds || (kinds & op->kind)) && !(attr->config1 & ~(u64)op->events) &&
	       op->latency >= (attr->config2 & 0xfff);
}

/* The header gives the payload's size. */
static void put_packet(u8 *at, u8 header, u64 payload)
{
	*at = header;
	memcpy(at + 1, &payload, 1 << ((header >> 4) & 3));
}

/*
 * A record is of the code that the timer has interrupted, so its time must lie
 * before the handler's. The way in is longer than a quarter of the way here.
 */
static u64 interrupted_at(void)
{
	u64 entered = this_cpu_read(samplers.entered);

	return entered - (read_sysreg(cntvct_el0) - entered) / 4 - 1;
}

/* Packets sit where Neoverse N1 puts them, with padding between. */
static void encode(u8 *record, const struct perf_event_attr *attr, const struct operation *op,
		   struct pt_regs *regs, unsigned long data)
{
	u64 address_bits = GENMASK_ULL(55, 0);
	u64 level = user_mode(regs) ? 0 : read_sysreg(CurrentEL) >> 2;
	u64 pc = (instruction_pointer(regs) & address_bits) | BIT_ULL(63) | level << 61;

	memset(record, 0, RECORD_SIZE);
	put_packet(record, 0xb0, pc);
	if (context)
		put_packet(record + 14, 0x64, task_pid_nr(current));
	if (op->kind & (LOADS | STORES)) {
		put_packet(record + 19, 0x49, op->kind == STORES);
		put_packet(record + 30, 0xb2, data & address_bits);
		put_packet(record + 39, 0x9a, 1);
		if (attr->config & PA_ENABLE)
			put_packet(record + 42, 0xb3, (u32)data | BIT_ULL(63));
	} else if (op->kind == BRANCHES) {
		put_packet(record + 19, 0x4a, 1);
		put_packet(record + 30, 0xb1, pc + 4);
	} else {
		put_packet(record + 19, 0x48, 0);
	}
	put_packet(record + 21, 0x52, op->events);
	put_packet(record + 24, 0x99, 1);
	put_packet(record + 27, 0x98, op->latency);
	if (op->kind == LOADS)
		put_packet(record + 51, 0x43, op->source);
	if (attr->config & TS_ENABLE)
		put_packet(record + 55, 0x71, interrupted_at());
	else
		record[RECORD_SIZE - 1] = 0x01;
}

/* The AUX ring */

static u8 *ring_head(struct perf_output_handle *handle)
{
	struct ring *ring = perf_get_aux(handle);

	return ring->bytes + handle->head % ring->size;
}

/* Moves the head without a PERF_RECORD_AUX. Never crosses the ring's end. */
static void pad(struct perf_output_handle *handle, size_t bytes)
{
	memset(ring_head(handle), 0, bytes);
	perf_aux_output_skip(handle, bytes);
}

/* Hardware stops at a page boundary: the ring's end, before the tail, or after the watermark. */
static size_t room_at_head(struct perf_output_handle *handle)
{
	struct ring *ring = perf_get_aux(handle);
	u64 head = handle->head;
	u64 limit = min_t(u64, round_up(head + 1, ring->size),
			  round_down(head + handle->size, PAGE_SIZE));

	if (handle->wakeup > head)
		limit = min_t(u64, limit, round_up(handle->wakeup, PAGE_SIZE));
	return limit > head ? limit - head : 0;
}

/* Without a tail to respect, hardware stops at the end of each half, so that each starts on a record. */
static size_t room_in_half(struct perf_output_handle *handle)
{
	struct ring *ring = perf_get_aux(handle);
	size_t half = ring->size / 2, room = half - handle->head % half;

	if (room < LARGEST_RECORD) {
		memset(ring_head(handle), 0, room);
		handle->head += room;
		room = half;
	}
	handle->head %= ring->size;
	return room;
}

static bool overwrites(struct perf_output_handle *handle)
{
	return ((struct ring *)perf_get_aux(handle))->overwrites;
}

static void end_transaction(struct sampler *sampler, u64 flags)
{
	if (lose_pointer) {
		lose_pointer = false;
		sampler->written = -(size_t)ring_head(&sampler->handle);
	}
	if (overwrites(&sampler->handle))
		sampler->handle.head += sampler->written;
	if (flags)
		perf_aux_output_flag(&sampler->handle, flags);
	perf_aux_output_end(&sampler->handle, sampler->written);
	sampler->room = 0;
}

static void begin_transaction(struct sampler *sampler)
{
	struct perf_output_handle *handle = &sampler->handle;
	size_t room;

	sampler->written = 0;
	if (!perf_aux_output_begin(handle, sampler->event)) {
		tally(&overflows);
		return;
	}
	if (overwrites(handle)) {
		sampler->room = room_in_half(handle);
		return;
	}
	pad(handle, min(handle->size, -handle->head % WRITE_ALIGN));
	while ((room = room_at_head(handle)) && room < LARGEST_RECORD)
		pad(handle, room);
	sampler->room = room;
	if (!room) {
		tally(&overflows);
		pad(handle, handle->size);
		end_transaction(sampler, PERF_AUX_FLAG_TRUNCATED);
	}
}

/* Returns whether the record is whole. */
static bool write_record(struct sampler *sampler, const u8 *record)
{
	bool damaged = damage_every && ++sampler->records % damage_every == 0;
	size_t size = damaged ? 4 : RECORD_SIZE;	/* In the middle of the PC packet. */

	memcpy(ring_head(&sampler->handle) + sampler->written, record, size);
	sampler->written += size;
	if (damaged) {
		end_transaction(sampler, PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL);
	} else if (sampler->room - sampler->written < LARGEST_RECORD) {
		end_transaction(sampler, collide ? PERF_AUX_FLAG_COLLISION : 0);
		begin_transaction(sampler);
	}
	return !damaged;
}

static void *setup_aux(struct perf_event *event, void **addresses, int count, bool overwrite)
{
	struct page **pages;
	struct ring *ring;
	int i;

	if (count < 2 || (overwrite && count % 2))
		return NULL;
	ring = kzalloc(sizeof(*ring), GFP_KERNEL);
	pages = kcalloc(count, sizeof(*pages), GFP_KERNEL);
	if (ring && pages) {
		for (i = 0; i < count; i++)
			pages[i] = virt_to_page(addresses[i]);
		ring->bytes = vmap(pages, count, VM_MAP, PAGE_KERNEL);
		ring->size = count * PAGE_SIZE;
		ring->overwrites = overwrite;
	}
	kfree(pages);
	if (ring && ring->bytes)
		return ring;
	kfree(ring);
	return NULL;
}

static void free_aux(void *aux)
{
	struct ring *ring = aux;

	vunmap(ring->bytes);
	kfree(ring);
}

/* Sampling */

static ktime_t next_gap(const struct perf_event_attr *attr)
{
	u64 gap = clamp_t(u64, attr->sample_period & ~0xffULL, MIN_INTERVAL, 0xffffff00);

	gap = max_t(u64, gap, floor_ns);
	return ns_to_ktime(gap + (attr->config & JITTER ? get_random_u32() & 0xff : 0));
}

static enum hrtimer_restart take_sample(struct hrtimer *timer)
{
	struct sampler *sampler = container_of(timer, struct sampler, timer);
	const struct perf_event_attr *attr = &sampler->event->attr;
	struct pt_regs *regs = get_irq_regs();
	unsigned long data;
	const struct operation *op = regs ? planted_at(regs, &data) : NULL;
	u8 record[RECORD_SIZE];

	if (op && passes_filters(attr, op, regs)) {
		encode(record, attr, op, regs, data);
		if (write_record(sampler, record) && op->letter == '2')
			tally(&l2_records);
	}
	if (!sampler->room)
		return HRTIMER_NORESTART;
	/* From now, so that this handler's own time is no part of the period. */
	hrtimer_set_expires(timer, ktime_add(ktime_get(), next_gap(attr)));
	return HRTIMER_RESTART;
}

static int event_init(struct perf_event *event)
{
	struct standin *standin = container_of(event->pmu, struct standin, pmu);

	if (event->attr.type != event->pmu->type)
		return -ENOENT;
	if (event->cpu >= 0 && !cpumask_test_cpu(event->cpu, &standin->cpus))
		return -ENOENT;
	if (event->attr.exclude_idle || event->attr.config1 & ~FILTERABLE)
		return -EOPNOTSUPP;
	return event->attr.freq ? -EINVAL : 0;
}

static void event_start(struct perf_event *event, int flags)
{
	struct sampler *sampler = this_cpu_ptr(&samplers);

	event->hw.state = 0;
	sampler->event = event;
	begin_transaction(sampler);
	if (sampler->room)
		hrtimer_start(&sampler->timer, next_gap(&event->attr), HRTIMER_MODE_REL_PINNED_HARD);
}

static void event_stop(struct perf_event *event, int flags)
{
	struct sampler *sampler = this_cpu_ptr(&samplers);

	if (event->hw.state & PERF_HES_STOPPED)
		return;
	hrtimer_cancel(&sampler->timer);
	if (sampler->room)
		end_transaction(sampler, 0);
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

static int event_add(struct perf_event *event, int flags)
{
	struct standin *standin = container_of(event->pmu, struct standin, pmu);

	if (!cpumask_test_cpu(smp_processor_id(), &standin->cpus))
		return -ENOENT;
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	if (flags & PERF_EF_START)
		event_start(event, PERF_EF_RELOAD);
	return 0;
}

static void event_read(struct perf_event *event)
{
}

/* sysfs */

static ssize_t cpumask_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct standin *standin = container_of(dev_get_drvdata(dev), struct standin, pmu);

	return cpumap_print_to_pagebuf(true, buf, &standin->cpus);
}
static DEVICE_ATTR_RO(cpumask);

static ssize_t fixed_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%s\n", (char *)container_of(attr, struct dev_ext_attribute, attr)->var);
}

#define FIXED(name, text) \
	(&(struct dev_ext_attribute){ __ATTR(name, 0444, fixed_show, NULL), text }.attr.attr)

static struct attribute *top_files[] = { &dev_attr_cpumask.attr, NULL };
static struct attribute *caps_files[] = {
	FIXED(arch_inst, "1"),
	FIXED(count_size, "12"),
	FIXED(ernd, "0"),
	FIXED(min_interval, __stringify(MIN_INTERVAL)),
	NULL,
};
static struct attribute *format_files[] = {
	FIXED(ts_enable, "config:0"),
	FIXED(pa_enable, "config:1"),
	FIXED(pct_enable, "config:2"),
	FIXED(jitter, "config:16"),
	FIXED(branch_filter, "config:32"),
	FIXED(load_filter, "config:33"),
	FIXED(store_filter, "config:34"),
	FIXED(event_filter, "config1:0-63"),
	FIXED(min_latency, "config2:0-11"),
	NULL,
};
static const struct attribute_group *groups[] = {
	&(struct attribute_group){ .attrs = top_files },
	&(struct attribute_group){ .attrs = caps_files, .name = "caps" },
	&(struct attribute_group){ .attrs = format_files, .name = "format" },
	NULL,
};

static void unregister_first(unsigned int count)
{
	while (count--)
		perf_pmu_unregister(&standins[count].pmu);
}

static struct tracepoint *handler_entry;

static void note_entry(void *unused, int irq, void *action)
{
	this_cpu_write(samplers.entered, read_sysreg(cntvct_el0));
}

static void find_handler_entry(struct tracepoint *tracepoint, void *unused)
{
	if (!strcmp(tracepoint->name, "irq_handler_entry"))
		handler_entry = tracepoint;
}

static void stop_noting_entries(void)
{
	tracepoint_probe_unregister(handler_entry, note_entry, NULL);
	tracepoint_synchronize_unregister();
}

static int __init standin_init(void)
{
	static const char *const names[MAX_PMUS] = { "arm_spe_0", "arm_spe_1" };
	unsigned int cpu, i;
	int error;

	if (pmus < 1 || pmus > MAX_PMUS)
		return -EINVAL;
	for_each_kernel_tracepoint(find_handler_entry, NULL);
	if (!handler_entry)
		return -ENOENT;
	error = tracepoint_probe_register_prio(handler_entry, note_entry, NULL, INT_MAX);
	if (error)
		return error;
	for_each_possible_cpu(cpu) {
		struct hrtimer *timer = &per_cpu(samplers, cpu).timer;

		hrtimer_init(timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
		timer->function = take_sample;
		cpumask_set_cpu(cpu, &standins[cpu % pmus].cpus);
	}
	for (i = 0; i < pmus; i++) {
		standins[i].pmu = (struct pmu){
			.module		= THIS_MODULE,
			.capabilities	= PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE,
			.task_ctx_nr	= perf_sw_context,
			.attr_groups	= groups,
			.event_init	= event_init,
			.add		= event_add,
			.del		= event_stop,
			.start		= event_start,
			.stop		= event_stop,
			.read		= event_read,
			.setup_aux	= setup_aux,
			.free_aux	= free_aux,
		};
		error = perf_pmu_register(&standins[i].pmu, names[i], -1);
		if (error) {
			unregister_first(i);
			stop_noting_entries();
			return error;
		}
	}
	return 0;
}
module_init(standin_init);

static void __exit standin_exit(void)
{
	unregister_first(pmus);
	stop_noting_entries();
}
module_exit(standin_exit);

MODULE_DESCRIPTION("Stand-in for Arm SPE that writes planted records");
MODULE_LICENSE("GPL");
