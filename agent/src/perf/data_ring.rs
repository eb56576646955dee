//! An event's control page and the ring of records after it.

use std::{
    io,
    mem::offset_of,
    os::fd::{AsFd, AsRawFd},
    sync::atomic::{AtomicU64, Ordering},
};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::page_size;

const DATA_HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const DATA_TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

/// Its upper half is another field.
const LOCK: usize = offset_of!(perf_event_mmap_page, lock);
const CAPABILITIES: usize = offset_of!(perf_event_mmap_page, __bindgen_anon_1);
/// The word that ends with `time_shift` and `time_mult`.
const TIME_SCALE: usize = offset_of!(perf_event_mmap_page, pmc_width);
const TIME_ZERO: usize = offset_of!(perf_event_mmap_page, time_zero);
const TIME_CYCLES: usize = offset_of!(perf_event_mmap_page, time_cycles);
const TIME_MASK: usize = offset_of!(perf_event_mmap_page, time_mask);
const CAP_USER_TIME_ZERO: u64 = 1 << 4;
const CAP_USER_TIME_SHORT: u64 = 1 << 5;

/// From the timer's ticks to perf's clock, in the kernel's terms.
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

    /// Gives nothing if the kernel offers none.
    pub fn time_conversion(&self) -> Option<TimeConversion> {
        let read = |offset| self.field(offset).load(Ordering::Acquire);
        loop {
            let (edition, capabilities) = (read(LOCK), read(CAPABILITIES));
            let conversion = TimeConversion {
                shift: (read(TIME_SCALE) >> 16) as u16,
                multiplier: (read(TIME_SCALE) >> 32) as u32,
                zero: read(TIME_ZERO),
                cycles: read(TIME_CYCLES),
                mask: read(TIME_MASK),
                is_short: capabilities & CAP_USER_TIME_SHORT != 0,
            };
            if edition.is_multiple_of(2) && read(LOCK) == edition {
                return (capabilities & CAP_USER_TIME_ZERO != 0).then_some(conversion);
            }
        }
    }

    /// Shows `take` the words of each new record, header first, and frees them.
    pub fn drain(&mut self, mut take: impl FnMut(&[u64])) {
        let head = self.field(DATA_HEAD).load(Ordering::Acquire);
        let mut tail = self.field(DATA_TAIL).load(Ordering::Relaxed);
        // Records are made of whole words, so only a record can wrap, and never a word.
        let word = |position: u64| {
            let offset = position as usize % (self.mapping.len() - self.page_size);
            self.field(self.page_size + offset).load(Ordering::Relaxed)
        };
        let mut record = Vec::new();
        while tail < head {
            let end = tail + (word(tail) >> 48).max(8);
            record.clear();
            record.extend((tail..end).step_by(8).map(word));
            take(&record);
            tail = end;
        }
        self.field(DATA_TAIL).store(head, Ordering::Release);
    }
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
}
