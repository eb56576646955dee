//! From `-u PATH:FUNCTION` to the places where probes go.

mod function;
mod ifunc;
mod inlined;
mod libraries;
mod list;
mod locate;
mod mapped;
mod missing;
mod moved;
mod pattern;
mod resolve;
mod select;
mod spec;
#[cfg(test)]
mod tests;

pub use function::{Exits, UserFunction};
pub use list::list;
pub use moved::moved_by;
pub use resolve::{Lookup, search};
pub use spec::UserSpec;
