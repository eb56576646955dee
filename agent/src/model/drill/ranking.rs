//! The sort order of a drill-down's rows.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranking {
    /// The time that loads took beyond a hit, once they were issued
    Stall,
    /// The summed latency of the loads that missed L1
    Latency,
    /// How many there are
    Samples,
}
