// SPDX-License-Identifier: GPL-2.0
/*
 * A function in a module, for samples and kprobes to land in. It lies apart
 * from the stand-in, because the agent refuses to probe a PMU's driver.
 *
 *	echo LAPS > /sys/module/spe_spin/parameters/spin
 */

#include <linux/module.h>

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

MODULE_DESCRIPTION("A loop for tests to sample and to probe");
MODULE_LICENSE("GPL");
