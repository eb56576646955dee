//! Breakpoints in copies that lie at other addresses than the code did.
//!
//! Nothing shows when such a copy is made. Its breakpoints are taken out as they are hit, and the
//! rest when the run ends.

use std::{
    fs, io,
    ops::Range,
    time::{Duration, Instant},
};

use memchr::memmem;

use super::{
    copy::BREAKPOINT,
    file::File,
    memory,
    origins::{Evidence, Origins, REACH},
};
use crate::{
    base::{Address, Thread},
    symbol::{Mapped, Maps, MapsLine},
};

/// The time limit for each process. Only a JIT compiler has much anonymous code.
const LONGEST_SEARCH: Duration = Duration::from_secs(1);

/// A file's index among the probed files, and the offset of one of its uprobes.
pub type Uprobe = (usize, u64);

pub fn origins(files: &[File]) -> Origins<Uprobe> {
    let around = |((index, file), offset): ((usize, &File), &u64)| {
        let code = file.binary.read(offset.checked_sub(REACH as u64)?..offset + REACH as u64);
        Some(((index, *offset), code.ok()?.try_into().ok()?))
    };
    let uprobes = files.iter().enumerate().flat_map(|it| std::iter::repeat(it).zip(&it.1.uprobes));
    Origins::new(uprobes.filter_map(around))
}

/// Repairs a breakpoint that was hit, and gives the uprobes of which it may be a copy. There are
/// none if it is the program's own.
pub fn repair_hit(
    thread: Thread,
    address: u64,
    origins: &Origins<Uprobe>,
) -> io::Result<Vec<Uprobe>> {
    let (maps, memory) = (Maps::of_thread(thread)?, memory::open(thread.0)?);
    let Some(line) = copies(&maps).find(|line| line.range.contains(&Address(address))) else {
        return Ok(Vec::new());
    };
    let mut code = [0; 2 * REACH];
    memory::read_what_is_there(&memory, address - REACH as u64, &mut code);
    let Some(origin) = origins.of(&code, Evidence::Hit) else { return Ok(Vec::new()) };
    write(&memory, thread, &line, address, origin.instruction)?;
    Ok(origin.uprobes)
}

/// Finds and repairs the copied breakpoints that have not been hit.
pub fn repair_all(maps: &Maps, origins: &Origins<Uprobe>) -> io::Result<()> {
    let (memory, deadline) = (memory::open(maps.thread.0)?, Instant::now() + LONGEST_SEARCH);
    for line in copies(maps) {
        // What was written to a file need not have been touched through its mapping.
        let parts: Box<dyn Iterator<Item = _>> =
            if line.is_private() && !line.name.starts_with(b"/memfd:") {
                Box::new(memory::in_use(maps.thread, line.range.start.0..line.range.end.0)?)
            } else {
                Box::new(memory::written(maps.thread, &line)?)
            };
        let parts = parts.take_while(|_| Instant::now() < deadline);
        for Range { start, end } in parts.filter(|part| !part.is_empty()) {
            let mut bytes = vec![0; (end - start) as usize + 2 * REACH];
            memory::read_what_is_there(&memory, start - REACH as u64, &mut bytes);
            for at in memmem::find_iter(&bytes[REACH..bytes.len() - REACH], BREAKPOINT) {
                let code = bytes[at..].first_chunk();
                if let Some(origin) = code.and_then(|code| origins.of(code, Evidence::Found)) {
                    write(&memory, maps.thread, &line, start + at as u64, origin.instruction)?;
                }
            }
        }
    }
    Ok(())
}

/// The mappings in which a copy can run.
pub fn copies(maps: &Maps) -> impl Iterator<Item = MapsLine<'_>> {
    maps.lines(Mapped::Code).filter(MapsLine::is_anonymous)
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
