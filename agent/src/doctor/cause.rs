//! The likely causes of failures, each with its remedy.

use crate::perf::MissingSpe;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause {
    /// A stable identifier, for machine-readable output.
    pub word: &'static str,
    pub explanation: &'static str,
    pub remedy: &'static str,
}

const fn cause(word: &'static str, explanation: &'static str, remedy: &'static str) -> Cause {
    Cause { word, explanation, remedy }
}

pub const NO_ADMIN: Cause = cause(
    "capability",
    "this process lacks CAP_SYS_ADMIN",
    "run as root, or grant CAP_SYS_ADMIN; for -k and -u, CAP_BPF and CAP_PERFMON will do",
);
pub const NO_SYSLOG: Cause =
    cause("capability", "this process lacks CAP_SYSLOG", "run as root, or grant CAP_SYSLOG");
pub const PARANOID: Cause = cause(
    "perf-event-paranoid",
    "kernel.perf_event_paranoid keeps this user from whole CPUs",
    "run as root, or grant CAP_SYS_ADMIN",
);
pub const USER_NAMESPACE: Cause = cause(
    "user-namespace",
    "this is a user namespace, as in a rootless container, whose capabilities the kernel ignores",
    "run on the host, or in a privileged container without a user namespace",
);
pub const SECCOMP: Cause = cause(
    "seccomp",
    "a seccomp filter is on this process, as in most containers",
    "have it allow bpf and perf_event_open, or run in a privileged container",
);
pub const SECURITY_POLICY: Cause = cause(
    "security-policy",
    "SELinux, AppArmor, a sandbox or the kernel's build forbids it even with CAP_SYS_ADMIN",
    "look for a denial in dmesg and the audit log, or use a distribution's kernel",
);
pub const LOCKDOWN: Cause = cause(
    "lockdown",
    "the kernel is in lockdown for confidentiality",
    "boot with lockdown=integrity, which allows the probes",
);
pub const KPTR_RESTRICT: Cause = cause(
    "kptr-restrict",
    "kernel.kptr_restrict hides addresses from root too",
    "run `sysctl kernel.kptr_restrict=1`",
);
pub const MASKED_PROC: Cause = cause(
    "masked-proc",
    "/proc/kallsyms is masked, or the kernel lacks CONFIG_KALLSYMS",
    "give the container or service an unmasked /proc",
);
pub const PID_NAMESPACE: Cause = cause(
    "container",
    "this is a container with process ids of its own",
    "share the host's PID namespace: --pid=host, or hostPID in Kubernetes",
);
pub const NO_CGROUP2: Cause = cause(
    "not-mounted",
    "no cgroup tree of version 2 is mounted",
    "mount cgroup2 at /sys/fs/cgroup or /sys/fs/cgroup/unified",
);
pub const NO_TRACEFS: Cause = cause(
    "not-mounted",
    "tracefs is not mounted, or this process may not write to it",
    "mount it at /sys/kernel/tracing, and run as root or grant CAP_DAC_OVERRIDE",
);
pub const FEW_FILES: Cause = cause(
    "open-files",
    "the hard limit on open files is too low",
    "raise it with `ulimit -Hn`, or LimitNOFILE in a systemd unit",
);
pub const LOCKED_MEMORY: Cause = cause(
    "locked-memory",
    "SPE's rings exceed the memory that this user may lock",
    "grant CAP_IPC_LOCK, raise `ulimit -l` or kernel.perf_event_mlock_kb, or lower --spe-buffer",
);
pub const NOT_BUILT_IN: Cause = cause(
    "kernel-build",
    "the kernel is too old, or was built without it",
    "use a distribution's kernel, Linux 6.1 or later",
);
pub const NO_BTF: Cause = cause(
    "kernel-build",
    "the kernel was built without BTF, or /sys/kernel/btf is hidden",
    "use a kernel with CONFIG_DEBUG_INFO_BTF, and leave /sys unmasked",
);
pub const NO_JIT: Cause = cause(
    "jit-off",
    "BPF programs are interpreted, and the probes need machine code",
    "run `sysctl net.core.bpf_jit_enable=1`",
);
pub const FTRACE_OFF: Cause =
    cause("ftrace-off", "ftrace is switched off", "run `sysctl kernel.ftrace_enabled=1`");
