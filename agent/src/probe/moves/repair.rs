//! Takes the breakpoints out of the copies that a process has made of its code.
//!
//! After `mremap` the copy is in the code's place already. A process that maps empty memory there
//! and copies back has it somewhere else for now, in its memory or in a file without a name.

use std::{
    collections::BTreeSet,
    fs::{File, Metadata},
    io,
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::PathBuf,
    time::{Duration, Instant},
};

use memchr::memmem;

use super::{
    copy::{Original, SAMPLE_REACH},
    memory::{self, Pages},
};
use crate::{
    base::Thread,
    symbol::{MappingFilter, MapsLine, ProcMaps},
};

/// The smallest mappings are searched first, and code moves while a process is young and small.
const LONGEST_SEARCH: Duration = Duration::from_secs(5);
/// A file with a copy is no larger than the code, rounded up to the largest huge page.
const LARGEST_PADDING: u64 = 1 << 30;

/// Repairs the copies of `original`, which lay at `address` until `thread` replaced it.
pub fn moved(thread: Thread, address: u64, original: &Original) -> io::Result<()> {
    let (memory, search) = (memory::open(thread.0)?, BreakpointSearch::for_copies_of(original));
    let is_in_place = search.samples.iter().any(|(at, sample)| {
        let mut bytes = vec![0; sample.len()];
        memory.read_exact_at(&mut bytes, address + *at as u64).is_ok()
            && original.matches(*at, &bytes)
    });
    // A shared mapping that is not writable can be changed only through its file.
    if is_in_place && in_place(thread, address, original).is_ok() {
        return Ok(());
    }
    let maps = ProcMaps::of_thread(thread)?;
    let (mut private, shared): (Vec<_>, Vec<_>) =
        maps.lines(MappingFilter::All).partition(MapsLine::is_private);
    // A file's own code is left out, because that is where uprobes belong.
    private.retain(|line| line.permissions.contains('w') || line.is_anonymous());
    search.repair_memory(thread, private)?;
    let open = memory::open_files(thread)?;
    search.repair_files(open.chain(shared.iter().map(|line| memory::file_behind(thread, line))))
}

/// Repairs a copy or a mapping that is known to be at `address`.
pub fn in_place(thread: Thread, address: u64, original: &Original) -> io::Result<()> {
    let memory = memory::open(thread.0)?;
    restore(&memory, |at, bytes| memory::write(&memory, thread, at, bytes), address, original)
}

struct BreakpointSearch<'a> {
    original: &'a Original,
    samples: Vec<(usize, Vec<u8>)>,
    deadline: Instant,
}

impl<'a> BreakpointSearch<'a> {
    fn for_copies_of(original: &'a Original) -> Self {
        Self { original, samples: original.samples(), deadline: Instant::now() + LONGEST_SEARCH }
    }

    fn has_time(&self) -> bool {
        Instant::now() < self.deadline
    }

    /// Where each copy starts. The offset can wrap below 0 if a copy lacks the code's first part.
    fn copies(&self, holder: &File, parts: impl Iterator<Item = Range<u64>>) -> BTreeSet<u64> {
        let (mut starts, mut bytes) = (BTreeSet::new(), Vec::new());
        for part in parts {
            bytes.resize((part.end - part.start) as usize + 2 * SAMPLE_REACH, 0);
            let length = holder.read_at(&mut bytes, part.start).unwrap_or(0);
            for (at, sample) in &self.samples {
                let found = memmem::find_iter(&bytes[..length], sample);
                starts.extend(found.map(|it| (part.start + it as u64).wrapping_sub(*at as u64)));
            }
        }
        starts
    }

    fn repair_memory(&self, thread: Thread, mut lines: Vec<MapsLine>) -> io::Result<()> {
        lines.retain(|line| line.permissions.starts_with('r'));
        lines.sort_by_key(|line| line.range.end.0 - line.range.start.0);
        let parts = lines.iter().map(|it| {
            memory::in_use(thread, it.range.start.0..it.range.end.0, Pages::PRESENT_OR_SWAPPED)
        });
        let parts =
            parts.flatten().flatten().take_while(|_| self.has_time()).filter(|it| !it.is_empty());
        let starts = self.copies(&memory::open(thread.0)?, parts);
        starts.into_iter().try_for_each(|start| in_place(thread, start, self.original))
    }

    /// Repairs the copies in files that have no name, such as a memfd.
    fn repair_files(&self, paths: impl Iterator<Item = PathBuf>) -> io::Result<()> {
        let largest = self.original.bytes.len() as u64 + LARGEST_PADDING;
        let may_hold_copy = |it: &Metadata| it.is_file() && it.nlink() == 0 && it.len() <= largest;
        for path in paths {
            let Some(metadata) = path.metadata().ok().filter(may_hold_copy) else { continue };
            let Ok(file) = File::open(&path) else { continue };
            let parts = memory::chunks(0..metadata.len()).take_while(|_| self.has_time());
            for start in self.copies(&file, parts) {
                restore(&file, memory::writer_to(&path)?, start, self.original)?;
            }
        }
        Ok(())
    }
}

/// Puts the original bytes back in the copy that is at `start` in `holder`.
fn restore(
    holder: &File,
    write: impl Fn(u64, &[u8]) -> io::Result<()>,
    start: u64,
    original: &Original,
) -> io::Result<()> {
    // What cannot be read is left as the original, and so needs no repair.
    let mut copy = original.bytes.clone();
    memory::read_what_is_there(holder, start, &mut copy);
    original
        .breakpoints_in(&copy)
        .into_iter()
        .try_for_each(|place| write(start.wrapping_add(place.start as u64), &original.bytes[place]))
}
