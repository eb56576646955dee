/*
 * Moves its own code to other memory, most often at the same address, as huge-page loaders do.
 *
 *	moves WAY	calls `hot` 5 times, moves it, says "moved", waits for a line or the end of
 *			its input, calls it 1,000 times, and says "survived"
 *
 *	back	maps empty memory over the code, and copies back
 *	heap	the same, from a copy on the heap that is not aligned
 *	remap	moves the copy into place with mremap
 *	file	unmaps the code, and maps a memfd that holds the copy
 *	shared	maps that memfd over the code
 *	beside	runs a copy at another address, from eight threads at once
 *	mirror	the same, through a shared mapping of a memfd
 *	parked	copies the code to the heap, and moves it from there only after the line
 *	parked-file	the same, with a memfd that is not yet mapped
 *	library	moves nothing, but loads and unloads libwork.so, and fails if it is stopped meanwhile
 *
 *	moves read FILE	prints FILE through a private mapping, as git and linkers read
 *	moves parts FILE	the same, a page at a time, and with a mapping that is split
 *	moves later FILE	maps FILE, says "mapped", and at each line says whether it still reads right
 *	moves trap	hits 3 breakpoints of its own, and says how many its handler has seen
 *	moves exec N	runs itself anew N times, each while its other threads enter a copy, and says "survived"
 *	moves watched ARGUMENT...	runs itself with those, and fails if that child is stopped
 */

#include "workload.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

/* A whole number of pages on any kernel. */
#define THREADS 8
#define LENGTH 65536
#define CODE (PROT_READ | PROT_EXEC)
#define DATA (PROT_READ | PROT_WRITE)

static volatile long sum;

