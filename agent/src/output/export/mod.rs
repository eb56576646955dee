//! `export`: a row for each SPE record or sample, in formats for other programs.

mod columns;
mod compiler;
mod lines;
mod parquet;
mod perf_json;

pub use compiler::{bolt, llvm};
pub use lines::{Csv, JsonLines};
pub use parquet::Parquet;
pub use perf_json::PerfJson;

use super::file::Destination;

const IN_MEMORY: &str = "writing to memory cannot fail";
