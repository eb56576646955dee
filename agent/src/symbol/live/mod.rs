//! Names the code and data of this host while it runs.

mod files;
mod jit;
mod mapping;
mod moved;
mod processes;
#[cfg(test)]
mod tests;
mod threads;
mod user;

pub use mapping::{Backing, Inode, Mapping};
pub use moved::may_be_copy;
pub use processes::Change;
pub use user::{AddressSpaces, UserPlace};
