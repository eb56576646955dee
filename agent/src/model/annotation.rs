//! One function of a recording, instruction by instruction.

use super::Counts;
use crate::symbol::SourceLine;

pub struct Annotation {
    pub function: String,
    pub dso: String,
    pub total: Counts,
    /// In the order of their addresses. Without the code, these are only the sampled ones.
    pub instructions: Vec<AnnotatedInstruction>,
    pub remarks: Vec<&'static str>,
}

pub struct AnnotatedInstruction {
    /// As objdump prints it.
    pub address: u64,
    /// Empty if the code is not at hand.
    pub assembly: String,
    pub source: Option<SourceLine>,
    /// `None` if it has no samples.
    pub counts: Option<Box<Counts>>,
}