pub const KPROBES_OFF: Cause = cause(
    "kprobes-off",
    "kprobes are switched off",
    "write 1 to /sys/kernel/debug/kprobes/enabled",
);
pub const NO_DIRECT_CALLS: Cause = cause(
    "kernel-build",
    "the kernel's ftrace cannot call BPF trampolines",
    "use a kernel with CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS, which arm64 has from Linux 6.4",
);
pub const UNTRACED_SWITCHES: Cause = cause(
    "kernel-build",
    "this kernel switches some threads without its tracepoint, which upstream's does not",
    "tell its vendor, or use another kernel",
);
pub const NO_UPROBE_SETS: Cause = cause(
    "kernel-build",
    "the kernel has no uprobe sets that follow all of a process's threads",
    "use Linux 6.10 or later",
);
pub const NO_READ_VALUE: Cause = cause(
    "kernel-build",
    "the kernel keeps this helper from tracing programs, as Debian's 6.12.122 does",
    "use another kernel, or count no more events than there are counters",
);
pub const VIRTUAL_PMU: Cause = cause(
    "virtual-machine",
    "this is a virtual machine, whose hypervisor does not pass the counter on",
    "turn on the hypervisor's virtual PMU, or use a bare-metal host",
);
pub const NO_PMU_DRIVER: Cause = cause(
    "no-driver",
    "the kernel has no driver for this CPU's PMU, or the firmware does not describe it",
    "see `dmesg | grep -i pmu`, and use a newer kernel or firmware",
);
pub const PMU_TAKEN: Cause = cause(
    "another-user",
    "other profilers have pinned all counters",
    "stop one of them, or free a counter with `sysctl kernel.nmi_watchdog=0`",
);
pub const SPE_TAKEN: Cause = cause(
    "another-user",
    "another profiler holds SPE, which serves one at a time",
    "stop the other perf or spe-agent, or give it --no-mem",
);
pub const SPE_SILENT: Cause = cause(
    "firmware",
    "the firmware or a hypervisor keeps SPE from sampling",
    "see dmesg, and compare with `perf record -e arm_spe// -a`",
);
pub const SPE_OTHER_CLOCK: Cause = cause(
    "firmware",
    "SPE's timestamps do not follow the virtual timer",
    "report this with the CPU's model; `self` of -b and -k needs no timestamps",
);
pub const NO_CONTEXT: Cause = cause(
    "kernel-build",
    "the kernel does not put thread ids where SPE finds them",
    "use a kernel with CONFIG_PID_IN_CONTEXTIDR",
);
pub const UNKNOWN_CPU: Cause = cause(
    "unknown-cpu",
    "the agent has no table of this CPU's data sources",
    "ask for the model to be added, with its MIDR and its vendor's table",
);
pub const UNKNOWN: Cause = cause(
    "unknown",
    "none that doctor knows",
    "see dmesg, and the verifier's log with `spe-agent doctor -v`",
);

impl From<MissingSpe> for Cause {
    fn from(missing: MissingSpe) -> Self {
        let word = match missing {
            MissingSpe::NotArm => "not-arm",
            MissingSpe::VirtualMachine => "virtual-machine",
            MissingSpe::NotDescribed | MissingSpe::KeptByFirmware => "firmware",
            MissingSpe::NoDriver => "no-driver",
            MissingSpe::Kpti => "kpti",
            MissingSpe::DriverFailed => "unknown",
        };
        cause(word, missing.cause(), missing.remedy())
    }
}
