//! What counting a recording gives.

use std::ops::RangeInclusive;

use crate::{
    base::Time,
    model::{Outcome, RecordingProfile},
};

pub struct Counted {
    pub table: RecordingProfile,
    pub outcome: Outcome,
    /// The times of the first and the last sample, if the query asks for them.
    pub extent: Option<RangeInclusive<Time>>,
}
