//! An event's control page and the ring of records after it.

use std::{
    io,
    mem::offset_of,
    os::fd::{AsFd, AsRawFd},
    sync::atomic::{AtomicU64, Ordering},
};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{PERF_RECORD_LOST, perf_event_mmap_page};

use crate::sys::page_size;

const DATA_HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const DATA_TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

/// The sequence lock. The upper half of its word is another field.
const LOCK: usize = offset_of!(perf_event_mmap_page, lock);
const CAPABILITIES: usize = offset_of!(perf_event_mmap_page, __bindgen_anon_1);
/// The word that ends with `time_shift` and `time_mult`.
const TIME_SCALE: usize = offset_of!(perf_event_mmap_page, pmc_width);
const TIME_ZERO: usize = offset_of!(perf_event_mmap_page, time_zero);
const TIME_CYCLES: usize = offset_of!(perf_event_mmap_page, time_cycles);
const TIME_MASK: usize = offset_of!(perf_event_mmap_page, time_mask);
const CAP_USER_TIME_ZERO: u64 = 1 << 4;
const CAP_USER_TIME_SHORT: u64 = 1 << 5;

/// The conversion from timer ticks to perf's clock, as `perf_event_mmap_page` gives it.
#[derive(Clone, Copy)]
pub struct TimeConversion {
    pub shift: u16,
    pub multiplier: u32,
    pub zero: u64,
    pub cycles: u64,
    pub mask: u64,
    /// Whether `cycles` and `mask` apply.
    pub is_short: bool,
}

pub struct DataRing {
    mapping: MmapRaw,
    page_size: usize,
}

impl DataRing {
    /// `pages` is a power of two.
    pub fn map(event: &impl AsFd, pages: usize) -> io::Result<Self> {
        let page_size = page_size();
        let fd = event.as_fd().as_raw_fd();
        Ok(Self {
            mapping: MmapOptions::new().len((1 + pages) * page_size).map_raw(fd)?,
            page_size,
        })
    }

    pub fn mapped_bytes(&self) -> usize {
        self.mapping.len()
    }

    /// The word at `offset` from the start of the control page.
    pub fn field(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.mapping.len());
        // SAFETY: the word is aligned and inside a writable mapping that outlives the reference.
        unsafe { AtomicU64::from_ptr(self.mapping.as_mut_ptr().add(offset).cast()) }
    }

    /// `None` if the kernel does not set `cap_user_time_zero`.
    pub fn time_conversion(&self) -> Option<TimeConversion> {
        let read = |offset| self.field(offset).load(Ordering::Acquire);
        loop {
            let (generation, capabilities) = (read(LOCK), read(CAPABILITIES));
            let conversion = TimeConversion {
                shift: (read(TIME_SCALE) >> 16) as u16,
                multiplier: (read(TIME_SCALE) >> 32) as u32,
                zero: read(TIME_ZERO),
                cycles: read(TIME_CYCLES),
                mask: read(TIME_MASK),
                is_short: capabilities & CAP_USER_TIME_SHORT != 0,
            };
            if generation.is_multiple_of(2) && read(LOCK) == generation {
                return (capabilities & CAP_USER_TIME_ZERO != 0).then_some(conversion);
            }
        }
    }

    /// Shows `take` the words of each new record, header first, and frees them. If the head or a
    /// size cannot be right, the rest is dropped, and one lost record is reported for it.
    pub fn drain(&mut self, mut take: impl FnMut(&[u64])) {
        let head = self.field(DATA_HEAD).load(Ordering::Acquire);
        let mut tail = self.field(DATA_TAIL).load(Ordering::Relaxed);
        let capacity = (self.mapping.len() - self.page_size) as u64;
        // Records are made of whole words, so only a record can wrap, and never a word.
        let word = |position: u64| {
            let offset = (position % capacity) as usize & !7;
            self.field(self.page_size + offset).load(Ordering::Relaxed)
        };
        let mut record = Vec::new();
        while tail != head {
            let (left, size) = (head.wrapping_sub(tail), word(tail) >> 48);
            if left > capacity || !(8..=left).contains(&size) || !(tail | size).is_multiple_of(8) {
                take(&notice(PERF_RECORD_LOST, &[0, 1]));
                break;
            }
            record.clear();
            record.extend((0..size).step_by(8).map(|offset| word(tail.wrapping_add(offset))));
            take(&record);
            tail = tail.wrapping_add(size);
        }
        self.field(DATA_TAIL).store(head, Ordering::Release);
    }
}

/// Synthesizes a record in the kernel's format. Its task, time, CPU and event id are 0.
pub(super) fn notice(kind: u32, body: &[u64]) -> Vec<u64> {
    let mut record = [&[0], body, &[0; 4]].concat();
    record[0] = u64::from(kind) | (8 * record.len() as u64) << 48;
    record
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_wraps_is_read_whole_and_freed() {
        let (file, page) = (tempfile::tempfile().unwrap(), page_size());
        file.set_len(2 * page as u64).unwrap();
        let mut ring = DataRing::map(&file, 1).unwrap();
        let (long, short) = ([24 << 48, 1, 2], [16 << 48, 3]);
        let tail = 3 * page - 16;
        for (index, &word) in long.iter().chain(&short).enumerate() {
            ring.field(page + (tail + 8 * index) % page).store(word, Ordering::Relaxed);
        }
        ring.field(DATA_TAIL).store(tail as u64, Ordering::Relaxed);
        ring.field(DATA_HEAD).store(tail as u64 + 40, Ordering::Relaxed);

        let mut records = Vec::new();
        for _ in 0..2 {
            ring.drain(|record| records.push(record.to_vec()));
        }
        assert_eq!(records, [&long[..], &short]);
    }

    #[test]
    fn a_wild_head_or_size_is_one_loss() {
        let (file, page) = (tempfile::tempfile().unwrap(), page_size());
        file.set_len(2 * page as u64).unwrap();
        let mut ring = DataRing::map(&file, 1).unwrap();
        let beyond = 2 * page as u64 + 8;
        for (head, size) in [(1 << 60, 16), (beyond, 16), (8, 16), (page as u64 + 16, 24)] {
            ring.field(page).store(size << 48, Ordering::Relaxed);
            ring.field(DATA_TAIL).store(page as u64, Ordering::Relaxed);
            ring.field(DATA_HEAD).store(head, Ordering::Relaxed);
            let mut kinds = Vec::new();
            for _ in 0..2 {
                ring.drain(|record| {
                    kinds.push(record[0] as u32);
                    assert_eq!(kinds, [PERF_RECORD_LOST], "{head:#x}");
                });
            }
            assert_eq!(kinds.len(), 1);
        }
    }
}
