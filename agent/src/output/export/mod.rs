//! `export`: a row for each SPE record or sample, in formats for other programs.

mod columns;
mod destination;
mod lines;
mod parquet;
mod perf_json;

pub use destination::Destination;
pub use lines::{Csv, JsonLines};
pub use parquet::Parquet;
pub use perf_json::PerfJson;

const IN_MEMORY: &str = "writing to memory cannot fail";
