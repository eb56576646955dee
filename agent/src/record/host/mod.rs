//! What the kernel's records do not tell: the state before the recording, and build ids.

mod bpf;
mod build_ids;
mod kernel;
mod machine;
mod maps_line;
mod moved;
mod tasks;

pub use bpf::{Bpf, LoadedProgram};
pub use build_ids::BuildIds;
pub use kernel::KernelImage;
pub use machine::preamble;
pub use moved::MovedCode;
pub use tasks::{all_processes, describe};
