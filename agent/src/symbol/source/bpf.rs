//! The source lines of a BPF program. Pure.
//!
//! BTF knows no inlining: code that was inlined has the line of its own source, and no caller.

use std::{ffi::CStr, ops::Range, sync::Arc};

use super::{Frames, SourceLine};
use crate::base::Address;

const BTF_MAGIC: [u8; 2] = 0xeb9f_u16.to_le_bytes();
const COLUMN_BITS: u32 = 10;

pub struct BpfLines {
    pub jited: JitedLines,
    pub strings: BtfStrings,
}

impl BpfLines {
    pub fn find(&self, pc: Address) -> Option<Frames> {
        self.jited.find(pc, &self.strings)
    }
}

/// Where the JIT put each line of one program.
pub struct JitedLines {
    functions: Vec<Range<Address>>,
    /// The line table, sorted by address.
    rows: Vec<BpfLine>,
}

struct BpfLine {
    start: Address,
    file: u32,
    text: u32,
    line: u32,
}

impl JitedLines {
    /// Takes the kernel's `jited_line_info` and `line_info`, whose entries belong together.
    pub fn new<'a>(
        functions: Vec<Range<Address>>,
        starts: impl IntoIterator<Item = u64>,
        records: impl IntoIterator<Item = &'a [u8]>,
    ) -> Self {
        let row = |(start, record)| {
            let (file, text, position) = (word(record, 1)?, word(record, 2)?, word(record, 3)?);
            Some(BpfLine { start: Address(start), file, text, line: position >> COLUMN_BITS })
        };
        let mut rows: Vec<_> = starts.into_iter().zip(records).filter_map(row).collect();
        rows.sort_by_key(|row| row.start);
        Self { functions, rows }
    }

    pub fn find(&self, pc: Address, strings: &BtfStrings) -> Option<Frames> {
        let function = self.functions.iter().find(|code| code.contains(&pc))?;
        let row = self.rows[..self.rows.partition_point(|row| row.start <= pc)].last();
        let row = row.filter(|row| row.start >= function.start && row.line != 0)?;
        let (file, text) = (strings.at(row.file)?, strings.at(row.text));
        Some(Frames(vec![SourceLine { file, line: row.line, function: None, text }]))
    }
}

/// The string section of a program's BTF.
#[derive(Default)]
pub struct BtfStrings(Box<[u8]>);

impl BtfStrings {
    /// `None` if `btf` is damaged.
    pub fn of(btf: &[u8]) -> Option<Self> {
        let field = |index| Some(word(btf, index)? as usize);
        let (header_size, offset, size) = (field(1)?, field(4)?, field(5)?);
        let strings = btf.get(header_size + offset..)?.get(..size)?;
        btf.starts_with(&BTF_MAGIC).then(|| Self(strings.into()))
    }

    /// The string at `offset`, trimmed. `None` if it is empty.
    fn at(&self, offset: u32) -> Option<Arc<str>> {
        let string = CStr::from_bytes_until_nul(self.0.get(offset as usize..)?).ok()?;
        let string = string.to_bytes().trim_ascii();
        (!string.is_empty()).then(|| String::from_utf8_lossy(string).into())
    }
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}
