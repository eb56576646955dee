// SPDX-License-Identifier: GPL-2.0
/*
 * Compiles Linux's unmodified SPE driver against the stand-in's registers and
 * interrupt. xtask fetches arm_spe_pmu.c from Debian's source of the guest's kernel.
 */

/* The driver's headers come first, so that the macros below reach only the driver. */
#include <linux/cpuhotplug.h>
#include <linux/irq.h>
#include <linux/module.h>
#include <linux/of_address.h>
#include <linux/of_device.h>
#include <linux/perf/arm_pmu.h>
#include <linux/perf_event.h>
#include <linux/platform_device.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "standin.h"

#undef read_sysreg_s
#undef write_sysreg_s
#undef read_cpuid
#define read_sysreg_s(encoding)		standin_read(encoding)
#define write_sysreg_s(value, encoding)	standin_write(encoding, value)
#define read_cpuid(name)		standin_read(SYS_##name)

/* A device's number serves as that of its interrupt. */
#define platform_get_irq(device, index)	((device)->id)
#define platform_get_irq_affinity(device, index, cpus) \
	(*(cpus) = standin_cpus((device)->id), (device)->id)
#define irq_get_percpu_devid_partition(irq, cpus) (cpumask_copy(cpus, standin_cpus(irq)), 0)
#define irq_is_percpu(irq)		true
#define request_percpu_irq(irq, handler, name, data) standin_request_irq(irq, handler, data)
#define request_percpu_irq_affinity(irq, handler, name, cpus, data) \
	standin_request_irq(irq, handler, data)
#define free_percpu_irq(irq, data)	standin_free_irq(irq)
#define enable_percpu_irq(irq, type)	((void)(irq), standin_enable_irq(true))
#define disable_percpu_irq(irq)		((void)(irq), standin_enable_irq(false))

/* These two only watch for a ring without room, which tests wait for. */
static void *watched_begin(struct perf_output_handle *handle, struct perf_event *event)
{
	void *buffer = perf_aux_output_begin(handle, event);

	if (!buffer)
		standin_count_overflow();
	return buffer;
}

static void watched_flag(struct perf_output_handle *handle, u64 flags)
{
	if (flags == PERF_AUX_FLAG_TRUNCATED)
		standin_count_overflow();
	perf_aux_output_flag(handle, flags);
}

#define perf_aux_output_begin	watched_begin
#define perf_aux_output_flag	watched_flag

#undef module_init
#undef module_exit
#define module_init(function)	int __init spe_driver_init(void) { return function(); }
#define module_exit(function)	void __exit spe_driver_exit(void) { function(); }

#undef pr_fmt
#include "arm_spe_pmu.c"
