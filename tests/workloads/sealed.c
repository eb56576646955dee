/* `outer` runs 100 times, and calls functions whose returns authenticate in each way on arm64. */

#include "workload.h"

TARGET void leaf(volatile char *bytes)
{
	bytes[0] = 1;
}

#define WITH_FRAME(name, size) \
	TARGET void name(void) \
	{ \
		volatile char bytes[size]; \
\
		spin(1000); \
		leaf(bytes); \
		NO_TAIL_CALL(); \
	}

WITH_FRAME(small, 16)
WITH_FRAME(medium, 2000)
WITH_FRAME(large, 20000)

TARGET void outer(void)
{
	small();
	medium();
	large();
	NO_TAIL_CALL();
}

int main(void)
{
	REPEAT(100)
		outer();
	puts("done");
}
