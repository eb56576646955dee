//! Names the addresses of a recording, which may come from another host and another time.
//!
//! Such a name is only as good as the file that gives it. So each kind of [`Dso`] has a list of
//! places, and a file in one of them counts only if it is the recorded build.

mod build_id;
mod cache;
mod dso;
mod elf;
mod functions;
mod jit;
mod kallsyms;
mod kernel;
mod lines;
mod loader;
mod module;
mod names;
mod open;
mod running;
mod search;
mod table;
#[cfg(test)]
mod tests;
mod user;
mod variables;

pub use build_id::BuildId;
pub use cache::Cache;
pub use dso::{Dso, Host, KERNEL_NAME, VDSO_NAME, module_name};
pub use functions::Functions;
pub use lines::DsoLines;
pub use loader::DsoLoader;
pub use search::Search;
pub use table::FunctionIndex;
pub use variables::{VariableIndex, Variables};

use super::unknown::{self, Unknown};
