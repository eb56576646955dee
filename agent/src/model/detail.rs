//! The names that a drill-down gives to the samples of a recording.

use std::sync::Arc;

use super::{Dimension, Gap};
use crate::symbol::LabelledLine;

/// The name of what is not known.
pub const UNKNOWN: &str = "[unknown]";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub text: Arc<str>,
    /// Why the name is unknown, if it is.
    pub gap: Option<Gap>,
}

impl Name {
    pub fn known(text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), gap: None }
    }

    pub fn unknown(gap: Gap) -> Self {
        Self { text: UNKNOWN.into(), gap: Some(gap) }
    }
}

/// A row's names under the keys of the drill-down.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Detail {
    pub sym: Option<Name>,
    pub line: Option<Name>,
    /// The frames behind `line`, if it is known.
    pub source: Option<Arc<LabelledLine>>,
    pub data: Option<Name>,
    pub caller: Option<Name>,
    /// The call stack, outermost first.
    pub stack: Vec<Arc<str>>,
    /// The names under the other keys.
    pub others: Vec<(Dimension, Name)>,
    pub local_weight: Option<u32>,
    /// For samples of calls, the file and the function that were called.
    pub callee: Option<[Arc<str>; 2]>,
}

impl Detail {
    pub fn name(&self, key: Dimension) -> Option<&Name> {
        match key {
            Dimension::Sym => self.sym.as_ref(),
            Dimension::Line => self.line.as_ref(),
            Dimension::Data => self.data.as_ref(),
            Dimension::Caller => self.caller.as_ref(),
            _ => self.others.iter().find(|(other, _)| *other == key).map(|(_, name)| name),
        }
    }
}
