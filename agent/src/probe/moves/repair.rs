//! Takes the breakpoints out of the copies that a stopped process has made of its code.
//!
//! After `mremap` the copy is in the code's place already. A process that maps empty memory there
//! and copies back has it somewhere else for now, in its memory or in a file without a name.

use std::{
    collections::BTreeSet,
    fs::{self, File, OpenOptions},
    io,
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use memchr::memmem;
use memmap2::MmapRaw;

use super::{
    copy::{Original, SAMPLE_REACH},
    memory,
};
use crate::{
    perf::page_size,
    symbol::{Mapped, Maps, MapsLine},
    target::Process,
};

/// The smallest mappings are searched first, and code moves while a process is young and small.
const LONGEST_SEARCH: Duration = Duration::from_secs(5);
const CHUNK: u64 = 4 << 20;
/// A file with a copy is no larger than the code, rounded up to the largest huge page.
const LARGEST_PADDING: u64 = 1 << 30;

/// `original` lay at `address`.
pub fn repair(process: Process, address: u64, original: &Original) -> io::Result<()> {
    let maps = Maps::of(process)?;
    let (memory, samples) = (memory::open(maps.thread.0)?, original.samples());
    let write = |at, bytes: &[u8]| memory::write(&memory, maps.thread, at, bytes);
    let is_in_place = samples.iter().any(|(at, sample)| {
        let mut bytes = vec![0; sample.len()];
        memory.read_exact_at(&mut bytes, address + *at as u64).is_ok()
            && original.matches(*at, &bytes)
    });
    // A shared mapping that is not writable can be changed only through its file.
    if is_in_place && restore(&memory, write, address, original).is_ok() {
        return Ok(());
    }
    let search = Search { samples, deadline: Instant::now() + LONGEST_SEARCH };
    let (mut private, shared): (Vec<_>, Vec<_>) =
        maps.lines(Mapped::All).partition(|line| line.permissions.ends_with('p'));
    private.retain(|line| line.permissions.starts_with('r') && may_hold_copy(line));
    private.sort_by_key(|line| line.range.end.0 - line.range.start.0);

    let directory = PathBuf::from(format!("/proc/{}", maps.thread.0));
    let pages = File::open(directory.join("pagemap"))?;
    let chunks = private.iter().flat_map(|line| chunks(line.range.start.0..line.range.end.0));
    let chunks = chunks.take_while(|_| search.has_time());
    for start in search.copies(&memory, chunks.flat_map(|chunk| in_use(&pages, chunk))) {
        restore(&memory, write, start, original)?;
    }
    let largest = original.bytes.len() as u64 + LARGEST_PADDING;
    nameless_files(&directory, &shared, largest)
        .try_for_each(|path| search.repair_file(&path, original))
}

/// For a mapping of the file itself.
pub fn in_place(process: Process, address: u64, original: &Original) -> io::Result<()> {
    let thread = Maps::of(process)?.thread;
    let memory = memory::open(thread.0)?;
    restore(&memory, |at, bytes| memory::write(&memory, thread, at, bytes), address, original)
}

struct Search {
    samples: Vec<(usize, Vec<u8>)>,
    deadline: Instant,
}

impl Search {
    fn has_time(&self) -> bool {
        Instant::now() < self.deadline
    }

    /// Where each copy starts, which is before 0 if it lacks the code's first part.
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

    fn repair_file(&self, path: &Path, original: &Original) -> io::Result<()> {
        let Ok(file) = File::open(path) else { return Ok(()) };
        let parts = chunks(0..file.metadata()?.len()).take_while(|_| self.has_time());
        for start in self.copies(&file, parts) {
            // hugetlbfs takes no `write`.
            let mapping = MmapRaw::map_raw(&OpenOptions::new().read(true).write(true).open(path)?)?;
            let (own, base) = (memory::open("self")?, mapping.as_ptr().addr() as u64);
            restore(&file, |at, bytes| own.write_all_at(bytes, base + at), start, original)?;
        }
        Ok(())
    }
}

/// The copy is at `start` in `holder`.
fn restore(
    holder: &File,
    write: impl Fn(u64, &[u8]) -> io::Result<()>,
    start: u64,
    original: &Original,
) -> io::Result<()> {
    // What cannot be read is left as the original, and so needs no repair.
    let (mut copy, page, mut done) = (original.bytes.clone(), page_size() as u64, 0);
    while done < copy.len() {
        let at = start.wrapping_add(done as u64);
        let read = holder.read_at(&mut copy[done..], at).ok().filter(|&length| length > 0);
        done += read.unwrap_or((page - at % page) as usize);
    }
    original
        .breakpoints_in(&copy)
        .into_iter()
        .try_for_each(|place| write(start.wrapping_add(place.start as u64), &original.bytes[place]))
}

/// A file's own code is left out, because that is where uprobes belong.
fn may_hold_copy(line: &MapsLine) -> bool {
    line.permissions.contains('w')
        || line.file.inode == 0
        || line.name.starts_with(b"/anon_hugepage")
}

fn chunks(whole: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    whole.clone().step_by(CHUNK as usize).map(move |start| start..whole.end.min(start + CHUNK))
}

/// The runs of pages that are present or swapped out. Reading the others would allocate them.
fn in_use(pages: &File, chunk: Range<u64>) -> Vec<Range<u64>> {
    let page = page_size() as u64;
    let mut entries = vec![0u64; ((chunk.end - chunk.start) / page) as usize];
    _ = pages.read_exact_at(bytemuck::cast_slice_mut(&mut entries), chunk.start / page * 8);
    let (is_used, mut end) = (|entry: &u64| entry >> 62 != 0, chunk.start);
    let runs = entries.chunk_by(|a, b| is_used(a) == is_used(b)).filter_map(|run| {
        let start = end;
        end += run.len() as u64 * page;
        is_used(&run[0]).then_some(start..end)
    });
    runs.collect()
}

/// Those that the process holds open or shares, such as a memfd.
fn nameless_files(
    directory: &Path,
    shared: &[MapsLine],
    largest: u64,
) -> impl Iterator<Item = PathBuf> {
    let open = fs::read_dir(directory.join("fd")).into_iter().flatten().flatten();
    let mapped = shared.iter().map(|MapsLine { range, .. }| {
        directory.join(format!("map_files/{:x}-{:x}", range.start.0, range.end.0))
    });
    open.map(|entry| entry.path()).chain(mapped).filter(move |path| {
        path.metadata().is_ok_and(|it| it.is_file() && it.nlink() == 0 && it.len() <= largest)
    })
}
