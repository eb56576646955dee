//! Where a recording goes.

mod contents;
mod destination;
mod writer;

pub use contents::Losses;
pub use destination::RecordingDestination;
pub use writer::Writer;
