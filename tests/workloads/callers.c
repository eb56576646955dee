/*
 * Functions that call `callee` a known number of times, with a known number of marks in each call.
 *
 *	callers		calls each as often as main() says, which makes 162 marks in all
 *	callers crowd	only calls `callee` from 9,000 places in `crowd`, once from each
 *	callers spin	only has `brief` and `lengthy` call `spinner`, for 100 and 1,000 instructions
 */

#include "workload.h"

TARGET void callee(int marks)
{
	mark(marks);
}

/* From two places, which make one row. */
TARGET void often(void)
{
	callee(1);
	mark(1);
	callee(1);
	NO_TAIL_CALL();
}

TARGET void dearly(void)
{
	callee(20);
	NO_TAIL_CALL();
}

TARGET void jumper(void)
{
	callee(3);
}

/* `callee` returns here, and not to `jumper`. */
TARGET void through_jumper(void)
{
	jumper();
	NO_TAIL_CALL();
}

TARGET void recurse(int depth)
{
	if (depth > 1)
		recurse(depth - 1);
	mark(1);
}

/* The C library calls it. */
TARGET void at_exit(void)
{
	mark(2);
	puts("done");
	NO_TAIL_CALL();
}

TARGET void spinner(unsigned long instructions)
{
	spin(instructions);
}

TARGET void brief(void)
{
	spinner(100);
	NO_TAIL_CALL();
}

TARGET void lengthy(void)
{
	spinner(1000);
	NO_TAIL_CALL();
}

#define TEN(code) code code code code code code code code code code
#define THOUSAND(code) TEN(TEN(TEN(code)))
#define THRICE(code) code code code

TARGET void crowd(void)
{
	THRICE(THRICE(THOUSAND(callee(1);)))
	NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
	CHECK(atexit(at_exit) == 0);
	if (is_mode(argc, argv, "crowd")) {
		crowd();
	} else if (is_mode(argc, argv, "spin")) {
		REPEAT(200) {
			brief();
			lengthy();
		}
	} else {
		REPEAT(15)
			often();
		REPEAT(4)
			dearly();
		REPEAT(5)
			through_jumper();
		REPEAT(2)
			recurse(10);
		REPEAT(25)
			gettid();
		REPEAT(7)
			CHECK(setpgid(0, 0) == 0);
	}
}
