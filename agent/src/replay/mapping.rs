//! A mapping of a recording, and the indexes by which it names its file and its data.

use std::ops::Range;

use crate::base::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordedMapping {
    pub file: DsoIndex,
    /// From an address to a place in the file, by wrapping addition.
    pub bias: u64,
    pub data: DataMappingIndex,
}

pub type Placed = (Range<Address>, RecordedMapping);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DsoIndex(pub u32);

impl DsoIndex {
    /// Stands for `None` in types that are packed too tightly for an `Option`.
    pub const NONE: Self = Self(u32::MAX);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DataMappingIndex(pub u32);

impl DataMappingIndex {
    /// Stands for `None`, since an `Option` would not fit in the padding of a `RecordedMapping`.
    pub const NONE: Self = Self(u32::MAX);
}
