//! One self-contained HTML page about a run or a recording. Pure.
//!
//! Both fill a [`page::Page`], which alone is drawn. Figures and charts are markup and style, so the
//! script only sorts.

mod chart;
mod comparison;
mod document;
mod levels;
mod page;
mod ranking;
mod recording;
mod run;
mod table;
mod target;
mod timeline;
mod words;

pub use run::RunPage;
pub use timeline::MOST_SLICES;

/// The error for a command that would write a page to a terminal.
pub const NOT_FOR_A_TERMINAL: &str = "a page is not for a terminal; name a file with -o";

pub use comparison::comparison;
