//! Where a recording goes.

mod contents;
mod destination;
mod writer;

pub use contents::Losses;
pub use destination::Destination;
pub use writer::Writer;
