//! The source lines of one DSO.

use crate::symbol::{DwarfLines, Frames, Unknown, span::AddressSpan};

/// The debug information of one DSO, and where its code lay.
pub struct DsoLines {
    lines: DwarfLines,
    spans: Vec<AddressSpan>,
}

impl DsoLines {
    pub(super) fn new(lines: DwarfLines, spans: Vec<AddressSpan>) -> Self {
        Self { lines, spans }
    }

    pub fn find(&self, place: u64) -> Result<Frames, Unknown> {
        let address = self.spans.iter().find_map(|span| span.address_of(place));
        self.lines.find(address.ok_or(Unknown::NoLine)?)
    }
}
