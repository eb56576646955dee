/*
 * Two functions of 10,000,000 instructions, called 5 times each beside a busy process. One of them
 * sleeps for 20 ms in its middle.
 *
 *	loops alone	15 calls of the one that does not sleep, and no busy process
 *	loops odd	one call of a loop of three instructions, and no busy process
 *	loops nested	10 calls of `caller`, each with 100 calls of `callee`, which is 1,000 instructions
 */

#include "bystander.h"

TARGET void known_loop(void)
{
	spin(10000000);
}

TARGET void sleeping_loop(void)
{
	spin(5000000);
	CHECK(usleep(20000) == 0);
	spin(5000000);
}

/* A timer that ticks in even numbers of instructions meets each of these three equally often. */
TARGET void odd_loop(void)
{
	for (long left = 50000000; left; left--)
		__asm__ volatile("nop");
}

TARGET void callee(void)
{
	spin(1000);
}

/* The last call is a tail call, so `callee` returns for both. */
TARGET void caller(void)
{
	REPEAT(99)
		callee();
	callee();
}

static void keep_busy(void)
{
	spin(1000);
}

int main(int argc, char **argv)
{
	if (is_mode(argc, argv, "alone")) {
		REPEAT(15)
			known_loop();
		puts("done");
		return 0;
	}
	if (is_mode(argc, argv, "odd")) {
		odd_loop();
		return 0;
	}
	if (is_mode(argc, argv, "nested")) {
		REPEAT(10)
			caller();
		puts("done");
		return 0;
	}
	start_bystander(keep_busy);
	REPEAT(5) {
		known_loop();
		sleeping_loop();
	}
	puts("done");
}
