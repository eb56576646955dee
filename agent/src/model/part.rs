//! The parts into which the probes split a target's calls.

use serde::{Deserialize, Serialize};

use crate::symbol::Location;

/// What the calls of one part have in common. Keys that print alike, such as a caller in two builds
/// of a library, make one row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PartKey {
    /// One for each key of `--by`.
    Values(Vec<KeyValue>),
    /// The calls whose entry probe the kernel skipped.
    Unknown,
    /// All calls for which there was no room.
    Other,
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display, Serialize, Deserialize,
)]
pub enum KeyValue {
    /// The location has no place, since a function's calls are estimated together.
    Caller(Location),
    Text(String),
    #[display("[unknown]")]
    Unknown,
}

impl KeyValue {
    /// The function that holds `call`.
    pub fn caller(call: Location) -> Self {
        Self::Caller(Location { place: None, line: None, ..call })
    }
}

impl PartKey {
    pub const OTHER: &str = "[other]";

    /// The text of each of the run's `keys` keys.
    pub fn texts(&self, keys: usize) -> Vec<String> {
        match self {
            Self::Values(values) => values.iter().map(KeyValue::to_string).collect(),
            Self::Unknown => vec![KeyValue::Unknown.to_string(); keys],
            Self::Other => vec![Self::OTHER.to_owned(); keys],
        }
    }
}
