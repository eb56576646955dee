//! The numbers that name code, tasks, programs and targets.

use serde::{Deserialize, Serialize};

/// A virtual address in its canonical form.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Address(pub u64);

impl Address {
    pub fn is_kernel(self) -> bool {
        self.0 >> 63 == 1
    }
}

/// A thread, as numbered in the initial PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Thread(pub u32);

impl Thread {
    /// Splits what `bpf_get_current_pid_tgid` gives.
    pub fn with_process(pid_tgid: u64) -> (Process, Self) {
        (Process((pid_tgid >> 32) as u32), Self(pid_tgid as u32))
    }
}

/// A process: the id of its first thread.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    derive_more::Display,
    Serialize,
    Deserialize,
)]
pub struct Process(pub u32);

/// The kernel's id of a loaded BPF program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub struct ProgramId(pub u32);

/// The position of an event among those of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EventIndex(pub u16);

/// An index into the run's targets, and into the maps that the probes share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot(pub u32);

impl Slot {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Numbers the items in order.
    pub fn each<T>(items: impl IntoIterator<Item = T>) -> impl Iterator<Item = (Self, T)> {
        (0..).map(Self).zip(items)
    }
}
