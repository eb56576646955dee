//! The parts of a file that are loaded into memory.

use std::{fs::File, iter, ops::Range, sync::OnceLock};

use anyhow::{Result, ensure};
use object::{LittleEndian, elf, read::elf::ProgramHeader};

use super::{
    file::{ElfFile, read_at},
    range_of,
};
use crate::base::Address;

/// A segment is read in windows that start this far apart and are twice as long, so nearly any
/// function lies within one.
const WINDOW_STRIDE: u64 = 256 << 10;

type LazyBytes = OnceLock<Option<Vec<u8>>>;

pub struct Segment {
    pub range: Range<Address>,
    pub is_code: bool,
    offset: u64,
    windows: Vec<LazyBytes>,
    whole: LazyBytes,
}

impl Segment {
    pub fn all_of(file: &ElfFile) -> Result<Vec<Self>> {
        let segment = |header: &elf::ProgramHeader64<_>| {
            let (offset, size) = header.file_range(LittleEndian);
            ensure!(
                size == 0 || offset.saturating_add(size) <= file.size,
                "a segment ends after the file"
            );
            let windows = size.div_ceil(WINDOW_STRIDE) as usize;
            Ok(Self {
                range: range_of(header.p_vaddr(LittleEndian), size),
                is_code: header.p_flags(LittleEndian) & elf::PF_X != 0,
                offset,
                windows: iter::repeat_with(OnceLock::new).take(windows).collect(),
                whole: OnceLock::new(),
            })
        };
        file.loads.iter().map(segment).collect()
    }

    pub fn offset_of(&self, address: Address) -> Option<u64> {
        self.range.contains(&address).then(|| address.0 - self.range.start.0 + self.offset)
    }

    pub fn address_of(&self, file_offset: u64) -> Option<Address> {
        let within = file_offset.checked_sub(self.offset).filter(|&within| within < self.size())?;
        Some(Address(self.range.start.0 + within))
    }

    pub fn bytes(&self, file: &File, range: &Range<Address>) -> Option<&[u8]> {
        let start = range.start.0.checked_sub(self.range.start.0)?;
        let end = range.end.0.checked_sub(self.range.start.0).filter(|&end| end <= self.size())?;
        let index = start / WINDOW_STRIDE;
        let (cell, held) = if end.checked_sub(start)? <= WINDOW_STRIDE {
            (self.windows.get(index as usize)?, self.window(index))
        } else {
            (&self.whole, 0..self.size())
        };
        let read = || read_at(file, self.offset + held.start, held.end - held.start).ok();
        let bytes = cell.get_or_init(read).as_ref()?;
        bytes.get((start - held.start) as usize..(end - held.start) as usize)
    }

    /// Whether the file still holds all that [`Self::bytes`] has read.
    pub fn is_unchanged(&self, file: &File) -> bool {
        let windows = self.windows.iter().zip(0..).map(|(cell, at)| (cell, self.window(at).start));
        windows.chain([(&self.whole, 0)]).all(|(cell, start)| {
            cell.get().into_iter().flatten().all(|old| {
                read_at(file, self.offset + start, old.len() as u64).is_ok_and(|now| now == *old)
            })
        })
    }

    fn window(&self, index: u64) -> Range<u64> {
        index * WINDOW_STRIDE..self.size().min((index + 2) * WINDOW_STRIDE)
    }

    fn size(&self) -> u64 {
        self.range.end.0 - self.range.start.0
    }
}
