// SPDX-License-Identifier: GPL-2.0
/*
 * SPE's registers, sampler and interrupt, on each CPU.
 *
 * A timer takes the place of the sampler, at one nanosecond for each operation
 * of the period. The PC and the time of a record are real. The rest is planted.
 */

#include <linux/hrtimer.h>
#include <linux/irq_work.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/random.h>
#include <linux/tracepoint.h>
#include <linux/version.h>

#include <asm/irq_regs.h>

#include "standin.h"

#define MAX_PMUS	2

/* SPE's first version, in ID_AA64DFR0_EL1. */
#define VERSION		BIT_ULL(32)
/* PMBIDR_EL1: writing starts at a multiple of 256 bytes. */
#define BUFFER_ID	8
#define LARGEST_RECORD	128
/* PMSIDR_EL1: all three filters, data sources, a least period of 1024 and 12-bit latencies. */
#define SAMPLER_ID	(GENMASK(4, 0) | 4 << 8 | ilog2(LARGEST_RECORD) << 12 | 2 << 16)
#define FILTERABLE	(RETIRED | BIT(3) | TLB_WALK | MISPREDICTED)

/* PMSFCR_EL1 */
#define BY_EVENTS	BIT(0)
#define BY_KIND		BIT(1)
#define BY_LATENCY	BIT(2)
/* PMSIRR_EL1 */
#define JITTER		BIT(0)
#define PERIOD		GENMASK(31, 8)
/* PMBLIMITR_EL1 */
#define BUFFER_ON	BIT(0)
#define LIMIT		GENMASK_ULL(63, 12)
/* PMBSR_EL1 */
#define BUFFER_FULL	1
#define COLLIDED	BIT(16)
#define NEEDS_SERVICE	BIT(17)
#define DATA_LOST	BIT(19)

static uint pmus = 1;
module_param(pmus, uint, 0444);
MODULE_PARM_DESC(pmus, "Share the CPUs out among this many arm_spe_N (1 or 2)");

static uint floor_ns = 100000;
module_param(floor_ns, uint, 0644);
MODULE_PARM_DESC(floor_ns, "Never sample more often than this");

static bool context = true;
module_param(context, bool, 0644);
MODULE_PARM_DESC(context, "Write the context packets that the driver asks for");

static uint collide_under;
module_param(collide_under, uint, 0644);
MODULE_PARM_DESC(collide_under, "Report collisions while the period is shorter than this");

static uint damage_every;
module_param(damage_every, uint, 0644);
MODULE_PARM_DESC(damage_every, "Cut every Nth record short, and report lost data");

static bool lose_pointer;
module_param(lose_pointer, bool, 0644);
MODULE_PARM_DESC(lose_pointer, "Make the write pointer read 0 once, as after a power-down");

static uint l2_records;
module_param(l2_records, uint, 0444);
MODULE_PARM_DESC(l2_records, "Whole records of L2 loads written so far");

static uint overflows;
module_param(overflows, uint, 0444);
MODULE_PARM_DESC(overflows, "Times that a ring had no room");

static uint period;
module_param(period, uint, 0444);
MODULE_PARM_DESC(period, "The period that the driver has set last");

static DEFINE_RAW_SPINLOCK(tallies_lock);

static void tally(uint *counter)
{
	raw_spin_lock(&tallies_lock);
	++*counter;
	raw_spin_unlock(&tallies_lock);
}

void standin_count_overflow(void)
{
	tally(&overflows);
}

static struct unit {
	struct platform_device *device;
	cpumask_t cpus;
	irq_handler_t handler;
	void __percpu *handler_data;
} units[MAX_PMUS];

struct sampler {
	u64 pmscr, pmsicr, pmsirr, pmsfcr, pmsevfr, pmslatfr, pmblimitr, pmbptr, pmbsr;
	struct hrtimer timer;
	struct irq_work interrupt;
	bool may_interrupt;
	unsigned int records;
	u64 entered;		/* When the running interrupt reached its tracepoint. */
};
static DEFINE_PER_CPU(struct sampler, samplers);

