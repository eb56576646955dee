//! How far a sample is looked up.

/// How much has to be known of each sample. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Only what the sample itself says.
    Sample,
    Task,
    File,
    Function,
}
