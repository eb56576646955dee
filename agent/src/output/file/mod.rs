//! The file of `-o`, for every command: the format its name implies, what it may replace, and when.

mod destination;
mod guard;
mod name;
mod place;

pub use destination::Destination;
pub use guard::{PPROF_COMMENT, inputs_of_command, metadata_of, spare_program};
pub use name::{Extensions, format_for};
pub use place::names_descriptor;
pub(super) use place::{OutputPath, cannot_write, clear_for, reserve};
