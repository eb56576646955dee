//! A part of a recording that one thread walks: SPE data, or packed samples.

use crate::{
    base::Time,
    perfdata::{Chunk, RingOwner, SampleEntry},
};

pub struct WorkItem {
    pub bytes: Chunk,
    pub content: WorkContent,
}

impl WorkItem {
    pub fn ring(&self) -> Option<RingOwner> {
        match self.content {
            WorkContent::Spe { ring, .. } => Some(ring),
            WorkContent::Samples => None,
        }
    }
}

#[derive(Clone, Copy)]
pub enum WorkContent {
    /// SPE data. Its records without a timestamp count as of `written`.
    Spe {
        ring: RingOwner,
        written: Time,
    },
    Samples,
}

/// What the reader knew of a sample. In a piece, the sample's record follows it.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Prefix {
    pub written: u64,
    pub period: u64,
    pub has_period: u16,
    pub event: u16,
    pub member: u16,
    pub size: u16,
}

pub fn pack_sample(piece: &mut Vec<u8>, sampled: &SampleEntry<'_>, written: Time) {
    let SampleEntry { event, member, period, record, .. } = *sampled;
    piece.extend_from_slice(bytemuck::bytes_of(&Prefix {
        written: written.0,
        period: period.unwrap_or(0),
        has_period: period.is_some().into(),
        event: event.0,
        member: member.0,
        size: record.len() as u16,
    }));
    piece.extend_from_slice(record);
}
