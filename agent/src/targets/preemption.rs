//! Whether another task can run in the middle of a BPF program.

use std::{fs, sync::LazyLock};

use nix::sys::utsname::uname;

use crate::sys::bpf::ProgramType;

/// The code that the kernel can preempt. Each variant includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preemption {
    UserCode,
    KernelCode,
    Softirqs,
}

impl Preemption {
    /// The host's preemption model, read once and cached.
    pub fn of_host() -> Self {
        static HOST: LazyLock<Preemption> = LazyLock::new(Preemption::read);
        *HOST
    }

    fn read() -> Self {
        let modes = fs::read_to_string("/sys/kernel/debug/sched/preempt").unwrap_or_default();
        uname().map_or(Self::Softirqs, |host| Self::of(&host.version().to_string_lossy(), &modes))
    }

    /// Takes what `uname -v` prints, and the modes of a kernel that can switch between them.
    fn of(build: &str, modes: &str) -> Self {
        let is_switched_off = modes.contains("(none)") || modes.contains("(voluntary)");
        match build.split(' ').find(|word| word.starts_with("PREEMPT")) {
            Some("PREEMPT_RT") => Self::Softirqs,
            Some(_) if !is_switched_off => Self::KernelCode,
            _ => Self::UserCode,
        }
    }

    /// Whether a program of this type runs to its end before any other task runs on its CPU.
    pub(super) fn spares(self, kind: ProgramType) -> bool {
        match kind {
            ProgramType::PerfEvent => true,
            ProgramType::Xdp
            | ProgramType::SchedCls
            | ProgramType::SchedAct
            | ProgramType::SkReuseport => self < Self::Softirqs,
            // These may run in a system call, but cannot sleep.
            ProgramType::SocketFilter
            | ProgramType::CgroupSkb
            | ProgramType::CgroupSock
            | ProgramType::CgroupSockAddr
            | ProgramType::CgroupDevice
            | ProgramType::SockOps
            | ProgramType::SkSkb
            | ProgramType::SkMsg
            | ProgramType::SkLookup
            | ProgramType::FlowDissector
            | ProgramType::LwtIn
            | ProgramType::LwtOut
            | ProgramType::LwtXmit
            | ProgramType::Netfilter => self == Self::UserCode,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_preempts_unless_it_says_that_it_does_not() {
        let dynamic = "#1 SMP PREEMPT_DYNAMIC Debian 6.1.195-1";
        for (build, modes, spared) in [
            ("#1 SMP Debian 6.12.121-1", "", [true, true, false]),
            (dynamic, "none (voluntary) full", [true, true, false]),
            (dynamic, "none voluntary (full)", [true, false, false]),
            (dynamic, "", [true, false, false]),
            ("#1 SMP PREEMPT_RT Debian 6.12.121-1", "", [false; 3]),
        ] {
            let kinds = [ProgramType::Xdp, ProgramType::CgroupSkb, ProgramType::Lsm];
            assert_eq!(
                kinds.map(|kind| Preemption::of(build, modes).spares(kind)),
                spared,
                "{build}"
            );
        }
    }
}
