/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A stand-in for Arm SPE's hardware, for guests under QEMU. Linux's own
 * arm_spe_pmu.c drives it.
 */
#ifndef STANDIN_H
#define STANDIN_H

#include <linux/interrupt.h>
#include <linux/ptrace.h>

#define RECORD_SIZE	64

/* Kinds of operation, as the bits of PMSFCR_EL1 that select them. */
#define BRANCH		BIT(16)
#define LOAD		BIT(17)
#define STORE		BIT(18)

/* Bits of the events packet. */
#define RETIRED		BIT(1)
#define L1_ACCESS	(RETIRED | BIT(2) | BIT(4))
#define L1_MISS		(L1_ACCESS | BIT(3))
#define TLB_WALK	BIT(5)
#define NOT_TAKEN	BIT(6)
#define MISPREDICTED	BIT(7)
/* Neoverse N1 sets both last-level bits on any load from beyond L2. */
#define BEYOND_L2	(L1_MISS | BIT(8) | BIT(9))
#define REMOTE		BIT(10)

/* Bits of PMSCR_EL1. */
#define SAMPLES_USER	BIT(0)
#define SAMPLES_KERNEL	BIT(1)
#define WITH_CONTEXT	BIT(3)
#define WITH_PHYSICAL	BIT(4)
#define WITH_TIME	BIT(5)

struct operation {
	char letter;
	u32 kind;
	u16 events;
	u8 source;	/* In Arm's common table. */
	u16 latency, issue_latency, translation_latency;
};

struct branch {
	unsigned long target;	/* The next instruction if it is not taken. */
	bool is_taken, is_conditional, is_indirect;
};

/* driver.c */
int spe_driver_init(void);
void spe_driver_exit(void);

/* hardware.c: what the driver reaches in place of system registers and an interrupt. */
u64 standin_read(u32 encoding);
void standin_write(u32 encoding, u64 value);
const struct cpumask *standin_cpus(int irq);
int standin_request_irq(int irq, irq_handler_t handler, void __percpu *data);
void standin_free_irq(int irq);
void standin_enable_irq(bool is_enabled);
void standin_count_overflow(void);

/* instruction.c */
u32 kind_at(struct pt_regs *regs);
struct branch branch_at(struct pt_regs *regs);

/* plant.c */
const struct operation *planted_at(struct pt_regs *regs, unsigned long *data);

/* record.c */
void encode(u8 *record, u64 pmscr, const struct operation *op, struct pt_regs *regs,
	    unsigned long data, u64 time);

#endif
