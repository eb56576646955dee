/*
 * branchy N        N calls of route(), of which 9 in 10 go to hot() and the others to cold().
 *                  With SPE, their samples are what their instructions really are.
 * branchy work N   2,000 calls of work(), which runs N instructions and a few more.
 */

#include "workload.h"

#include "plant.h"

TARGET long hot(long sum)
{
	return sum * 3 + 1;
}

TARGET long cold(long sum)
{
	return sum / 7 - 5;
}

TARGET long route(long sum, int is_rare)
{
	if (is_rare)
		sum = cold(sum);
	else
		sum = hot(sum) ^ 1;
	NO_TAIL_CALL();
	return sum & 0xffffff;
}

TARGET void work(long instructions)
{
	spin(instructions);
}

int main(int argc, char **argv)
{
	unsigned long random = 1;
	long sum = 0;

	if (is_mode(argc, argv, "work")) {
		REPEAT(2000)
			work(atol(argv[2]));
		return 0;
	}
	if (!access("/sys/module/spe_standin", F_OK))
		plant(hot, "i"), plant(cold, "i"), plant(route, "i");
	REPEAT(atol(argv[1])) {
		random = random * 6364136223846793005 + 1;
		sum = route(sum, (random >> 33) % 10 == 0);
	}
	printf("%ld\n", sum);
}
