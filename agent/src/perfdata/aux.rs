//! Cuts AUX data into pieces that can be decoded independently, and so in parallel.

use anyhow::Result;

use super::{
    Chunk, Input,
    fields::{Fields, Stamp, known},
};
use crate::{
    base::{Cpu, Thread},
    spe,
};

/// Small enough to keep all cores busy to the end, and large enough to be worth a task.
const PIECE_SIZE: usize = 512 << 10;
/// How far to look for the end of a record.
const LOOKAHEAD: usize = 64 << 10;
/// The next payload of a ring consumes its breaks, so real recordings have few at a time.
const MOST_BREAKS: usize = 4096;

/// A piece of SPE data, which starts and ends between records.
pub struct Payload {
    pub ring: RingOwner,
    pub bytes: Chunk,
    /// The piece's offset in the data of its `AUXTRACE` record, or in the raw buffer.
    pub offset: u64,
    /// The size of all that data. `None` for a raw buffer in a pipe.
    pub whole_size: Option<u64>,
}

/// A ring belongs to a CPU or, without one, to a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RingOwner {
    pub cpu: Option<Cpu>,
    pub thread: Option<Thread>,
}

/// An `AUXTRACE` record, which describes the data that follows it.
#[derive(Clone, Copy, Default)]
pub struct Announcement {
    pub size: Option<u64>,
    /// The data's offset in the ring's whole AUX stream.
    position: u64,
    ring: RingOwner,
}

impl Announcement {
    pub fn parse(mut fields: Fields<'_>) -> Option<Self> {
        let (size, position, _reference) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let (_index, thread, cpu) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let ring = RingOwner { cpu: known(cpu).map(Cpu), thread: known(thread).map(Thread) };
        Some(Self { size: Some(size), position, ring })
    }

    pub fn of_size(size: Option<u64>) -> Self {
        Self { size, ..Self::default() }
    }
}

#[derive(Default)]
pub struct Cutter {
    /// The positions at which the hardware left a record unfinished.
    breaks: Vec<(Stamp, u64)>,
}

impl Cutter {
    pub fn note_break(&mut self, stamp: Stamp, position: u64) {
        if self.breaks.len() < MOST_BREAKS {
            self.breaks.push((stamp, position));
        }
    }

    /// Hands the data to `take`, and tells whether the input had all of it.
    pub fn cut(
        &mut self,
        input: &mut Input,
        Announcement { size, position, ring }: Announcement,
        mut take: impl FnMut(Payload, u64) -> Result<()>,
    ) -> Result<bool> {
        let end = size.unwrap_or(u64::MAX);
        let is_due = |&mut (stamp, at): &mut (Stamp, u64)| {
            let is_ours =
                ring.cpu.map_or(stamp.thread == ring.thread, |cpu| stamp.cpu == Some(cpu));
            is_ours && at <= position.saturating_add(end)
        };
        let breaks: Vec<_> =
            self.breaks.extract_if(.., is_due).map(|(_, at)| at.saturating_sub(position)).collect();
        let mut offset = 0;
        while offset < end {
            let stop = breaks.iter().copied().filter(|&at| at > offset).min().unwrap_or(end);
            let wanted = (stop - offset).min((PIECE_SIZE + LOOKAHEAD) as u64) as usize;
            let ahead = input.peek(wanted)?;
            let length = match ahead.len().min(wanted) {
                0 => return Ok(size.is_none()),
                length if length < PIECE_SIZE + LOOKAHEAD => length,
                length => {
                    spe::boundary(&ahead[PIECE_SIZE..length]).map_or(length, |at| PIECE_SIZE + at)
                }
            };
            let bytes = input.take(length);
            take(Payload { ring, bytes, offset, whole_size: size }, input.offset())?;
            offset += length as u64;
        }
        Ok(true)
    }
}
