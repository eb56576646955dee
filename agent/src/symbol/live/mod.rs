//! Names the code and data of this host while it runs.

mod files;
mod jit;
mod kernel;
mod mapping;
mod moved;
mod place;
mod processes;
mod symbolizer;
#[cfg(test)]
mod tests;
mod threads;

pub use kernel::{RELOAD_EVERY, RunningKernel};
pub use mapping::{Backing, Inode, LiveMapping};
pub use moved::may_be_copy;
pub use place::LivePlace;
pub use processes::ProcessChange;
pub use symbolizer::LiveSymbolizer;
