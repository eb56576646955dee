//! Thin wrappers of the kernel's interfaces, which know nothing of targets or profiles.

pub mod bpf;
pub mod cgroups;
pub mod channel;
mod error;
pub mod interruption;
pub mod lease;
pub mod open_files;
pub mod page_cache;
pub mod proc;
pub mod sched;
mod topology;
pub mod tracefs;

pub use error::{Facility, KernelError, errno_of};
pub use topology::{Aggregation, Topology, cpu_file};

pub fn page_size() -> usize {
    let size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    size.ok().flatten().expect("Linux has a page size") as usize
}