/* It names no address, so that a copy runs anywhere. */
TARGET __attribute__((section("moved"), aligned(LENGTH))) void hot(volatile long *sum)
{
	*sum += 2;
	*sum -= 1;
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

static void (*copy_beside(char *code, int is_shared))(volatile long *)
{
	int file = memfd_create("code", 0);
	char *copy;

	CHECK(write(file, code, LENGTH) == LENGTH);
	copy = is_shared ? map(NULL, CODE, MAP_SHARED, file) : memcpy(map_empty(NULL), code, LENGTH);
	CHECK(mprotect(copy, LENGTH, CODE) == 0 && close(file) == 0);
	__builtin___clear_cache(copy, copy + LENGTH);
	return (void (*)(volatile long *))copy;
}

static pthread_barrier_t start;

static void *call_once(void *function)
{
	long own = 0;

	pthread_barrier_wait(&start);
	((void (*)(volatile long *))function)(&own);
	CHECK(own == 1);
	return NULL;
}

static void call_at_once(void *function)
{
	pthread_t threads[THREADS];

	CHECK(pthread_barrier_init(&start, NULL, THREADS) == 0);
	for (int i = 0; i < THREADS; i++)
		CHECK(pthread_create(&threads[i], NULL, call_once, function) == 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

/*
 * The delay differs by round, so that some exec falls between the guard's seizing of two threads.
 * Held threads cannot keep the exec from its CPU, since it is bound there and real-time.
 */
static int exec_meanwhile(long rounds)
{
	struct sched_param normal = { 0 }, urgent = { 1 };
	pthread_t thread;
	cpu_set_t cpus;
	char rest[24];

	if (rounds == 0)
		return puts("survived") < 0;
	memset(&cpus, 0xff, sizeof(cpus));
	CHECK(!sched_setscheduler(0, SCHED_OTHER, &normal) && !sched_setaffinity(0, sizeof(cpus), &cpus));
	CHECK(pthread_barrier_init(&start, NULL, THREADS + 1) == 0);
	void *copy = copy_beside((char *)hot, 0);
	REPEAT(THREADS)
		CHECK(pthread_create(&thread, NULL, call_once, copy) == 0);
	CPU_ZERO(&cpus);
	CPU_SET(0, &cpus);
	CHECK(!sched_setscheduler(0, SCHED_FIFO, &urgent) && !sched_setaffinity(0, sizeof(cpus), &cpus));
	sprintf(rest, "%ld", rounds - 1);
	pthread_barrier_wait(&start);
	usleep(rounds % 20 * 100);
	return execl("/proc/self/exe", "moves", "exec", rest, NULL);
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

static char *map_file(int file, size_t offset, size_t size)
{
	char *mapped = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, offset);

	CHECK(mapped != MAP_FAILED);
	return mapped;
}

static int print_mapped(int file, int in_parts)
{
	size_t size = lseek(file, 0, SEEK_END), step = in_parts ? (size_t)getpagesize() : size;

	for (size_t at = 0; at < size; at += step) {
		char *mapped = map_file(file, at, in_parts ? 2 * step : size);

		CHECK(!in_parts || munmap(mapped + step, step) == 0);
		fwrite(mapped, 1, size - at < step ? size - at : step, stdout);
	}
	return 0;
}

static int compare_later(int file)
{
	size_t size = lseek(file, 0, SEEK_END);
	char *mapped = map_file(file, 0, size), *bytes = malloc(size), line[8];
	struct pollfd input = { .events = POLLIN };
	int has_differed = 0;

	CHECK(pread(file, bytes, size, 0) == (ssize_t)size);
	puts("mapped");
	do {
		while (poll(&input, 1, 1) < 1)
			has_differed |= memcmp(mapped, bytes, size) != 0;
		puts(has_differed || memcmp(mapped, bytes, size) ? "differs" : "same");
	} while (fgets(line, sizeof(line), stdin));
	return 0;
}

static void count_trap(int, siginfo_t *, void *context)
{
	sum++;
#ifdef __aarch64__
	((ucontext_t *)context)->uc_mcontext.pc += 4;
#else
	(void)context;
#endif
}

static int trap(void)
{
	struct sigaction action = { .sa_sigaction = count_trap, .sa_flags = SA_SIGINFO };

	sigaction(SIGTRAP, &action, NULL);
	REPEAT(3)
#ifdef __aarch64__
		__asm__ volatile("brk #5");
#else
		__asm__ volatile("int3");
#endif
	printf("%ld\n", sum);
	return 0;
}

/* As an interactive shell waits for its job. */
static int watch(char **arguments)
{
	int status;

	if (fork() == 0)
		execv("/proc/self/exe", arguments);
	CHECK(waitpid(-1, &status, WUNTRACED | WCONTINUED) > 0);
	return status != 0;
}

int main(int argc, char **argv)
{
	void (*function)(volatile long *) = hot;
	char *code = (char *)hot, *parked = NULL, line[8];
	int parked_file = -1;

	if (is_mode(argc, argv, "read") || is_mode(argc, argv, "parts"))
		return print_mapped(open(argv[2], O_RDONLY), is_mode(argc, argv, "parts"));
	setlinebuf(stdout);
	if (is_mode(argc, argv, "later"))
		return compare_later(open(argv[2], O_RDONLY));
	if (is_mode(argc, argv, "trap"))
		return trap();
	if (is_mode(argc, argv, "exec"))
		return exec_meanwhile(atol(argv[2]));
	if (is_mode(argc, argv, "watched"))
		return watch(argv + 1);
	REPEAT(5)
		hot(&sum);
	if (is_mode(argc, argv, "back"))
		copy_back(code, map_empty(NULL));
	else if (is_mode(argc, argv, "heap"))
		copy_back(code, (char *)malloc(LENGTH + 3) + 3);
	else if (is_mode(argc, argv, "remap"))
		remap(code);
	else if (is_mode(argc, argv, "beside") || is_mode(argc, argv, "mirror"))
		function = copy_beside(code, is_mode(argc, argv, "mirror"));
	else if (is_mode(argc, argv, "parked"))
		parked = memcpy(malloc(LENGTH), code, LENGTH);
	else if (is_mode(argc, argv, "parked-file"))
		CHECK(write(parked_file = memfd_create("code", 0), code, LENGTH) == LENGTH);
	else if (is_mode(argc, argv, "library"))
		use_library();
	else
		through_file(code, is_mode(argc, argv, "file"));
	__builtin___clear_cache(code, code + LENGTH);
	puts("moved");
	CHECK(fgets(line, sizeof(line), stdin) || feof(stdin));
	if (parked)
		CHECK(mprotect(memcpy(map_empty(code), parked, LENGTH), LENGTH, CODE) == 0);
	if (parked_file >= 0)
		map(code, CODE, MAP_PRIVATE, parked_file);
	__builtin___clear_cache(code, code + LENGTH);
	if (function != hot)
		call_at_once(function);
	REPEAT(1000)
		function(&sum);
	CHECK(sum == 1005);
	puts("survived");
}
