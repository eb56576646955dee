//! Recognizes Go code, and names it from the runtime's own table, which stripping leaves in place.

use std::{ffi::CStr, ops::Range};

use super::{
    file::ElfFile,
    range_of,
    symbols::{ElfSymbol, Symbols},
};
use crate::base::Address;

const TABLE_SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
const OTHER_SECTIONS: [&str; 2] = [".go.buildinfo", ".note.go.buildid"];
/// The table's magic numbers in Go 1.18, and in 1.20 and later.
const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
/// Offsets in the runtime's `pcHeader`.
const FUNCTION_COUNT: usize = 8;
const TEXT_START: usize = 24;
const NAMES_OFFSET: usize = 32;
const FUNCTIONS_OFFSET: usize = 64;
/// The padding allowed in `.text`: less than the C runtime adds when the system's linker is used.
const MAX_PADDING: u64 = 64;

/// The part of a file that the Go toolchain made. With cgo, the rest is C.
pub enum GoCode {
    Within(Range<Address>),
    Anywhere,
}

impl GoCode {
    /// `None` for a file without Go in it. Adds the functions of a stripped one to `symbols`.
    pub fn read(file: &ElfFile, symbols: &mut Symbols) -> Option<Self> {
        TABLE_SECTIONS.iter().chain(&OTHER_SECTIONS).find_map(|name| file.section_range(name))?;
        let address =
            |name| Some(symbols.functions.iter().find(|symbol| &*symbol.name == name)?.range.start);
        if let (Some(start), Some(end)) = (address("runtime.text"), address("runtime.etext")) {
            // These two mark the bounds, and would lend their names to real functions.
            symbols
                .functions
                .retain(|symbol| !["runtime.text", "runtime.etext"].contains(&&*symbol.name));
            return Some(Self::Within(start..end));
        }
        let functions = listed_functions(file);
        let (Some(first), Some(last)) = (functions.first(), functions.last()) else {
            return Some(Self::Anywhere);
        };
        let code = Self::Within(first.range.start..last.range.end);
        symbols.add(functions);
        symbols.is_complete = true;
        Some(code)
    }

    pub fn holds(&self, address: Address) -> bool {
        match self {
            Self::Within(range) => range.contains(&address),
            Self::Anywhere => true,
        }
    }
}

/// The functions in the runtime's table, in order. There are none in a file without Go.
pub fn listed_functions(file: &ElfFile) -> Vec<ElfSymbol> {
    (TABLE_SECTIONS.iter().find_map(|name| file.section_data(name)))
        .and_then(|table| parse_table(&table, &file.section_range(".text")?))
        .unwrap_or_default()
}

fn parse_table(table: &[u8], text: &Range<Address>) -> Option<Vec<ElfSymbol>> {
    let word = |at: usize| Some(u64::from_le_bytes(*table.get(at..)?.first_chunk()?));
    let half = |bytes: &[u8], at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    half(table, 0).filter(|magic| MAGICS.contains(magic))?;
    let count = word(FUNCTION_COUNT)? as usize;
    let names = table.get(word(NAMES_OFFSET)? as usize..)?;
    // Pairs of offsets, of the code and of its description. One more entry gives the end.
    let functions = table.get(word(FUNCTIONS_OFFSET)? as usize..)?;
    let entry = |index: usize| half(functions, index.checked_mul(8)?).map(u64::from);
    let size = entry(count)?;
    let base = match word(TEXT_START)? {
        // The field is unused or awaits relocation. That is harmless if all the code is Go's.
        0 => {
            Some(text.start.0).filter(|start| (text.end.0 - start).abs_diff(size) <= MAX_PADDING)?
        }
        start => start,
    };
    let function = |index| {
        let (start, end) = (entry(index)?, entry(index + 1)?);
        let description = half(functions, index * 8 + 4)? as usize;
        let name = names.get(half(functions, description + 4)? as usize..)?;
        Some(ElfSymbol {
            range: range_of(base.checked_add(start)?, end.checked_sub(start)?),
            name: CStr::from_bytes_until_nul(name).ok()?.to_string_lossy().into(),
            ..ElfSymbol::default()
        })
    };
    (0..count).map(function).collect()
}
