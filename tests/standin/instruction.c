// SPDX-License-Identifier: GPL-2.0
/*
 * Decodes the instruction that the timer has interrupted. It has yet to run, so
 * the saved registers say where a branch will go.
 */

#include <linux/bitfield.h>
#include <linux/uaccess.h>

#include "standin.h"

#define BITS(word, high, low)	((u32)FIELD_GET(GENMASK(high, low), word))

/* 0, which is no instruction, if the code cannot be read. */
static u32 word_at(struct pt_regs *regs)
{
	unsigned long pc = instruction_pointer(regs);
	u32 word = 0;

	if (user_mode(regs))
		copy_from_user_nofault(&word, (void __user *)pc, sizeof(word));
	else
		copy_from_kernel_nofault(&word, (void *)pc, sizeof(word));
	return word;
}

static bool holds(u32 condition, u64 pstate)
{
	bool n = pstate & PSR_N_BIT, z = pstate & PSR_Z_BIT;
	bool c = pstate & PSR_C_BIT, v = pstate & PSR_V_BIT;
	bool tests[] = { z, c, n, v, c && !z, n == v, n == v && !z, true };

	/* An odd condition is the opposite of the one before it, except for the last. */
	return tests[condition >> 1] != (condition & 1 && condition != 15);
}

static long displacement(u32 word, int high, int low)
{
	return 4L * sign_extend32(word >> low, high - low);
}

/* Pointer authentication keeps its signature in the bits above the address. */
static unsigned long unsigned_address(unsigned long address)
{
	unsigned long signature = GENMASK_ULL(63, vabits_actual);

	return address & BIT_ULL(55) ? address | signature : address & ~signature;
}

/* Returns whether the instruction is a branch. */
static bool decode_branch(struct pt_regs *regs, u32 word, struct branch *branch)
{
	unsigned long pc = instruction_pointer(regs);
	u64 tested = pt_regs_read_reg(regs, BITS(word, 4, 0));
	bool wants_nonzero = word & BIT(24);

	*branch = (struct branch){ .is_conditional = true };
	if (BITS(word, 30, 26) == 0x05) {		/* B, BL */
		*branch = (struct branch){ pc + displacement(word, 25, 0), .is_taken = true };
	} else if (BITS(word, 31, 24) == 0x54) {	/* B.cond */
		branch->target = pc + displacement(word, 23, 5);
		branch->is_taken = holds(BITS(word, 3, 0), regs->pstate);
	} else if (BITS(word, 30, 25) == 0x1a) {	/* CBZ, CBNZ */
		branch->target = pc + displacement(word, 23, 5);
		branch->is_taken = !!(word & BIT(31) ? tested : (u32)tested) == wants_nonzero;
	} else if (BITS(word, 30, 25) == 0x1b) {	/* TBZ, TBNZ */
		u32 bit = BITS(word, 31, 31) << 5 | BITS(word, 23, 19);

		branch->target = pc + displacement(word, 18, 5);
		branch->is_taken = (tested >> bit & 1) == wants_nonzero;
	} else if (BITS(word, 31, 25) == 0x6b) {	/* BR, BLR, RET */
		/* RETAA and RETAB name no register, and use the link register. */
		u32 source = BITS(word, 9, 5) == 31 ? 30 : BITS(word, 9, 5);

		*branch = (struct branch){ unsigned_address(regs->regs[source]), .is_taken = true,
					   .is_indirect = true };
	} else {
		return false;
	}
	return true;
}

u32 kind_at(struct pt_regs *regs)
{
	u32 word = word_at(regs);
	struct branch branch;

	if (decode_branch(regs, word, &branch))
		return BRANCH;
	if (!(word & BIT(27)) || word & BIT(25))
		return 0;
	/* A literal is always loaded. So is a single general register with any opc but 0. */
	if (BITS(word, 29, 27) == 3 && !(word & BIT(24)))
		return LOAD;
	if (BITS(word, 29, 26) == 0xe)
		return BITS(word, 23, 22) ? LOAD : STORE;
	return word & BIT(22) ? LOAD : STORE;
}

/* A branch that is planted on another instruction is a conditional one that is not taken. */
struct branch branch_at(struct pt_regs *regs)
{
	struct branch branch;

	decode_branch(regs, word_at(regs), &branch);
	if (!branch.is_taken)
		branch.target = instruction_pointer(regs) + 4;
	return branch;
}
