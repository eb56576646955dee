/*
 * Moves its own code to other memory at the same address, as huge-page loaders do.
 *
 *	moves WAY	calls `hot` 5 times, moves it, says "moved", waits for a line or the end of
 *			its input, calls it 1,000 times, and says "survived"
 *
 *	back	maps empty memory over the code, and copies back
 *	heap	the same, from a copy on the heap that is not aligned
 *	remap	moves the copy into place with mremap
 *	file	unmaps the code, and maps a memfd that holds the copy
 *	shared	maps that memfd over the code
 *	library	moves nothing, but loads and unloads libwork.so, and fails if it is stopped meanwhile
 *
 *	moves read FILE	prints FILE through a private mapping, as git and linkers read
 */

#include "workload.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

/* A whole number of pages on any kernel. */
#define LENGTH 65536
#define CODE (PROT_READ | PROT_EXEC)
#define DATA (PROT_READ | PROT_WRITE)

static volatile long sum;

TARGET __attribute__((section("moved"), aligned(LENGTH))) void hot(long amount)
{
	sum += amount;
}
__asm__(".pushsection moved, \"ax\"; .subsection 1; .balign 65536; .popsection");

static void *map(void *address, int protection, int flags, int file)
{
	void *mapped = mmap(address, LENGTH, protection, flags | (address ? MAP_FIXED : 0), file, 0);

	CHECK(mapped != MAP_FAILED);
	return mapped;
}

static void *map_empty(void *address)
{
	return map(address, DATA, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static void copy_back(char *code, char *copy)
{
	memcpy(copy, code, LENGTH);
	memcpy(map_empty(code), copy, LENGTH);
	CHECK(mprotect(code, LENGTH, CODE) == 0);
}

static void remap(char *code)
{
	char *copy = memcpy(map_empty(NULL), code, LENGTH);

	CHECK(mprotect(copy, LENGTH, CODE) == 0);
	CHECK(mremap(copy, LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED, code) == code);
}

static void through_file(char *code, int unmaps_first)
{
	int file = memfd_create("code", 0);

	CHECK(write(file, code, LENGTH) == LENGTH);
	CHECK(!unmaps_first || munmap(code, LENGTH) == 0);
	map(code, CODE, unmaps_first ? MAP_PRIVATE : MAP_SHARED, file);
}

static void use_library(void)
{
	signal(SIGCONT, _exit);
	REPEAT(3) {
		void *library = dlopen("libwork.so", RTLD_NOW);

		CHECK(library != NULL);
		((void (*)(void))dlsym(library, "library_work"))();
		CHECK(dlclose(library) == 0);
	}
}

static int print_mapped(const char *path)
{
	int file = open(path, O_RDONLY);
	size_t size = lseek(file, 0, SEEK_END);
	void *mapped = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);

	CHECK(mapped != MAP_FAILED);
	return fwrite(mapped, 1, size, stdout) != size;
}

int main(int argc, char **argv)
{
	char *code = (char *)hot, line[8];

	if (is_mode(argc, argv, "read"))
		return print_mapped(argv[2]);
	setlinebuf(stdout);
	REPEAT(5)
		hot(1);
	if (is_mode(argc, argv, "back"))
		copy_back(code, map_empty(NULL));
	else if (is_mode(argc, argv, "heap"))
		copy_back(code, (char *)malloc(LENGTH + 3) + 3);
	else if (is_mode(argc, argv, "remap"))
		remap(code);
	else if (is_mode(argc, argv, "library"))
		use_library();
	else
		through_file(code, is_mode(argc, argv, "file"));
	__builtin___clear_cache(code, code + LENGTH);
	puts("moved");
	CHECK(fgets(line, sizeof(line), stdin) || feof(stdin));
	REPEAT(1000)
		hot(1);
	CHECK(sum == 1005);
	puts("survived");
}
