/* Spends two seconds in code that it has generated in shared memory, and lists in its perf map. */

#include "workload.h"

#include <sys/mman.h>
#include <time.h>

extern char __start_template[], __stop_template[];

/* It refers to nothing outside itself, so it runs at any address. */
static __attribute__((section("template"), used)) void loop(void)
{
	spin(20000000);
}

TARGET void run_generated(void (*code)(void))
{
	code();
	NO_TAIL_CALL();
}

int main(void)
{
	size_t size = __stop_template - __start_template;
	char path[32], *code = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC,
				    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	FILE *map;

	CHECK(code != MAP_FAILED);
	memcpy(code, __start_template, size);
	__builtin___clear_cache(code, code + size);
	sprintf(path, "/tmp/perf-%d.map", getpid());
	CHECK(map = fopen(path, "w"));
	fprintf(map, "%p %zx generated_loop\n", code, size);
	fclose(map);
	while (clock() < 2 * CLOCKS_PER_SEC)
		run_generated((void (*)(void))code);
}
