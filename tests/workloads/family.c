/*
 * Forks, starts threads and executes another program, having told the stand-in SPE driver what
 * each function's instructions are. Every task has a name and a function of its own:
 *
 *	family		parent_loads from L2, far_loads in a library from DRAM, and every_kind
 *	worker		two threads, with thread_loads from the last-level cache
 *	child		child_loads from a peer, in the mappings that it inherited
 *	family-fixed	what the child then executes, with exec_loads from another socket
 *
 *	family alone	only the first of these
 */

#include "plant.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define BUSY(name) \
	TARGET void name(void) \
	{ \
		spin(20000000); \
	}

BUSY(parent_loads)
BUSY(every_kind)
BUSY(thread_loads)
BUSY(child_loads)
BUSY(exec_loads)

static void *work(void *unused)
{
	CHECK(prctl(PR_SET_NAME, "worker") == 0);
	thread_loads();
	return unused;
}

static void be_parent(void)
{
	void *library = dlopen("libwork.so", RTLD_NOW);
	void (*far_loads)(void);

	CHECK(library && (far_loads = dlsym(library, "_ZN7library9far_loadsEv")));
	plant(parent_loads, "2");
	plant(far_loads, "d");
	plant(every_kind, "1t23pdrsbmo");
	parent_loads();
	REPEAT(50)
		far_loads();
	every_kind();
}

static void be_child(void)
{
	CHECK(prctl(PR_SET_NAME, "child") == 0);
	child_loads();
	CHECK(execlp("family-fixed", "family-fixed", "executed", NULL) == 0);
}

static void be_family(void)
{
	pthread_t workers[2];
	pid_t child;
	int status;

	plant(thread_loads, "3");
	plant(child_loads, "p");
	CHECK((child = fork()) >= 0);
	if (!child)
		be_child();
	REPEAT(2)
		CHECK(pthread_create(&workers[turn], NULL, work, NULL) == 0);
	be_parent();
	REPEAT(2)
		CHECK(pthread_join(workers[turn], NULL) == 0);
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv)
{
	if (is_mode(argc, argv, "executed")) {
		plant(exec_loads, "r");
		exec_loads();
	} else if (is_mode(argc, argv, "alone")) {
		be_parent();
	} else {
		be_family();
	}
}
