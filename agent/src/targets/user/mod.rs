//! Resolves `-u PATH:FUNCTION` into the addresses where probes go.

mod code;
mod folded;
mod function;
mod ifunc;
mod inlined;
mod libraries;
mod list;
mod locate;
mod lookup;
mod mapped;
mod missing;
mod moved;
mod neighbours;
mod pattern;
mod resolve;
mod return_sites;
mod select;
mod spec;
mod stack_switches;
#[cfg(test)]
mod tests;

pub use function::{Exits, ExtraProbe, UserFunction};
pub use list::list;
pub use lookup::FunctionLookup;
pub use moved::moved_by;
pub use resolve::search;
pub use spec::UserSpec;
