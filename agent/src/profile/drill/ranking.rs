//! What puts one row of a drill-down before another.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranking {
    /// The summed latency of the loads that missed L1
    Latency,
    /// How many there are
    Samples,
}
