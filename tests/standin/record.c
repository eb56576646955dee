// SPDX-License-Identifier: GPL-2.0
/* Encodes a record. Packets sit where Neoverse N1 puts them, with padding between. */

#include <linux/string.h>

#include "standin.h"

#define ADDRESS_BITS	GENMASK_ULL(55, 0)
#define NON_SECURE	BIT_ULL(63)

/* The header gives the payload's size. */
static void put_packet(u8 *at, u8 header, u64 payload)
{
	*at = header;
	memcpy(at + 1, &payload, 1 << ((header >> 4) & 3));
}

void encode(u8 *record, u64 pmscr, const struct operation *op, struct pt_regs *regs,
	    unsigned long data, u64 time)
{
	u64 kernel_level = read_sysreg(CurrentEL) >> 2;
	u64 state = NON_SECURE | (user_mode(regs) ? 0 : kernel_level) << 61;
	u16 events = op->events;

	memset(record, 0, RECORD_SIZE);
	put_packet(record, 0xb0, (instruction_pointer(regs) & ADDRESS_BITS) | state);
	if (pmscr & WITH_CONTEXT)
		put_packet(record + 14, 0x64 | (kernel_level == 2), read_sysreg(contextidr_el1));
	if (op->kind & (LOAD | STORE)) {
		put_packet(record + 19, 0x49, op->kind == STORE);
		put_packet(record + 30, 0xb2, data & ADDRESS_BITS);
		put_packet(record + 39, 0x9a, op->translation_latency);
		if (pmscr & WITH_PHYSICAL)
			put_packet(record + 42, 0xb3, (u32)data | NON_SECURE);
	} else if (op->kind == BRANCH) {
		struct branch branch = branch_at(regs);

		put_packet(record + 19, 0x4a, branch.is_conditional | branch.is_indirect << 1);
		put_packet(record + 30, 0xb1, (branch.target & ADDRESS_BITS) | state);
		events |= branch.is_taken ? 0 : NOT_TAKEN;
	} else {
		put_packet(record + 19, 0x48, 0);
	}
	put_packet(record + 21, 0x52, events);
	put_packet(record + 24, 0x99, op->issue_latency);
	put_packet(record + 27, 0x98, op->latency);
	if (op->kind == LOAD)
		put_packet(record + 51, 0x43, op->source);
	if (pmscr & WITH_TIME)
		put_packet(record + 55, 0x71, time);
	else
		record[RECORD_SIZE - 1] = 0x01;
}
