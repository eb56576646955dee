//! An event's data ring and AUX ring, mapped from the kernel.

use std::{
    io, iter,
    mem::offset_of,
    ops::Range,
    os::fd::{AsFd, AsRawFd},
    slice,
    sync::atomic::Ordering,
};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use perf_event_open_sys::bindings::{self, perf_event_mmap_page};

use super::{
    data_ring::{DataRing, notice},
    limits::SPE_DATA_BYTES,
    perf_event::PerfEvent,
};
use crate::sys::page_size;

const AUX_HEAD: usize = offset_of!(perf_event_mmap_page, aux_head);
const AUX_TAIL: usize = offset_of!(perf_event_mmap_page, aux_tail);
const AUX_OFFSET: usize = offset_of!(perf_event_mmap_page, aux_offset);
const AUX_SIZE: usize = offset_of!(perf_event_mmap_page, aux_size);

pub struct Ring {
    pub data: DataRing,
    aux: MmapRaw,
    overwrites: bool,
}

#[derive(Clone, Copy)]
pub enum Drained<'a> {
    /// A record of the data ring, as words, header first.
    Record(&'a [u64]),
    /// AUX data. `position` is its offset in the whole stream, and not in the ring.
    Aux { position: u64, bytes: &'a [u8] },
}

/// What went wrong in the data just drained.
#[derive(Default)]
pub struct RingTrouble {
    /// Data was lost, and the kernel has stopped the event.
    pub truncated: bool,
    pub collisions: u64,
}

impl Ring {
    /// `aux_bytes` is a power-of-two number of pages.
    pub fn map(event: &impl AsFd, aux_bytes: usize) -> io::Result<Self> {
        Self::after(
            DataRing::map(event, SPE_DATA_BYTES.div_ceil(page_size()))?,
            event,
            aux_bytes,
            false,
        )
    }

    /// Adds an AUX ring to the event's data ring. One that `overwrites` never waits to be drained.
    pub fn after(
        data: DataRing,
        event: &impl AsFd,
        aux_bytes: usize,
        overwrites: bool,
    ) -> io::Result<Self> {
        let fd = event.as_fd().as_raw_fd();
        let offset = data.mapped_bytes() as u64;
        data.field(AUX_OFFSET).store(offset, Ordering::Relaxed);
        data.field(AUX_SIZE).store(aux_bytes as u64, Ordering::Relaxed);
        let mut options = MmapOptions::new();
        options.offset(offset).len(aux_bytes);
        // Mapping it writable makes the kernel respect the tail.
        let aux = if overwrites { options.map_raw_read_only(fd) } else { options.map_raw(fd) }?;
        Ok(Self { data, aux, overwrites })
    }

    /// Shows `take` the data ring's records and then the new AUX data, and frees both. The AUX data
    /// comes in place, in pieces that start on a record. An AUX ring in overwrite mode is left alone.
    pub fn drain(&mut self, mut take: impl FnMut(Drained<'_>)) -> RingTrouble {
        let (mut trouble, damaged_ends) = self.read_notices(|it| take(Drained::Record(it)));
        if self.overwrites {
            return trouble;
        }
        // Padding moves the head without a `PERF_RECORD_AUX`, so the head says how much there is.
        let head = self.data.field(AUX_HEAD).load(Ordering::Acquire);
        let tail = self.data.field(AUX_TAIL).load(Ordering::Relaxed);
        let size = self.aux.len() as u64;
        let length = head.wrapping_sub(tail);
        // If the ring is full when the event starts, the kernel stops it without a record.
        trouble.truncated |= length >= size - 1;

        if length > size {
            // The driver trusts the hardware's pointer, which a core loses when it is powered down.
            // Nothing then tells the new bytes from the old.
            let flags = bindings::PERF_AUX_FLAG_TRUNCATED.into();
            take(Drained::Record(&notice(bindings::PERF_RECORD_AUX, &[head, 0, flags])));
        } else {
            let mut position = tail;
            for piece in pieces(tail, length, size, &damaged_ends) {
                // SAFETY: it lies between tail and head, where nothing writes until the tail moves.
                let bytes = unsafe { self.bytes(piece) };
                take(Drained::Aux { position, bytes });
                position = position.wrapping_add(bytes.len() as u64);
            }
        }
        self.data.field(AUX_TAIL).store(head, Ordering::Release);
        trouble
    }

    /// Stops `events`, which are all that write here, and copies the latest AUX data. The copy
    /// starts on a record or on padding.
    pub fn stop_and_copy(&self, events: &[PerfEvent]) -> Result<Vec<u8>, Errno> {
        events.iter().try_for_each(PerfEvent::disable)?;
        let head = self.data.field(AUX_HEAD).load(Ordering::Acquire);
        // SAFETY: nothing writes while the events are stopped.
        Ok(latest(head, self.aux.len()).map(|piece| unsafe { self.bytes(piece) }).concat())
    }

    /// # Safety
    ///
    /// Nothing may write to `piece` while the result lives.
    unsafe fn bytes(&self, piece: Range<usize>) -> &[u8] {
        assert!(piece.start <= piece.end && piece.end <= self.aux.len());
        // SAFETY: the piece lies within the mapping, and the caller answers for the rest.
        unsafe { slice::from_raw_parts(self.aux.as_ptr().add(piece.start), piece.len()) }
    }

    /// Empties the data ring. Also returns the AUX positions at which a record was cut short.
    fn read_notices(&mut self, mut take: impl FnMut(&[u64])) -> (RingTrouble, Vec<u64>) {
        let (mut trouble, mut damaged_ends) = (RingTrouble::default(), Vec::new());
        self.data.drain(|record| {
            match (record[0] as u32, record) {
                (bindings::PERF_RECORD_AUX, &[_, offset, size, flags, ..]) => {
                    let flagged = |flag: u32| flags & u64::from(flag) != 0;
                    trouble.truncated |= flagged(bindings::PERF_AUX_FLAG_TRUNCATED);
                    trouble.collisions += u64::from(flagged(bindings::PERF_AUX_FLAG_COLLISION));
                    if flagged(bindings::PERF_AUX_FLAG_PARTIAL) {
                        damaged_ends.push(offset.wrapping_add(size));
                    }
                }
                // A lost record may have reported a truncation.
                (bindings::PERF_RECORD_LOST, _) => trouble.truncated = true,
                _ => {}
            }
            take(record);
        });
        (trouble, damaged_ends)
    }
}

/// What can be read of a ring that is overwritten, oldest first. Records have no marker, and only
/// each half is sure to start with one. So the rest of the head's own half is of no use.
fn latest(head: u64, size: usize) -> [Range<usize>; 2] {
    let (head, half) = (head as usize % size, size / 2);
    if head < half { [half..size, 0..head] } else { [0..half, half..head] }
}

/// Cuts `length` bytes of the stream from `tail` at the ring's end, which no record crosses, and at
/// `cuts`. Yields offsets into the ring. After a corrupt head, positions can overflow.
fn pieces(tail: u64, length: u64, size: u64, cuts: &[u64]) -> impl Iterator<Item = Range<usize>> {
    let mut done = 0;
    iter::from_fn(move || {
        let start = tail.wrapping_add(done);
        let offset = start % size;
        let cuts = cuts.iter().map(|cut| cut.wrapping_sub(start)).filter(|&ahead| ahead > 0);
        let count = cuts.fold((length - done).min(size - offset), u64::min);
        done += count;
        (count > 0).then_some(offset as usize..(offset + count) as usize)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ring is a file here, and the test moves its head.
    #[test]
    fn a_wild_head_is_a_truncation_and_the_ring_goes_on() {
        let (file, size) = (tempfile::tempfile().unwrap(), 2 * page_size());
        file.set_len((size + 3 * page_size()) as u64).unwrap();
        let mut ring = Ring::map(&file, size).unwrap();
        let mut drain_to = |head: u64| {
            ring.data.field(AUX_HEAD).store(head, Ordering::Relaxed);
            let (mut count, mut notices) = (0, 0);
            let trouble = ring.drain(|drained| match drained {
                Drained::Aux { bytes, .. } => {
                    count += bytes.len();
                    assert!(count <= size);
                }
                Drained::Record(_) => notices += 1,
            });
            (count, notices, trouble.truncated)
        };
        assert_eq!(drain_to(size as u64), (size, 0, true));
        for wild in [2 * size as u64 + 1, 1 << 47, 64, u64::MAX - 63] {
            assert_eq!(drain_to(wild), (0, 1, true), "{wild:#x}");
            assert_eq!(drain_to(wild.wrapping_add(128)), (128, 0, false), "{wild:#x}");
        }
    }

    #[test]
    fn an_overwritten_ring_gives_the_other_half_and_then_the_heads() {
        assert_eq!(latest(30, 100), [50..100, 0..30]);
        assert_eq!(latest(70, 100), [0..50, 50..70]);
        assert_eq!(latest(100, 100), [50..100, 0..0]);
    }

    #[test]
    fn data_is_cut_at_the_rings_end_and_after_damage() {
        let cut =
            |Range { start, end }, cuts| pieces(start, end - start, 100, cuts).collect::<Vec<_>>();
        assert_eq!(cut(250..250, &[]), []);
        assert_eq!(cut(280..330, &[]), [80..100, 0..30]);
        assert_eq!(cut(280..330, &[270, 284, 300, 310, 340]), [80..84, 84..100, 0..10, 10..30]);
    }
}
