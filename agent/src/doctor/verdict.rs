//! What the checks add up to. Pure.

use super::{
    cause,
    check::{CheckOutcome, Checks, Id},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Answer {
    Yes,
    No,
    /// `stat` may work, and doctor has no target to try it on.
    Unknown,
}

/// What `stat` can count here, for this user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Verdict {
    pub programs: Answer,
    pub kernel_functions: Answer,
    pub user_functions: Answer,
    pub hardware_events: Answer,
    pub memory_levels: Answer,
}

/// Whether `stat -k` uses kprobes in place of fentry. It does so only if ftrace lacks direct calls,
/// and still chooses fentry after any other failure of it.
pub fn falls_back_to_kprobes(checks: &Checks) -> bool {
    checks.outcome(Id::FentryKernel) == CheckOutcome::Failed(cause::NO_DIRECT_CALLS)
}

impl Verdict {
    pub fn of(checks: &Checks) -> Self {
        let all = |ids: &[Id]| checks.passed(Id::Stat) && checks.require(ids).is_ok();
        let answer = |works| if works { Answer::Yes } else { Answer::No };
        let lacks_target = checks.outcome(Id::Kprobes) == CheckOutcome::NotTried(Id::Btf)
            && checks.outcome(Id::Btf) != CheckOutcome::Failed(cause::MASKED_PROC);
        let falls_back = falls_back_to_kprobes(checks);
        Self {
            programs: answer(all(&[Id::FentryProgram])),
            kernel_functions: if lacks_target {
                Answer::Unknown
            } else {
                answer(all(&[Id::FentryKernel]) || falls_back && all(&[Id::Kprobes]))
            },
            user_functions: answer(all(&[Id::Uprobes, Id::MovedCode])),
            hardware_events: answer(all(&[Id::CounterRead, Id::Pmu])),
            memory_levels: answer(all(&[Id::SpeSampling, Id::KptrRestrict, Id::LockedMemory])),
        }
    }

    /// The exit status of `doctor`. 1 and 2 are reserved for errors, as in all commands.
    pub fn exit_status(self, self_test_failed: bool) -> u8 {
        let kinds = [self.programs, self.kernel_functions, self.user_functions];
        match kinds.iter().filter(|&&answer| answer == Answer::Yes).count() {
            _ if self_test_failed => 5,
            0 => 4,
            1 | 2 => 3,
            _ => 0,
        }
    }
}
