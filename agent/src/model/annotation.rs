//! One function of a recording, instruction by instruction.

use std::collections::BTreeMap;

use super::{Counts, FunctionListing};

pub struct Annotation {
    pub function: String,
    pub dso: String,
    pub total: Counts,
    pub listing: FunctionListing,
    /// The samples at each offset in the function.
    pub counts: BTreeMap<u64, Box<Counts>>,
}
