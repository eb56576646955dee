//! Names as users give them: in full, or as a glob.

mod candidates;

use std::fmt;

pub use candidates::first_few;
pub(super) use candidates::near_names;
use wildmatch::WildMatch;

#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    Exact(String),
    Glob(WildMatch),
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        if text.contains(['*', '?']) {
            Self::Glob(WildMatch::new(text))
        } else {
            Self::Exact(text.to_owned())
        }
    }

    /// A pattern for listings, where plain text matches anywhere, and case does not matter.
    pub fn search(text: &str) -> Self {
        let glob = if Self::new(text).is_glob() { text.to_owned() } else { format!("*{text}*") };
        Self::Glob(WildMatch::new_case_insensitive(&glob))
    }

    pub fn is_glob(&self) -> bool {
        matches!(self, Self::Glob(_))
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => exact == name,
            Self::Glob(glob) => glob.matches(name),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(exact) => exact.fmt(f),
            Self::Glob(glob) => glob.fmt(f),
        }
    }
}
