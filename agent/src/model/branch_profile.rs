//! How often each branch and each straight run of one file's code was sampled.

use super::Profile;

/// Addresses are those that the file was linked for.
#[derive(Default)]
pub struct BranchProfile {
    /// By source and target.
    pub taken: Profile<[u64; 2], u64>,
    pub mispredicted: Profile<[u64; 2], u64>,
    /// By the first and the last instruction.
    pub runs: Profile<[u64; 2], u64>,
    /// The runs that follow a branch which was not taken: by that branch, and then as `runs`.
    pub runs_after: Profile<[u64; 3], u64>,
    /// The address at which the file's code is loaded, down to a page.
    pub base: u64,
}
