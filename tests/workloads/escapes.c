/*
 * Code that a rewritten return address would break.
 *
 *	escapes longjmp		30 calls of may_jump, of which 10 never return
 *	escapes swapcontext	10 calls of change_thread, each ended by another thread
 *	escapes coroutine	20 calls of suspend, each of 2 marks around the 100 of another stack
 *	escapes assembly	the same, with a switch in assembly that has no size or unwind entry
 *	escapes jumps		the same with _longjmp, and 10 calls of jump_within, each of 3 marks
 *	escapes seccomp		20 calls of plain, under an allow-list of system calls
 */

#include "workload.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

static jmp_buf landing;
static ucontext_t coroutine, first_thread, second_thread;
static int jumps, moves;

TARGET void plain(void)
{
	mark(2);
}

TARGET void may_jump(int jump)
{
	mark(2);
	if (jump)
		longjmp(landing, 1);
}

/* To a probe, these calls could be recursion within the abandoned one. */
TARGET void call_from_deeper(void)
{
	volatile char frame[512];

	frame[0] = 0;
	may_jump(frame[0]);
	mark(1);
	may_jump(frame[0]);
	mark(1);
}

TARGET void jump_once(void)
{
	if (setjmp(landing))
		jumps++;
	else
		may_jump(1);
	mark(5);
	call_from_deeper();
	NO_TAIL_CALL();
}

TARGET void change_thread(void)
{
	pid_t before = gettid();

	CHECK(swapcontext(&coroutine, &first_thread) == 0);
	moves += gettid() != before;
}

static void *resume(void *unused)
{
	CHECK(swapcontext(&second_thread, &coroutine) == 0);
	plain();
	return unused;
}

static void move_once(void)
{
	static char stack[1 << 16];
	pthread_t thread;

	CHECK(getcontext(&coroutine) == 0);
	coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	coroutine.uc_link = &second_thread;
	makecontext(&coroutine, change_thread, 0);
	CHECK(swapcontext(&first_thread, &coroutine) == 0);
	mark(5);
	CHECK(pthread_create(&thread, NULL, resume, NULL) == 0);
	CHECK(pthread_join(thread, NULL) == 0);
	plain();
}

TARGET void suspend(void)
{
	mark(1);
	CHECK(swapcontext(&coroutine, &first_thread) == 0);
	mark(1);
}

static void suspend_repeatedly(void)
{
	REPEAT(20)
		suspend();
}

static void take_turns(void)
{
	static char stack[1 << 16];

	CHECK(getcontext(&coroutine) == 0);
	coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	coroutine.uc_link = &first_thread;
	makecontext(&coroutine, suspend_repeatedly, 0);
	REPEAT(21) {
		CHECK(swapcontext(&first_thread, &coroutine) == 0);
		mark(100);
	}
	puts("done");
}

/* Saves the registers that a callee preserves, leaves the stack in *from, and goes on with `to`. */
void switch_stack(void **from, void *to);

#ifdef __x86_64__
#define SAVED_WORDS 8
#define RETURN_WORD 6
asm(".text; .balign 16; .hidden switch_stack; .globl switch_stack; switch_stack:"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
    "mov %rsp, (%rdi); mov %rsi, %rsp;"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
#else
#define SAVED_WORDS 12
#define RETURN_WORD 11
asm(".text; .balign 16; .hidden switch_stack; .globl switch_stack; switch_stack:"
    "stp x19, x20, [sp, #-96]!; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32];"
    "stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80];"
    "mov x2, sp; str x2, [x0]; mov sp, x1;"
    "ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]; ldp x25, x26, [sp, #48];"
    "ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]; ldp x19, x20, [sp], #96; ret");
#endif

static void *own_stack, *other_stack;
static jmp_buf own_place, other_place;

/* Without _FORTIFY_SOURCE's check, which forbids a jump to another stack. */
void unchecked_longjmp(jmp_buf place, int value) asm("_longjmp");

static void leave_by_assembly(void)
{
	switch_stack(&other_stack, own_stack);
}

static void leave_by_jump(void)
{
	if (!_setjmp(other_place))
		unchecked_longjmp(own_place, 1);
}

static void (*leave)(void);

TARGET void suspend_unseen(void)
{
	mark(1);
	leave();
	mark(1);
}

static void suspend_for_ever(void)
{
	for (;;)
		suspend_unseen();
}

static void take_turns_by_assembly(void)
{
	static _Alignas(16) void *stack[1 << 13];
	void **saved = stack + (1 << 13) - SAVED_WORDS;

	leave = leave_by_assembly;
	saved[RETURN_WORD] = suspend_for_ever;
	other_stack = saved;
	REPEAT(20) {
		switch_stack(&own_stack, other_stack);
		mark(100);
	}
	puts("done");
}

TARGET void jump_within(void)
{
	mark(1);
	if (!_setjmp(landing))
		may_jump(1);
}

static void take_turns_by_jumps(void)
{
	static char stack[1 << 16];
	static int turns;

	leave = leave_by_jump;
	CHECK(getcontext(&coroutine) == 0);
	coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	makecontext(&coroutine, suspend_for_ever, 0);
	if (!_setjmp(own_place))
		setcontext(&coroutine);
	mark(100);
	if (++turns < 20)
		unchecked_longjmp(other_place, 1);
	REPEAT(10)
		jump_within();
	puts("done");
}

#define ALLOW(name) \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), \
	BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static void call_in_sandbox(void)
{
	static const char farewell[] = "survived\n";
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		ALLOW(getppid),
		ALLOW(write),
		ALLOW(exit_group),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	struct sock_fprog filter = { sizeof(rules) / sizeof(*rules), rules };

	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
	REPEAT(20)
		plain();
	_exit(write(STDOUT_FILENO, farewell, strlen(farewell)) < 0);
}

int main(int argc, char **argv)
{
	if (is_mode(argc, argv, "coroutine")) {
		take_turns();
	} else if (is_mode(argc, argv, "assembly")) {
		take_turns_by_assembly();
	} else if (is_mode(argc, argv, "jumps")) {
		take_turns_by_jumps();
	} else if (is_mode(argc, argv, "longjmp")) {
		REPEAT(10)
			jump_once();
		/* Shows the probes that the stack has risen above the last abandoned call. */
		plain();
		printf("%d jumps\n", jumps);
	} else if (is_mode(argc, argv, "swapcontext")) {
		REPEAT(10)
			move_once();
		printf("%d moves\n", moves);
	} else if (is_mode(argc, argv, "seccomp")) {
		call_in_sandbox();
	} else {
		return 2;
	}
}
