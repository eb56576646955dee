//! Finds the source lines of any origin.

use super::{Dso, DsoLoader, Host, Unknown, functions::Span, open::Wanted};
use crate::symbol::{Frames, Lines};

/// The debug information of one origin, and where its code lay.
pub struct DsoLines {
    lines: Lines,
    spans: Vec<Span>,
}

impl DsoLines {
    pub(super) fn new(lines: Lines, spans: Vec<Span>) -> Self {
        Self { lines, spans }
    }

    pub fn find(&self, place: u64) -> Result<Frames, Unknown> {
        let address = self.spans.iter().find_map(|span| span.address_of(place));
        self.lines.find(address.ok_or(Unknown::NoLine)?)
    }
}

impl DsoLoader {
    /// Reads the debug information for this call alone, since it can take hundreds of megabytes.
    pub fn lines(&self, dso: &Dso, host: &Host, places: &[u64]) -> Vec<Result<Frames, Unknown>> {
        match self.load_lines(dso, host) {
            Ok(lines) => places.iter().map(|&place| lines.find(place)).collect(),
            Err(reason) => vec![Err(reason); places.len()],
        }
    }

    /// The lines of a BPF program are in the recording, and not in a file.
    pub fn load_lines(&self, dso: &Dso, host: &Host) -> Result<DsoLines, Unknown> {
        let wanted = |build_id| Wanted { build_id: Option::as_ref(build_id), host };
        match dso {
            Dso::File { path, build_id } => {
                self.file_parts(path, wanted(build_id), Lines::read)?.into_lines()
            }
            Dso::Vdso { build_id } => (self.vdso_parts(wanted(build_id), Lines::read))
                .into_lines()
                .map_err(|reason| reason.max(Unknown::NoVdso)),
            Dso::Kernel { build_id, anchor } => {
                self.kernel_lines(anchor.as_ref(), wanted(build_id))
            }
            Dso::Module { path, build_id, start, .. } => {
                self.module_lines(path, *start, wanted(build_id))
            }
            Dso::Jit(_) | Dso::Ksymbol { .. } => Err(Unknown::NoLine),
        }
    }
}