/* The interrupt */

const struct cpumask *standin_cpus(int irq)
{
	return &units[irq].cpus;
}

int standin_request_irq(int irq, irq_handler_t handler, void __percpu *data)
{
	units[irq].handler = handler;
	units[irq].handler_data = data;
	return 0;
}

void standin_free_irq(int irq)
{
	unsigned int cpu;

	for_each_cpu(cpu, &units[irq].cpus)
		irq_work_sync(&per_cpu(samplers, cpu).interrupt);
}

void standin_enable_irq(bool is_enabled)
{
	this_cpu_write(samplers.may_interrupt, is_enabled);
}

static void interrupt(struct irq_work *work)
{
	struct sampler *sampler = container_of(work, struct sampler, interrupt);
	int irq = smp_processor_id() % pmus;

	if (sampler->may_interrupt && sampler->pmbsr & NEEDS_SERVICE)
		units[irq].handler(irq, this_cpu_ptr(units[irq].handler_data));
}

/* Sampling */

static u64 next_gap(const struct sampler *sampler)
{
	u64 gap = max_t(u64, sampler->pmsirr & PERIOD, floor_ns);

	return gap + (sampler->pmsirr & JITTER ? get_random_u32() & 0xff : 0);
}

static bool passes_filters(const struct sampler *sampler, const struct operation *op,
			   struct pt_regs *regs)
{
	u64 filters = sampler->pmsfcr;

	return sampler->pmscr & (user_mode(regs) ? SAMPLES_USER : SAMPLES_KERNEL) &&
	       !(filters & BY_KIND && !(filters & op->kind)) &&
	       !(filters & BY_EVENTS && sampler->pmsevfr & ~(u64)op->events) &&
	       !(filters & BY_LATENCY && op->latency < sampler->pmslatfr);
}

/*
 * A record is of the code that the timer has interrupted, so its time must lie
 * before the handler's. The way in is longer than a quarter of the way here.
 */
static u64 interrupted_at(const struct sampler *sampler)
{
	return sampler->entered - (read_sysreg(cntvct_el0) - sampler->entered) / 4 - 1;
}

static void write_record(struct sampler *sampler, const struct operation *op, struct pt_regs *regs,
			 unsigned long data)
{
	bool damaged = damage_every && ++sampler->records % damage_every == 0;
	size_t size = damaged ? 4 : RECORD_SIZE;	/* In the middle of the PC packet. */
	u64 pmscr = context ? sampler->pmscr : sampler->pmscr & ~WITH_CONTEXT;
	u8 record[RECORD_SIZE];

	encode(record, pmscr, op, regs, data, interrupted_at(sampler));
	memcpy((void *)sampler->pmbptr, record, size);
	sampler->pmbptr += size;
	if (!damaged && op->letter == '2')
		tally(&l2_records);
	/* Only the driver clears this bit, and only when it serves the buffer. */
	if ((sampler->pmsirr & PERIOD) < collide_under)
		sampler->pmbsr |= COLLIDED;
	if (damaged || sampler->pmbptr + LARGEST_RECORD > (sampler->pmblimitr & LIMIT)) {
		sampler->pmbsr |= NEEDS_SERVICE | BUFFER_FULL | (damaged ? DATA_LOST : 0);
		irq_work_queue(&sampler->interrupt);
	}
}

static enum hrtimer_restart take_sample(struct hrtimer *timer)
{
	struct sampler *sampler = container_of(timer, struct sampler, timer);
	struct pt_regs *regs = get_irq_regs();

	if (regs && sampler->pmblimitr & BUFFER_ON && !(sampler->pmbsr & NEEDS_SERVICE)) {
		unsigned long data;
		const struct operation *op = planted_at(regs, &data);

		if (passes_filters(sampler, op, regs))
			write_record(sampler, op, regs, data);
	}
	/* From now, so that this handler's own time is no part of the period. */
	hrtimer_set_expires(timer, ktime_add_ns(ktime_get(), next_gap(sampler)));
	return HRTIMER_RESTART;
}

