//! What counting a recording gives.

use std::ops::RangeInclusive;

use crate::{
    base::Time,
    model::{Outcome, Table},
};

pub struct Counted {
    pub table: Table,
    pub outcome: Outcome,
    /// The times of the first and the last sample, if the query asks for them.
    pub extent: Option<RangeInclusive<Time>>,
}
