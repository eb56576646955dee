/*
 * Code that a rewritten return address would break.
 *
 *	escapes longjmp		30 calls of may_jump, of which 10 never return
 *	escapes swapcontext	10 calls of change_thread, each ended by another thread
 *	escapes coroutine	20 calls of suspend, each of 2 marks around the 100 of another stack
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
