//! Tells a process's executable from its libraries.

use super::mapping::{Placed, RecordedMapping};
use crate::symbol::Spaces;

pub type RecordedSpaces = Spaces<RecordedMapping, Executable>;

/// A program has no more segments of code than this.
const MOST_SEGMENTS: usize = 4;

/// The first mappings of the code of a process's executable, which comes before its libraries both in
/// time and in `/proc`.
#[derive(Clone, Default)]
pub struct Executable {
    pub code: Vec<Placed>,
    is_complete: bool,
}

impl Executable {
    /// Must be called for each executable mapping of a file.
    pub fn notice(&mut self, (range, mapping): &Placed, file_name: &str) {
        // If all of a program's code had moved before the recording, a library is the first.
        self.is_complete |= file_name.contains(".so")
            || self.code.len() == MOST_SEGMENTS
            || self.code.first().is_some_and(|(_, first)| first.file != mapping.file);
        if !self.is_complete {
            self.code.push((range.clone(), *mapping));
        }
    }
}