/* PMSICR_EL1 holds the countdown to the next sample while sampling is off. */
static void set_control(struct sampler *sampler, u64 pmscr)
{
	if (hrtimer_try_to_cancel(&sampler->timer) > 0)
		sampler->pmsicr = max_t(s64, hrtimer_get_expires(&sampler->timer) - ktime_get(), 1);
	sampler->pmscr = pmscr;
	if (pmscr & (SAMPLES_USER | SAMPLES_KERNEL))
		hrtimer_start(&sampler->timer, sampler->pmsicr ?: next_gap(sampler),
			      HRTIMER_MODE_REL_PINNED_HARD);
}

/* Registers */

static u64 *stored(struct sampler *sampler, u32 encoding)
{
	switch (encoding) {
	case SYS_PMSICR_EL1:	return &sampler->pmsicr;
	case SYS_PMSIRR_EL1:	return &sampler->pmsirr;
	case SYS_PMSFCR_EL1:	return &sampler->pmsfcr;
	case SYS_PMSEVFR_EL1:	return &sampler->pmsevfr;
	case SYS_PMSLATFR_EL1:	return &sampler->pmslatfr;
	case SYS_PMBLIMITR_EL1:	return &sampler->pmblimitr;
	case SYS_PMBPTR_EL1:	return &sampler->pmbptr;
	case SYS_PMBSR_EL1:	return &sampler->pmbsr;
	}
	/* A CPU would take an undefined instruction. */
	panic("the stand-in for SPE has no register %#x", encoding);
}

u64 standin_read(u32 encoding)
{
	switch (encoding) {
	case SYS_ID_AA64DFR0_EL1:	return VERSION;
	case SYS_PMBIDR_EL1:		return BUFFER_ID;
	case SYS_PMSIDR_EL1:		return SAMPLER_ID;
	}
	if (encoding == SYS_PMBPTR_EL1 && xchg(&lose_pointer, false))
		return 0;
	return *stored(this_cpu_ptr(&samplers), encoding);
}

void standin_write(u32 encoding, u64 value)
{
	struct sampler *sampler = this_cpu_ptr(&samplers);

	if (encoding == SYS_PMSCR_EL1)
		return set_control(sampler, value);
	if (encoding == SYS_PMSIRR_EL1)
		period = value & PERIOD;
	*stored(sampler, encoding) = encoding == SYS_PMSEVFR_EL1 ? value & FILTERABLE : value;
}

/* The module */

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

static void __init set_up(struct sampler *sampler)
{
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 13, 0)
	hrtimer_setup(&sampler->timer, take_sample, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
#else
	hrtimer_init(&sampler->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	sampler->timer.function = take_sample;
#endif
	sampler->interrupt = IRQ_WORK_INIT_HARD(interrupt);
}

static void remove_hardware(void)
{
	unsigned int i;

	for (i = 0; i < pmus; i++)
		platform_device_unregister(units[i].device);
	tracepoint_probe_unregister(handler_entry, note_entry, NULL);
	tracepoint_synchronize_unregister();
}

static int __init standin_init(void)
{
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
		set_up(&per_cpu(samplers, cpu));
		cpumask_set_cpu(cpu, &units[cpu % pmus].cpus);
	}
	/* ACPI gives the device this name. */
	for (i = 0; i < pmus && !error; i++) {
		units[i].device = platform_device_register_simple("arm,spe-v1", i, NULL, 0);
		error = PTR_ERR_OR_ZERO(units[i].device);
	}
	error = error ?: spe_driver_init();
	if (error)
		remove_hardware();
	return error;
}
module_init(standin_init);

static void __exit standin_exit(void)
{
	spe_driver_exit();
	remove_hardware();
}
module_exit(standin_exit);
