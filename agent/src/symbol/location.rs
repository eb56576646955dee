//! A place in code with all that is known of it, in terms that outlive its process and its file. Pure.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Frames, Unknown,
    dso::{DsoId, DsoName},
};

/// A place in code. It prints as its function, such as `malloc [libc.so.6]`, or as `[libc.so.6]`
/// where there is no symbol.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location {
    /// `None` if no mapping held the address.
    pub dso: Option<Arc<DsoId>>,
    /// An offset in a file or the vDSO, and otherwise an address. `None` if it is not known, or if
    /// the location stands for a whole function.
    pub place: Option<u64>,
    /// The demangled name of the function.
    pub function: Result<Arc<str>, Unknown>,
    /// `None` unless source lines were asked for.
    pub line: Option<Result<Arc<LabelledLine>, Unknown>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LabelledLine {
    /// Such as `list.h:7 < walk.c:42`. No other line of the same run has this label.
    pub label: Arc<str>,
    pub frames: Frames,
}

impl Location {
    pub const UNMAPPED: Self =
        Self { dso: None, place: None, function: Err(Unknown::Unmapped), line: None };

    /// The label of the source line, or else the function and the reason why it has no line.
    pub fn line_label(&self) -> String {
        match &self.line {
            Some(Ok(line)) => line.label.to_string(),
            Some(Err(reason)) => format!("{self} ({})", reason.word()),
            None => self.to_string(),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner = self.dso.as_ref().and_then(|dso| match &dso.name {
            DsoName::File(name) | DsoName::Module(name) | DsoName::Ksymbol(name) => Some(&**name),
            DsoName::Vdso => Some("vdso"),
            DsoName::Jit(_) => Some("anon"),
            DsoName::Uprobes => Some("uprobes"),
            DsoName::Kernel => None,
        });
        match (&self.function, owner) {
            (Ok(function), Some(owner)) => write!(f, "{function} [{owner}]"),
            (Ok(function), None) => f.write_str(function),
            (Err(_), owner) => write!(f, "[{}]", owner.unwrap_or("unknown")),
        }
    }
}
