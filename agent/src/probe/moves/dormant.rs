//! Repairs the copies that have not run yet, and would kill their process after the guard has ended.

use std::{
    collections::HashSet,
    fs, io,
    ops::Range,
    path::PathBuf,
    time::{Duration, Instant},
};

use memchr::memmem;

use super::{
    copy::BREAKPOINT,
    elsewhere::{self, FileOffset},
    file::GuardedFile,
    memory::{self, Pages},
    origins::{BreakpointEvidence, Origins, REACH},
    tracee::{self, Tracee},
};
use crate::{
    base::{FileId, Process, Thread},
    symbol::{MEMFD_PREFIX, MappingFilter, MapsLine, ProcMaps},
};

/// The time allowed for a process to finish a copy that it began before the breakpoints were removed.
pub const LONGEST_COPYING: Duration = Duration::from_millis(100);
/// The time limit for each piece of code, and for the data of all processes together. Only a JIT
/// compiler has much anonymous code.
const LONGEST_SEARCH: Duration = Duration::from_secs(1);

/// Memory without a named file behind it, in which a copy can lie.
struct Holder {
    process: Process,
    thread: Thread,
    place: CopyLocation,
    is_code: bool,
    size: u64,
}

enum CopyLocation {
    Private(Range<u64>),
    /// A memfd, or the file behind a shared mapping.
    File(PathBuf),
}

/// Searches those of `processes` that map one of `files`: all their code, and then their data, the
/// smallest mappings first.
pub fn repair(files: &[GuardedFile], processes: &[Process]) {
    let mut seen = HashSet::new();
    let mut holders: Vec<_> =
        processes.iter().filter_map(|&it| holders_of(it, files, &mut seen)).flatten().collect();
    holders.sort_by_key(|holder| (!holder.is_code, holder.size));
    let (origins, mut for_data) = (elsewhere::origins(files), None);
    for holder in holders {
        let limit = Instant::now() + LONGEST_SEARCH;
        let deadline = if holder.is_code { limit } else { *for_data.get_or_insert(limit) };
        if Instant::now() < deadline {
            // It fails only for a process that has ended or has unmapped the memory.
            _ = holder.repair(&origins, deadline);
        }
    }
}

/// `seen` has the files that have been found already, as several processes can share one.
fn holders_of(
    process: Process,
    files: &[GuardedFile],
    seen: &mut HashSet<FileId>,
) -> Option<Vec<Holder>> {
    let maps = ProcMaps::of(process).ok()?;
    files.iter().find_map(|file| file.mappings(&maps).next())?;
    let (thread, mut holders, mut paths) = (maps.thread, Vec::new(), Vec::new());
    for line in maps.lines(MappingFilter::All).filter(MapsLine::is_anonymous) {
        let (range, is_code) =
            (line.range.start.0..line.range.end.0, line.permissions.contains('x'));
        if !line.is_private() || line.name.starts_with(MEMFD_PREFIX.as_bytes()) {
            paths.push((memory::file_behind(thread, &line), is_code));
        }
        if line.is_private() && !line.permissions.starts_with("---") {
            let size = range.end - range.start;
            holders.push(Holder {
                process,
                thread,
                place: CopyLocation::Private(range),
                is_code,
                size,
            });
        }
    }
    paths.sort_by_key(|(_, is_code)| !is_code);
    let is_memfd = |path: &PathBuf| {
        fs::read_link(path)
            .is_ok_and(|it| it.as_os_str().as_encoded_bytes().starts_with(MEMFD_PREFIX.as_bytes()))
    };
    let open = memory::open_files(thread).into_iter().flatten().filter(is_memfd);
    for (path, is_code) in paths.into_iter().chain(open.map(|path| (path, false))) {
        if let Some(metadata) =
            path.metadata().ok().filter(|it| it.is_file() && seen.insert(FileId::of(it)))
        {
            holders.push(Holder {
                process,
                thread,
                place: CopyLocation::File(path),
                is_code,
                size: metadata.len(),
            });
        }
    }
    Some(holders)
}

impl Holder {
    fn repair(&self, origins: &Origins<FileOffset>, deadline: Instant) -> io::Result<()> {
        // Data that is swapped out stays there.
        let pages = if self.is_code { Pages::PRESENT_OR_SWAPPED } else { Pages::PRESENT };
        let bytes = match &self.place {
            CopyLocation::Private(_) => memory::open(self.thread.0)?,
            CopyLocation::File(path) => fs::File::open(path)?,
        };
        let parts: Box<dyn Iterator<Item = _>> = match &self.place {
            CopyLocation::Private(range) => {
                Box::new(memory::in_use(self.thread, range.clone(), pages)?)
            }
            CopyLocation::File(_) => Box::new(memory::written(&bytes)),
        };
        let parts = parts.take_while(|_| Instant::now() < deadline).filter(|part| !part.is_empty());
        let found: Vec<_> = parts.flat_map(|part| breakpoints(&bytes, part, origins)).collect();
        if found.is_empty() {
            return Ok(());
        }
        // The process could reuse the memory for something else, so it is paused for a second look.
        tracee::apart(|| {
            self.process.threads()?.for_each(|thread| _ = Tracee::stopped(thread));
            let again = |(at, _)| breakpoints(&bytes, at..at + BREAKPOINT.len() as u64, origins);
            found.into_iter().flat_map(again).try_for_each(|(at, instruction)| match &self.place {
                CopyLocation::Private(_) => memory::write(&bytes, self.thread, at, instruction),
                CopyLocation::File(path) => memory::writer_to(path)?(at, instruction),
            })
        })
    }
}

/// The copied breakpoints in a `part` of `holder`, each with the bytes that belong in its place.
fn breakpoints<'a>(
    holder: &fs::File,
    Range { start, end }: Range<u64>,
    origins: &'a Origins<FileOffset>,
) -> Vec<(u64, &'a [u8])> {
    let mut bytes = vec![0; (end - start) as usize + 2 * REACH];
    memory::read_what_is_there(holder, start.wrapping_sub(REACH as u64), &mut bytes);
    let origin = |at: usize| {
        let origin = origins.of(bytes[at..].first_chunk()?, BreakpointEvidence::Found)?;
        Some((start + at as u64, origin.instruction))
    };
    memmem::find_iter(&bytes[REACH..bytes.len() - REACH], BREAKPOINT).filter_map(origin).collect()
}
