//! Source lines: from DWARF, and from the BTF of a BPF program.

mod bpf;
mod discarded;
mod dwarf;
mod frames;
mod line_labels;

pub use bpf::{BpfLines, BtfStrings, JitedLines};
pub use dwarf::DwarfLines;
pub use frames::{Frames, SourceLine};
pub use line_labels::LineLabels;
