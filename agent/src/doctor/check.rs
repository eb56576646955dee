//! The checks that `doctor` makes, and their outcomes.

use super::cause::Cause;

/// Identifies a check. JSON shows the variant's name in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "kebab-case")]
pub enum Id {
    Capabilities,
    PerfEventParanoid,
    Bpf,
    Lockdown,
    KptrRestrict,
    PidNamespace,
    Cgroups,
    OpenFiles,
    Btf,
    FentryProgram,
    ContextSwitch,
    EverySwitch,
    FentryKernel,
    Kprobes,
    Tracefs,
    Uprobes,
    Uretprobes,
    UprobeSets,
    MovedCode,
    CounterRead,
    CounterReadValue,
    Pmu,
    PmuInstructions,
    Spe,
    SpeSampling,
    SpeClock,
    SpeContext,
    SpeDataSources,
    LockedMemory,
    Stat,
}

impl Id {
    /// What the failure of this check means for the user.
    pub fn effect(self) -> &'static str {
        match self {
            Self::Capabilities
            | Self::PerfEventParanoid
            | Self::Bpf
            | Self::OpenFiles
            | Self::Stat => "stat, top and serve cannot count",
            Self::Lockdown => {
                "no kprobes, and no names for callers in the kernel or data in BPF maps"
            }
            Self::PidNamespace => {
                "-p and -t reach only this namespace, and -u needs them or a command"
            }
            Self::Cgroups => "-G is refused",
            Self::Btf => "kernel functions get kprobes, whose cost stays in the counts",
            Self::FentryProgram => "-b cannot count",
            Self::ContextSwitch => "-k, -u and the filters cannot count",
            Self::EverySwitch => "a call that sleeps or is preempted is sometimes lost",
            Self::FentryKernel => {
                "-k uses the costlier kprobes if fentry is refused, and else cannot count"
            }
            Self::Kprobes => "-k counts only the functions that fentry takes",
            Self::Tracefs => {
                "a kprobe follows only about 10 calls at once, and before Linux 6.7 its totals are unknown"
            }
            Self::Uprobes => "-u cannot count",
            Self::Uretprobes => "-u cannot count a function whose returns it does not find",
            Self::UprobeSets => "uprobes in all processes cost more, and take longer to remove",
            Self::MovedCode => "-u is refused without --force",
            Self::CounterRead => "calls are counted, but no events",
            Self::CounterReadValue => {
                "multiplexed events are scaled by the interval, not by the call"
            }
            Self::Pmu => "no hardware events; the default event is cpu-clock",
            Self::PmuInstructions => "instructions read not-supported",
            Self::KptrRestrict | Self::LockedMemory => "no memory levels",
            Self::Spe | Self::SpeSampling => "no memory levels from SPE",
            Self::SpeClock => "the memory levels of callees and of user functions are wrong",
            Self::SpeContext => "recordings tell threads apart by context switches, less exactly",
            Self::SpeDataSources => "loads from beyond the core read beyond-l1, and never dram",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub id: Id,
    pub outcome: CheckOutcome,
    /// What the check observed, in a few words. It can hold untrusted text.
    pub finding: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckOutcome {
    Passed,
    Failed(Cause),
    /// Skipped, because the given check failed.
    NotTried(Id),
}

#[derive(Clone, Debug, Default)]
pub struct Checks(pub Vec<Check>);

impl Checks {
    /// Succeeds if all of `ids` passed, or else returns the failed check to blame. All of them must
    /// have an outcome already.
    pub fn require(&self, ids: &[Id]) -> Result<(), Id> {
        ids.iter().try_for_each(|&id| match self.outcome(id) {
            CheckOutcome::Passed => Ok(()),
            CheckOutcome::Failed(_) => Err(id),
            CheckOutcome::NotTried(obstacle) => Err(obstacle),
        })
    }

    pub fn passed(&self, id: Id) -> bool {
        self.outcome(id) == CheckOutcome::Passed
    }

    pub fn outcome(&self, id: Id) -> CheckOutcome {
        self.0.iter().find(|check| check.id == id).expect("checks are made in order").outcome
    }
}
