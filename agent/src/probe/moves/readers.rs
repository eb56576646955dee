//! Processes that map a probed file only to read it, as git and linkers do.
//!
//! The kernel puts breakpoints into any private mapping that could be made executable, and a reader
//! would take them for the file's contents.

use std::{io, ops::Range, sync::mpsc, thread};

use super::{file::GuardedFile, repair, tracee::Tracee};
use crate::{
    base::{Process, Thread},
    symbol::{MapsLine, ProcMaps},
    sys::page_size,
};

pub struct MappingReader<'a> {
    process: Process,
    mappings: Vec<ReaderMapping<'a>>,
    /// A program that maps its own file does so for the symbols, and may be too busy to be paused.
    also_runs_it: bool,
}

struct ReaderMapping<'a> {
    file: &'a GuardedFile,
    address: u64,
    offsets: Range<u64>,
}

impl<'a> MappingReader<'a> {
    /// Examines a process that the probes have seen mapping a file to read it.
    pub fn held(process: Process, files: &'a [GuardedFile]) -> Option<Self> {
        Self::of(process, files, 0)
    }

    /// Examines any process. A program's other segments can share their first or last page with its
    /// code, which does not make it a reader.
    pub fn found(process: Process, files: &'a [GuardedFile]) -> Option<Self> {
        Self::of(process, files, page_size() as u64)
    }

    /// `None` if the process reads no probed code. In a file that it also runs, `margin` bytes at
    /// each end of a mapping do not count.
    fn of(process: Process, files: &'a [GuardedFile], margin: u64) -> Option<Self> {
        let maps = ProcMaps::of(process).ok()?;
        let (mut mappings, mut also_runs_it) = (Vec::new(), true);
        for file in files {
            let lines: Vec<_> = file.mappings(&maps).collect();
            let (runs_it, before) =
                (lines.iter().any(|it| it.permissions.contains('x')), mappings.len());
            let margin = if runs_it { margin } else { 0 };
            mappings.extend(lines.iter().filter_map(|line| ReaderMapping::of(line, file, margin)));
            also_runs_it &= runs_it || mappings.len() == before;
        }
        (!mappings.is_empty()).then_some(Self { process, mappings, also_runs_it })
    }

    /// Takes the breakpoints out of the reader's mappings. `thread` is one of its threads.
    pub fn repair(&self, thread: Thread) -> io::Result<()> {
        self.mappings.iter().try_for_each(|ReaderMapping { file, address, offsets }| {
            repair::in_place(thread, *address, &file.original(offsets)?)
        })
    }
}

impl<'a> ReaderMapping<'a> {
    /// Leaves out `margin` bytes at each end.
    fn of(line: &MapsLine, file: &'a GuardedFile, margin: u64) -> Option<Self> {
        let (start, length) = (line.range.start.0, line.range.end.0 - line.range.start.0);
        let within = line.file_offset + margin..line.file_offset + (length - margin).max(margin);
        let offsets = file.probed_part(&within)?;
        let address = start + (offsets.start - line.file_offset);
        matches!(line.permissions, "r--p" | "---p").then_some(Self { file, address, offsets })
    }
}

/// Pauses `readers` while `attach` sets uprobes, and then repairs the readers that `find` gives.
pub fn pause<'a, T>(
    readers: &[MappingReader<'_>],
    attach: impl FnOnce() -> T,
    find: impl FnOnce() -> Vec<MappingReader<'a>> + Send,
) -> T {
    thread::scope(|scope| {
        // Nothing is sent. Each side drops its sender when it is done.
        let ((pausing, paused), (attaching, attached)) =
            (mpsc::channel::<()>(), mpsc::channel::<()>());
        scope.spawn(move || {
            let idle = readers.iter().filter(|reader| !reader.also_runs_it);
            for thread in idle.filter_map(|reader| reader.process.threads().ok()).flatten() {
                // A thread that has another tracer is repaired all the same, a moment late.
                _ = Tracee::stopped(thread);
            }
            drop(pausing);
            _ = attached.recv();
            for reader in find() {
                // It fails only for a process that has ended or has unmapped the file.
                _ = ProcMaps::of(reader.process).and_then(|maps| reader.repair(maps.thread));
            }
        });
        _ = paused.recv();
        let result = attach();
        drop(attaching);
        result
    })
}
