//! A bar on the terminal, for work that takes long enough to need one.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const SHOWN_AFTER: Duration = Duration::from_millis(300);

/// Shows nothing unless stderr is a terminal, and leaves nothing behind.
pub struct Progress {
    size: Option<u64>,
    start: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    /// A pipe has no size.
    pub fn new(size: Option<u64>) -> Self {
        Self { size, start: Instant::now(), bar: None }
    }

    pub fn show(&mut self, bytes_done: u64) {
        if self.start.elapsed() >= SHOWN_AFTER {
            self.bar.get_or_insert_with(|| bar(self.size)).set_position(bytes_done);
        }
    }
}

fn bar(size: Option<u64>) -> ProgressBar {
    let (bar, template) = match size {
        Some(size) => {
            (ProgressBar::new(size), "reading {wide_bar} {bytes} of {total_bytes}, {eta} left")
        }
        None => (ProgressBar::no_length(), "reading {spinner} {bytes}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
