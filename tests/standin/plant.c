// SPDX-License-Identifier: GPL-2.0
/*
 * Decides what a sampled operation was, and where its data came from:
 *
 *	echo "START END PATTERN [DATA...]" > /sys/module/spe_standin/parameters/plant
 *
 * Samples with START <= PC < END (hexadecimal) go through the letters of
 * PATTERN in turn; see operations[]. They go through the DATA addresses in turn
 * too, and use the stack pointer if there are none. The newest rule that matches
 * wins, and "reset" removes all rules. Without a rule, every sample is an L1 load.
 */

#include <linux/module.h>

#include "standin.h"

#define MAX_RULES	32
#define MAX_DATA	16
/* The letter for whatever the sampled instruction really is. Its loads hit L1. */
#define DECODED		'i'

static const struct operation operations[] = {
	/* The latencies are the total, the wait for operands, and the translation. */
	{ '1', LOAD,   L1_ACCESS,              0x0,    4,   1,  1 },
	{ 't', LOAD,   L1_ACCESS | TLB_WALK,   0x0,    4,   1,  1 },
	{ 'T', LOAD,   L1_ACCESS | TLB_WALK,   0x0,   87,   1, 80 },
	{ 'f', LOAD,   L1_ACCESS,              0x0,  207,   1,  1 },
	{ 'w', LOAD,   L1_MISS,                0x8,  512, 500,  1 },
	{ '2', LOAD,   L1_MISS,                0x8,   12,   1,  1 },
	{ '3', LOAD,   BEYOND_L2,              0xb,   90,   1,  1 },
	{ 'p', LOAD,   BEYOND_L2,              0x9,  140,   1,  1 },
	{ 'd', LOAD,   BEYOND_L2,              0xe,  300,   1,  1 },
	{ 'r', LOAD,   BEYOND_L2 | REMOTE,     0xd,  600,   1,  1 },
	{ 'x', LOAD,   BEYOND_L2,              0xe, 4095,   1,  1 },
	{ 's', STORE,  RETIRED | BIT(4),       0,      2,   1,  1 },
	{ 'b', BRANCH, RETIRED,                0,      1,   1 },
	{ 'm', BRANCH, RETIRED | MISPREDICTED, 0,     15,   1 },
	{ 'o', 0,      RETIRED,                0,      1,   1 },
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

static const struct operation *operation_of(char letter)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(operations); i++)
		if (operations[i].letter == letter)
			return &operations[i];
	return NULL;
}

static char letter_of(u32 kind)
{
	return kind == LOAD ? '1' : kind == STORE ? 's' : kind == BRANCH ? 'b' : 'o';
}

const struct operation *planted_at(struct pt_regs *regs, unsigned long *data)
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
	return operation_of(letter == DECODED ? letter_of(kind_at(regs)) : letter);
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
		if (*letter != DECODED && !operation_of(*letter))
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
