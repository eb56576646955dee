//! What a reader hands to its caller.

use anyhow::Result;

use super::{Header, Payload, Sideband};
use crate::base::{EventIndex, Time};

pub enum Entry<'a> {
    Spe(Payload),
    Sample(SampleEntry<'a>),
    Sideband(Option<Time>, Sideband),
    /// The recorder has emptied each of its rings once more.
    Round,
}

/// A sample. One that read its group's counters comes once for each `member` whose count changed.
pub struct SampleEntry<'a> {
    pub event: EventIndex,
    pub member: EventIndex,
    pub period: Option<u64>,
    pub time: Option<Time>,
    pub record: &'a [u8],
}

/// A callback that gets each entry, the header so far, and the reader's offset in the input.
pub trait OnEntry: FnMut(Entry<'_>, &Header, u64) -> Result<()> {}
impl<F: FnMut(Entry<'_>, &Header, u64) -> Result<()>> OnEntry for F {}
