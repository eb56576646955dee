//! Finds the names and lines of a DSO, which is perf's word for anything that holds code: a file,
//! the kernel, a module, a BPF program or a JIT compiler's memory.
//!
//! A live run holds the mapped file itself, as an [`OpenDso`]. A recording may come from another
//! host and another time, so the [`DsoLoader`] searches a list of paths for each kind of [`Dso`],
//! and accepts a file only if it is the recorded build. Both read a file in the same way.

mod build_id;
mod cache;
mod code;
mod identity;
mod kallsyms_files;
mod kernel;
mod lines;
mod loader;
mod module;
mod open_dso;
mod parts;
mod running;
mod search;
mod sources;
#[cfg(test)]
mod tests;
mod user;
mod wanted;

pub use build_id::BuildId;
pub use cache::Cache;
pub use code::MachineCode;
pub use identity::{Dso, DsoId, DsoName, KERNEL_NAME, RecordingHost, VDSO_NAME};
pub use lines::DsoLines;
pub use loader::DsoLoader;
pub use open_dso::OpenDso;
pub use running::{LoadedModule, has_running_vdso, running_vdso};
pub use search::SearchPaths;
pub use sources::Sources;
