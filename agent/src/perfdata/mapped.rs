//! A mapped file that others may shrink or write over.
//!
//! A page that the file has lost raises SIGBUS. The handler puts zeros in its place, so readers run
//! on without a check of their own, and [`MmapInput::check`] fails before their results are used.

#![expect(unsafe_code, reason = "a mapping is as stable as its file")]

use std::{
    ffi::{c_int, c_void},
    fs::File,
    io, iter,
    ops::{Deref, Range},
    os::unix::fs::FileExt,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use anyhow::{Result, ensure};
use memmap2::{Mmap, UncheckedAdvice};
use nix::{
    libc,
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction, signal},
};

use super::header::FILE_HEADER_SIZE;
use crate::sys::page_size;

/// How many bytes at a file's end are compared to detect a change.
const ENDING_SIZE: usize = 4096;

static SLOTS: MmapSlot = MmapSlot::new();
/// Set once the handler is in place.
static PAGE_SIZE: OnceLock<usize> = OnceLock::new();

pub struct MmapInput {
    map: Mmap,
    slot: &'static MmapSlot,
    /// `None` for a temporary file, which nobody else can reach.
    witness: Option<TailCopy>,
}

/// A copy of the file's end. Truncation within a page, or followed by growth, raises no SIGBUS.
struct TailCopy {
    file: File,
    offset: u64,
    ending: Vec<u8>,
}

/// One mapping, in a list that the handler can walk without a lock. Slots are reused, never freed.
struct MmapSlot {
    is_taken: AtomicBool,
    start: AtomicUsize,
    /// 0 while there is no mapping.
    length: AtomicUsize,
    has_faulted: AtomicBool,
    next: OnceLock<Box<MmapSlot>>,
}

impl MmapInput {
    pub fn of_shared(file: &File) -> io::Result<Self> {
        let mut mapped = Self::of_temporary(file)?;
        // Leave out the header, which a recorder rewrites when it finishes.
        let offset = mapped.len().saturating_sub(ENDING_SIZE).max(FILE_HEADER_SIZE);
        let offset = offset.min(mapped.len().saturating_sub(1));
        let ending = mapped[offset..].to_vec();
        mapped.witness = Some(TailCopy { file: file.try_clone()?, offset: offset as u64, ending });
        Ok(mapped)
    }

    pub fn of_temporary(file: &File) -> io::Result<Self> {
        PAGE_SIZE.get_or_init(catch_faults);
        // SAFETY: every read is checked against the length that was mapped, and no value from the
        // file is trusted. So bytes that change give wrong figures at worst, which `check` rejects.
        let map = unsafe { Mmap::map(file) }?;
        let mut slot = &SLOTS;
        while slot.is_taken.swap(true, SeqCst) {
            slot = slot.next.get_or_init(|| Box::new(MmapSlot::new()));
        }
        slot.has_faulted.store(false, SeqCst);
        slot.start.store(map.as_ptr().addr(), SeqCst);
        slot.length.store(map.len(), SeqCst);
        Ok(Self { map, slot, witness: None })
    }

    /// Fails if what has been read so far may not be what the file held when it was mapped.
    pub fn check(&self, name: &str) -> Result<()> {
        let is_unchanged = |TailCopy { file, offset, ending }: &TailCopy| {
            let mut now = vec![0; ending.len()];
            file.read_exact_at(&mut now, *offset).is_ok() && now == *ending
        };
        ensure!(
            !self.slot.has_faulted.load(SeqCst) && self.witness.as_ref().is_none_or(is_unchanged),
            "{name} shrank or was written over while it was read, or its disk failed; wait for \
             what writes to it, or read a copy"
        );
        Ok(())
    }

    /// Gives the pages back, so that the resident size does not grow with the file.
    pub fn release(&self, bytes: &Range<usize>) {
        // SAFETY: the mapping is read-only, so a page that is touched again has the same bytes.
        _ = unsafe {
            self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, bytes.start, bytes.len())
        };
    }
}

impl Deref for MmapInput {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

impl Drop for MmapInput {
    fn drop(&mut self) {
        self.slot.length.store(0, SeqCst);
        self.slot.is_taken.store(false, SeqCst);
    }
}

impl MmapSlot {
    const fn new() -> Self {
        Self {
            is_taken: AtomicBool::new(false),
            start: AtomicUsize::new(0),
            length: AtomicUsize::new(0),
            has_faulted: AtomicBool::new(false),
            next: OnceLock::new(),
        }
    }

    /// Maps zeros from `page` to the mapping's end. Returns whether the page is in this mapping,
    /// and can now be read.
    fn mend(&self, page: usize) -> bool {
        let start = self.start.load(SeqCst);
        let end = start + self.length.load(SeqCst);
        // The slot may have been reused between the two loads.
        if !(start..end).contains(&page) || self.start.load(SeqCst) != start {
            return false;
        }
        self.has_faulted.store(true, SeqCst);
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the pages belong to a mapping that the faulting thread is borrowing.
        let zeros = unsafe { libc::mmap(page as _, end - page, libc::PROT_READ, flags, -1, 0) };
        zeros != libc::MAP_FAILED
    }
}

/// Installs the SIGBUS handler. Returns the page size, which the handler cannot ask for.
fn catch_faults() -> usize {
    let action = SigAction::new(SigHandler::SigAction(on_fault), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler only uses atomics and makes system calls.
    unsafe { sigaction(Signal::SIGBUS, &action) }.expect("SIGBUS can be caught");
    page_size()
}

extern "C" fn on_fault(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes the signal's details, which for a fault hold its address.
    let address = unsafe { ((*info).si_code == libc::BUS_ADRERR).then(|| (*info).si_addr()) };
    let page = address.zip(PAGE_SIZE.get()).map(|(address, size)| address.addr() & !(size - 1));
    let mut slots = iter::successors(Some(&SLOTS), |slot| slot.next.get().map(Box::as_ref));
    if !page.is_some_and(|page| slots.any(|slot| slot.mend(page))) {
        // SAFETY: the default action runs no code of ours.
        _ = unsafe { signal(Signal::SIGBUS, SigHandler::SigDfl) };
        _ = raise(Signal::SIGBUS);
    }
}
