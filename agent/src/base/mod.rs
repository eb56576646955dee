//! The types that all layers share. It imports nothing from the rest of the agent.

pub mod compression;
mod cpu_groups;
mod cpus;
pub mod demangle;
mod file;
mod ids;
mod level;
mod note;
mod scanner;
mod time;
pub mod types;

pub use cpu_groups::CpuGroups;
pub use cpus::{Cpu, CpuSet};
pub use file::{FileId, PERF_DATA_MAGIC};
pub use ids::{Address, EventIndex, Process, ProgramId, Slot, Thread};
pub use level::Level;
pub use note::{NeedsRestart, Note, Topic};
pub use scanner::Scanner;
pub use time::{Monotonic, Ticks, Time};
