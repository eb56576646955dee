//! The sort order of a drill-down's rows.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranking {
    /// The summed latency of the loads that missed L1
    Latency,
    /// How many there are
    Samples,
}
