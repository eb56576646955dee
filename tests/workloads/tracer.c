/*
 * Attaches a BPF program to a probe with an ioctl, as older tracers do, which makes no link.
 *
 *	tracer			attaches nothing
 *	tracer kprobe FUNCTION
 *	tracer uprobe		on its own function `hot`
 *
 * It then prints the file offset of `hot`. At each line of input it calls that, and says "called".
 */

#include "workload.h"

#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

extern char __executable_start[];

TARGET void hot(void)
{
	mark(1);
}

static void attach(const char *pmu, const char *base, long offset)
{
	struct bpf_insn code[] = { { .code = BPF_ALU64 | BPF_MOV }, { .code = BPF_JMP | BPF_EXIT } };
	struct perf_event_attr probe = { .size = sizeof(probe) };
	static union bpf_attr load;
	char path[80];

	load.prog_type = BPF_PROG_TYPE_KPROBE;
	load.insns = (long)code;
	load.insn_cnt = 2;
	load.license = (long)"GPL";
	strcpy(load.prog_name, "rival");
	int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));

	snprintf(path, sizeof(path), "/sys/bus/event_source/devices/%s/type", pmu);
	FILE *type = fopen(path, "r");
	CHECK(program >= 0 && type && fscanf(type, "%u", &probe.type) == 1);
	probe.config1 = (long)base;
	probe.config2 = offset;
	int event = syscall(SYS_perf_event_open, &probe, -1, 0, -1, 0);

	CHECK(event >= 0 && ioctl(event, PERF_EVENT_IOC_SET_BPF, program) == 0);
}

int main(int argc, char **argv)
{
	long offset = (char *)hot - __executable_start;
	char line[8];

	if (is_mode(argc, argv, "kprobe"))
		attach("kprobe", argv[2], 0);
	if (is_mode(argc, argv, "uprobe"))
		attach("uprobe", "/proc/self/exe", offset);
	setlinebuf(stdout);
	printf("%#lx\n", offset);
	while (fgets(line, sizeof(line), stdin)) {
		hot();
		puts("called");
	}
}
