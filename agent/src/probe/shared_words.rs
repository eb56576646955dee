//! An array of the probes that is mapped into the agent's memory.

#![expect(unsafe_code, reason = "memory shared with the probes")]

use std::{os::fd::BorrowedFd, slice, sync::atomic::AtomicU64};

use anyhow::Result;
use memmap2::{MmapOptions, MmapRaw};

const WORD: usize = size_of::<u64>();

pub struct SharedWords(MmapRaw);

impl SharedWords {
    pub fn of(map: BorrowedFd<'_>, bytes: usize) -> Result<Self> {
        Ok(Self(MmapOptions::new().len(bytes).map_raw(&map)?))
    }

    /// The words in the `bytes` bytes from offset `start`.
    pub fn at(&self, start: usize, bytes: usize) -> &[AtomicU64] {
        // SAFETY: the mapping lives as long as `self`, and any bits make a word.
        let all = unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / WORD) };
        &all[start / WORD..][..bytes / WORD]
    }
}
