/*
 * Functions that nest, recurse, and leave by other ways than a return at their end.
 *
 *	shapes		calls each as often as main() says
 *	shapes deep	only lets ping and pong call each other, 300 deep
 *	shapes copy N	only calls memcpy N times
 *	shapes scan N	only calls strcspn N times, every other time with a long set
 */

#include "workload.h"

TARGET void inner(void)
{
	mark(3);
}

TARGET void outer(void)
{
	mark(1);
	inner();
	inner();
	mark(1);
}

TARGET void recurse(int depth)
{
	if (depth > 1)
		recurse(depth - 1);
	mark(1);
}

void pong(int depth);

TARGET void ping(int depth)
{
	if (depth > 1)
		pong(depth - 1);
	mark(1);
}

TARGET void pong(int depth)
{
	if (depth > 1)
		ping(depth - 1);
	mark(1);
}

TARGET void tail_callee(void)
{
	mark(2);
}

TARGET void tail_caller(void)
{
	mark(1);
	tail_callee();
}

TARGET void pointer_jumper(void (*next)(void))
{
	mark(1);
	next();
}

TARGET __attribute__((cold)) void rare_work(void)
{
	mark(4);
}

/* The rare branch goes to with_cold_part.cold. */
TARGET int with_cold_part(int rare)
{
	if (rare) {
		rare_work();
		mark(1);
		return 1;
	}
	mark(1);
	return 0;
}

/* In assembly, because a compiler may always put something before a loop. */
void loop_head(long laps);
void calling_loop_head(long laps);

#define FUNCTION(name, body) \
	__asm__(".pushsection .text\n.balign 16\n.globl " #name "\n.type " #name ", %function\n" \
		#name ":\n.cfi_startproc\n1:\n" body "\n.cfi_endproc\n" \
		".size " #name ", . - " #name "\n.popsection")

#ifdef __aarch64__
FUNCTION(loop_head, "subs x0, x0, #1; b.ne 1b; ret");
FUNCTION(calling_loop_head, "stp x0, x30, [sp, #-16]!; bl tail_callee; ldp x0, x30, [sp], #16;"
			    "subs x0, x0, #1; b.ne 1b; ret");
#else
FUNCTION(loop_head, "dec %rdi; jnz 1b; ret");
FUNCTION(calling_loop_head, "push %rdi; call tail_callee; pop %rdi; dec %rdi; jnz 1b; ret");
#endif

static inline __attribute__((always_inline)) void partly_inlined(void)
{
	mark(5);
}

static inline __attribute__((always_inline)) void wholly_inlined(void)
{
	mark(6);
}

int main(int argc, char **argv)
{
	void (*volatile out_of_line)(void) = partly_inlined;

	if (is_mode(argc, argv, "deep")) {
		ping(300);
		puts("done");
		return 0;
	}
	if (is_mode(argc, argv, "copy")) {
		void *(*volatile copy)(void *, const void *, size_t) = memcpy;
		char word[4];

		REPEAT(atol(argv[2]))
			copy(word, argv[1], sizeof(word));
		puts("done");
		return 0;
	}
	if (is_mode(argc, argv, "scan")) {
		size_t (*volatile scan)(const char *, const char *) = strcspn;

		REPEAT(atol(argv[2]))
			scan(argv[1], turn % 2 ? "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ" : "01");
		puts("done");
		return 0;
	}
	/* The marks between the calls belong to no target. */
	REPEAT(10) {
		outer();
		mark(1);
		tail_caller();
		mark(1);
		pointer_jumper(tail_callee);
		mark(1);
		with_cold_part(turn % 2);
		mark(1);
	}
	REPEAT(5) {
		inner();
		loop_head(7);
		calling_loop_head(7);
		out_of_line();
		partly_inlined();
		wholly_inlined();
	}
	REPEAT(3) {
		recurse(100);
		mark(1);
		ping(10);
	}
	puts("done");
}
