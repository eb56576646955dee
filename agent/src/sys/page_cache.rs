//! Finds where in memory the kernel caches a file.

#![expect(unsafe_code, reason = "maps a file")]

use std::{fs::File, os::unix::fs::FileExt};

use super::page_size;

/// The page frame that holds the start of `file`. The kernel tells it only with `CAP_SYS_ADMIN`.
pub fn first_frame(file: &File) -> Option<u64> {
    const FRAME_BITS: u64 = (1 << 55) - 1;
    // SAFETY: the mapping is never read, so the file may change.
    let mapping = unsafe { memmap2::MmapOptions::new().len(1).populate().map(file) }.ok()?;
    let mut entry = [0; size_of::<u64>()];
    let position = mapping.as_ptr().addr() / page_size() * entry.len();
    File::open("/proc/self/pagemap").ok()?.read_exact_at(&mut entry, position as u64).ok()?;
    Some(u64::from_ne_bytes(entry) & FRAME_BITS).filter(|&frame| frame != 0)
}
