/*
 * Prints 8 times STEP. `steps-1` and `steps-100` differ only in the first instruction of each step.
 */

#include "workload.h"

#define DEFINE(name) TARGET long name(long value) { return value + STEP; }

DEFINE(step0) DEFINE(step1) DEFINE(step2) DEFINE(step3)
DEFINE(step4) DEFINE(step5) DEFINE(step6) DEFINE(step7)

int main(void)
{
	printf("%ld\n", step7(step6(step5(step4(step3(step2(step1(step0(0)))))))));
}
