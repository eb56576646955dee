//! How far a hit is looked up.

/// How much has to be known of each hit. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Only what the hit itself says.
    Hit,
    Task,
    File,
    Function,
}
