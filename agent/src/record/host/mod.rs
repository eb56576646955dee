//! What the kernel's records do not tell: what was there before them, and which build a file is.

mod bpf;
mod build_ids;
mod kernel;
mod machine;
mod tasks;

pub use bpf::{Bpf, Program};
pub use build_ids::{BuildIds, VDSO_NAME};
pub use kernel::{KERNEL_NAME, Kernel};
pub use machine::preamble;
pub use tasks::{all_processes, describe};
