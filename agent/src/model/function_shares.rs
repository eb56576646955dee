//! The functions of a running process, by their shares of its sampled stacks.

use super::Estimate;

#[derive(Clone, Debug, Default)]
pub struct FunctionShares {
    pub samples: u64,
    pub functions: Vec<FunctionShare>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FunctionShare {
    pub name: String,
    /// The samples in its own code, and those with its callees.
    pub own: u64,
    pub total: u64,
    /// The position of each function that it calls, and that one's samples under it.
    pub callees: Vec<(usize, u64)>,
    /// What SPE's branches tell, where there is SPE.
    pub calls_a_second: Option<Estimate>,
    pub operations_per_call: Option<Estimate>,
    /// The most frequent one first.
    pub callers: Vec<String>,
}
