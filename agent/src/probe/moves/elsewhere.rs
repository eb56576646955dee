//! Breakpoints in copies that lie at other addresses than the code did.
//!
//! Nothing shows when such a copy is made. Its breakpoints are taken out as they are hit, and the
//! rest [when the run ends](super::dormant).

use std::{fs, io};

use super::{
    file::GuardedFile,
    memory,
    origins::{BreakpointEvidence, Origins, REACH},
};
use crate::{
    base::{Address, Thread},
    symbol::{MappingFilter, MapsLine, ProcMaps},
};

/// A file's index among the probed files, and the offset of one of its uprobes.
pub type FileOffset = (usize, u64);

pub fn origins(files: &[GuardedFile]) -> Origins<FileOffset> {
    let around = |((index, file), offset): ((usize, &GuardedFile), &u64)| {
        let code = file.read(&(offset.checked_sub(REACH as u64)?..offset + REACH as u64));
        Some(((index, *offset), code.ok()?.try_into().ok()?))
    };
    let uprobes = files.iter().enumerate().flat_map(|it| std::iter::repeat(it).zip(it.1.uprobes()));
    Origins::new(uprobes.filter_map(around))
}

/// Repairs a breakpoint that was hit, and gives the uprobes of which it may be a copy. There are
/// none if it is the program's own.
pub fn repair_hit(
    thread: Thread,
    address: u64,
    origins: &Origins<FileOffset>,
) -> io::Result<Vec<FileOffset>> {
    let (maps, memory) = (ProcMaps::of_thread(thread)?, memory::open(thread.0)?);
    let Some(line) = copies(&maps).find(|line| line.range.contains(&Address(address))) else {
        return Ok(Vec::new());
    };
    let mut code = [0; 2 * REACH];
    memory::read_what_is_there(&memory, address - REACH as u64, &mut code);
    let Some(origin) = origins.of(&code, BreakpointEvidence::Hit) else { return Ok(Vec::new()) };
    write(&memory, thread, &line, address, origin.instruction)?;
    Ok(origin.uprobes)
}

/// The mappings in which a copy can run.
fn copies(maps: &ProcMaps) -> impl Iterator<Item = MapsLine<'_>> {
    maps.lines(MappingFilter::Code).filter(MapsLine::is_anonymous)
}

/// A shared mapping that is not writable can be changed only through its file.
fn write(
    memory: &fs::File,
    thread: Thread,
    line: &MapsLine,
    address: u64,
    bytes: &[u8],
) -> io::Result<()> {
    if line.is_private() {
        return memory::write(memory, thread, address, bytes);
    }
    let offset = line.file_offset + (address - line.range.start.0);
    memory::writer_to(&memory::file_behind(thread, line))?(offset, bytes)
}
