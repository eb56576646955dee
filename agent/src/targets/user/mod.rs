//! Resolves `-u PATH:FUNCTION` into the addresses where probes go.

mod alternatives;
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
mod point;
mod resolve;
mod return_sites;
mod sampled;
mod select;
mod spec;
mod stack_switches;
#[cfg(test)]
mod tests;

pub use function::{Exits, ExtraProbe, UserFunction, UserPoint};
pub use list::{list, list_usdt};
pub use lookup::FunctionLookup;
pub use moved::moved_by;
pub use point::UserPointSpec;
pub use resolve::{UserSpanSpec, search};
pub use sampled::{SampledFiles, SampledFunction};
pub use spec::UserSpec;
