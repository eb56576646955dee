//! The values of a call that `--by` and `--filter` name, and how the probes read them.

mod access;
mod condition;
mod format;
mod program;
mod query;
#[cfg(test)]
mod tests;
mod value;
mod verdicts;

pub use program::{CallProgram, CallTypes};
pub use query::CallQuery;
pub use value::{CallValue, ValueOrigin};
