//! Why a key of the drill-down has no name for a sample.

use std::collections::BTreeMap;

use crate::symbol::Unknown;

/// How many samples lack a name, by what is missing, the reason and the file.
pub type Gaps = BTreeMap<(&'static str, Gap, Option<String>), u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Gap {
    Symbol(Unknown),
    NoAddress,
    NoDataMappings,
    NoCallChain,
    NoCaller,
}

impl Gap {
    /// The reason's stable name, for CSV and JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Symbol(reason) => reason.word(),
            Self::NoAddress => "no-address",
            Self::NoDataMappings => "no-data-mappings",
            Self::NoCallChain => "no-call-chain",
            Self::NoCaller => "no-caller",
        }
    }

    /// The cause and the remedy.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Symbol(reason) => reason.explanation(),
            Self::NoAddress => {
                "only loads and stores have an address, and ordinary samples only with `perf record -d`"
            }
            Self::NoDataMappings => {
                "the recording tells only where code was mapped; record with `perf record -d`"
            }
            Self::NoCallChain => "only ordinary samples from `record -g` have a call chain",
            Self::NoCaller => {
                "the call chain ends in the sampled function; build with frame pointers"
            }
        }
    }
}

impl From<Unknown> for Gap {
    fn from(reason: Unknown) -> Self {
        Self::Symbol(reason)
    }
}
