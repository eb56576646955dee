/*
 * Calls near_loads 50 times, having told the stand-in SPE driver what its instructions are:
 * 200,000 L2 loads of its own, and 400,000 DRAM loads in a library that is opened late.
 *
 *	loads sleep	each call also sleeps, while a bystander runs that library and remote loads
 */

#include "bystander.h"
#include "plant.h"

static void (*far_loads)(void);

TARGET void near_loads(int sleeps)
{
	spin(100000);
	far_loads();
	if (sleeps)
		CHECK(usleep(2000) == 0);
	spin(100000);
}

TARGET void remote_loads(void)
{
	spin(100000);
	far_loads();
	NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
	void *library = dlopen("libwork.so", RTLD_NOW);
	int sleeps = is_mode(argc, argv, "sleep");

	CHECK(library && (far_loads = dlsym(library, "_ZN7library9far_loadsEv")));
	plant(near_loads, "2");
	plant(far_loads, "d");
	plant(remote_loads, "r");
	if (sleeps)
		start_bystander(remote_loads);
	REPEAT(50)
		near_loads(sleeps);
	puts("done");
}
