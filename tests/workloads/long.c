/*
 * Keeps a call open for as long as it is told to, and answers each line with "done".
 *
 *	enter	begins a call of `lasting`, inside which the next lines are served
 *	mark	makes 100 marks
 *	short	makes a call of `lasting` that has 1 mark
 *	burn	takes a second of CPU time
 *	spin	takes all CPU time from now on
 *	return	ends the call
 *	jump	leaves it with longjmp
 *	deeper	serves the next lines from far down the stack
 */

#include "workload.h"

#include <setjmp.h>
#include <time.h>

static jmp_buf landing;

static void serve(void);

TARGET void lasting(int is_short)
{
	if (is_short)
		mark(1);
	else
		serve();
	NO_TAIL_CALL();
}

TARGET void deeper(void)
{
	volatile char frame[512];

	frame[0] = 0;
	serve();
	frame[1] = frame[0];
}

static double cpu_seconds(void)
{
	struct timespec time;

	CHECK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time) == 0);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void serve(void)
{
	static char line[16];

	for (puts("done"); fgets(line, sizeof(line), stdin); puts("done")) {
		if (!strcmp(line, "enter\n")) {
			if (!setjmp(landing))
				lasting(0);
		} else if (!strcmp(line, "mark\n")) {
			mark(100);
		} else if (!strcmp(line, "short\n")) {
			lasting(1);
		} else if (!strcmp(line, "burn\n")) {
			for (double end = cpu_seconds() + 1; cpu_seconds() < end;)
				spin(1000000);
		} else if (!strcmp(line, "spin\n")) {
			for (;;)
				spin(1000000);
		} else if (!strcmp(line, "return\n")) {
			return;
		} else if (!strcmp(line, "jump\n")) {
			longjmp(landing, 1);
		} else {
			deeper();
		}
	}
	exit(0);
}

int main(void)
{
	setlinebuf(stdout);
	serve();
}
