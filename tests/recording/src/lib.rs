//! Writes `perf.data` files with planted contents, and the files that name their addresses.
//!
//! It shares no code with the agent, so that a misreading of the format cannot cancel out.
//! Times are nanoseconds of the recording's clock, unless they are called ticks.

mod bpf;
pub mod captures;
mod clock;
mod container;
mod elf;
mod event;
mod feature;
mod recording;
mod sample;
pub mod server;
mod sideband;
mod skip;
mod spe;
mod wire;

pub use bpf::BpfProgram;
pub use clock::{Clock, Wrap};
pub use container::{Compression, Encoded, Layout, Mode};
pub use elf::{BuildId, Function, Image};
pub use event::{Event, ReadFormat, SampleType};
pub use feature::Feature;
pub use recording::{Metadata, Recording, Ring};
pub use sample::Sample;
pub use sideband::{AuxFlags, Mapping, Sideband};
pub use skip::{can_run, installed, skip};
pub use spe::{Level, Operation, RECORD_BYTES, Record};
pub use wire::{Kind, record};

pub const NEOVERSE_N1: u64 = 0x413f_d0c1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

impl Task {
    pub const IDLE: Self = Self::process(0);
    /// Owns the kernel's mappings, and stands for no task.
    pub const NONE: Self = Self::process(u32::MAX);

    /// A process's first thread.
    pub const fn process(pid: u32) -> Self {
        Self { pid, tid: pid }
    }

    #[must_use]
    pub const fn thread(self, tid: u32) -> Self {
        Self { pid: self.pid, tid }
    }

    pub const fn at(self, time: u64) -> Stamp {
        Stamp { task: self, time, cpu: 0 }
    }

    fn word(self) -> u64 {
        wire::pair(self.pid, self.tid)
    }
}

/// Which task was running, when and where.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    pub task: Task,
    pub time: u64,
    pub cpu: u32,
}

impl Stamp {
    #[must_use]
    pub const fn on(self, cpu: u32) -> Self {
        Self { cpu, ..self }
    }
}
