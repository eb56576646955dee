//! Finds the code that a running process has copied out of a file, to other memory at the same
//! address. Programs do that to get huge pages.
//!
//! A file's data segment tells that the file is still loaded, and where its code must lie. What a JIT
//! compiler puts in the place of an unloaded library has no such neighbour.

use std::{
    ffi::OsStr,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use object::{
    LittleEndian,
    elf::{PF_W, PF_X, ProgramHeader64},
    read::elf::ProgramHeader,
};

use crate::{
    base::Address,
    symbol::{
        MappingFilter, MapsLine, ProcMaps, elf::file::ElfFile, is_anonymous_name, resolve_in_root,
    },
    sys::page_size,
};

/// How many mappings from its code a file's data can be.
const REACH: usize = 8;

type LoadSegment = ProgramHeader64<LittleEndian>;

/// Whether a mapping of this name can be a copy of a file's code. One on hugetlbfs is a deleted file.
pub fn may_be_copy(name: &[u8]) -> bool {
    name.is_empty()
        || name.starts_with(b"[anon")
        || name.ends_with(b" (deleted)")
        || is_anonymous_name(name)
}

impl ProcMaps {
    /// Like [`Self::lines`], with moved code as a mapping of the file that it came from.
    pub fn restored_lines(&self, mapped: MappingFilter) -> Vec<MapsLine<'_>> {
        let mut lines: Vec<_> = self.lines(MappingFilter::All).collect();
        for index in 0..lines.len() {
            if let Some(restored) = self.restore(&lines[index].range, &lines, index) {
                lines[index] = restored;
            }
        }
        lines.retain(|line| mapped == MappingFilter::All || is_code(line));
        lines
    }

    /// These addresses as a mapping of a file, if they hold code that was moved out of it.
    pub fn moved_code(&self, range: &Range<Address>) -> Option<MapsLine<'_>> {
        let lines: Vec<_> = self.lines(MappingFilter::All).collect();
        let holds = |it: &MapsLine<'_>| it.range.start <= range.start && range.end <= it.range.end;
        self.restore(range, &lines, lines.iter().position(holds)?)
    }

    /// `range` lies in the line at `index`.
    fn restore<'a>(
        &self,
        range: &Range<Address>,
        lines: &[MapsLine<'a>],
        index: usize,
    ) -> Option<MapsLine<'a>> {
        let copy = Some(&lines[index]).filter(|it| is_code(it) && may_be_copy(it.name))?;
        let is_data = |line: &&MapsLine<'_>| line.permissions == "rw-p" && line.file.inode != 0;
        let above = lines[index + 1..].iter().take(REACH).find(is_data);
        let below = lines[..index].iter().rev().take(REACH).find(is_data);
        above.into_iter().chain(below).filter(|data| data.file != copy.file).find_map(|data| {
            let loads = self.open(data)?.loads;
            let file_offset = offset_of(&(range.start.0..range.end.0), data, &loads, lines)?;
            Some(MapsLine { range: range.clone(), permissions: "r-xp", file_offset, ..*data })
        })
    }

    fn open(&self, line: &MapsLine<'_>) -> Option<ElfFile> {
        let (own, Range { start, end }) = (format!("/proc/{}", self.thread.0), addresses(line));
        let root = Path::new(&own).join("root");
        let named = root.join(resolve_in_root(&root, Path::new(OsStr::from_bytes(line.name))));
        [PathBuf::from(format!("{own}/map_files/{start:x}-{end:x}")), named]
            .into_iter()
            .filter_map(|path| ElfFile::open(&path).ok())
            .find(|file| file.identity.inode == line.file.inode)
    }
}

/// Where `copy` starts in the file that has these `loads`, if it lies in that file's code.
fn offset_of(
    copy: &Range<u64>,
    data: &MapsLine<'_>,
    loads: &[LoadSegment],
    lines: &[MapsLine<'_>],
) -> Option<u64> {
    let page = page_size() as u64;
    let pages = |start: u64, size| {
        Some(start / page * page..start.checked_add(size)?.checked_next_multiple_of(page)?)
    };
    let with = |flag| loads.iter().filter(move |load| load.p_flags(LittleEndian) & flag != 0);
    let shift =
        |load: &LoadSegment| load.p_vaddr(LittleEndian).wrapping_sub(load.p_offset(LittleEndian));
    let holds_data = |load: &&LoadSegment| {
        let (offset, size) = load.file_range(LittleEndian);
        pages(offset, size).is_some_and(|offsets| offsets.contains(&data.file_offset))
    };
    let offset_in = |code: &LoadSegment, base: u64| {
        let start = base.wrapping_add(code.p_vaddr(LittleEndian));
        let whole = pages(start, code.p_memsz(LittleEndian))?;
        let shared =
            |it: &Range<u64>| it.end.min(whole.end).saturating_sub(it.start.max(whole.start));
        // Two segments can share a page of the file, and so `base` may be wrong.
        let runnable = lines.iter().filter(|it| is_code(it)).map(|it| shared(&addresses(it)));
        let fits = shared(copy) > 0 && runnable.sum::<u64>() == whole.end - whole.start;
        copy.start.checked_sub(base.wrapping_add(shift(code))).filter(|_| fits)
    };
    with(PF_W).rev().filter(holds_data).find_map(|load| {
        let base = data.range.start.0.wrapping_sub(data.file_offset).wrapping_sub(shift(load));
        with(PF_X).find_map(|code| offset_in(code, base))
    })
}

fn is_code(line: &MapsLine<'_>) -> bool {
    line.permissions.contains('x')
}

fn addresses(line: &MapsLine<'_>) -> Range<u64> {
    line.range.start.0..line.range.end.0
}
