//! Recognizes Go code, and names it from the runtime's own table, which stripping leaves in place.

use std::{ffi::CStr, ops::Range};

use hashbrown::HashMap;

use super::{
    file::ElfFile,
    range_of,
    relocations::pointer_at,
    symbols::{ElfSymbol, Symbols},
};
use crate::base::Address;

const TABLE_SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
const OTHER_SECTIONS: [&str; 2] = [".go.buildinfo", ".note.go.buildid"];
/// The table's magic numbers in Go 1.18, and in 1.20 and later.
const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
/// Offsets in the runtime's `pcHeader`.
const FUNCTION_COUNT: usize = 8;
const TEXT_START: u64 = 24;
const NAMES_OFFSET: usize = 32;
const FUNCTIONS_OFFSET: usize = 64;
/// The offset of `text` in the runtime's `moduledata`, which Go 1.26 and later put in this section.
const MODULE_TEXT: u64 = 176;
const MODULE_SECTION: &str = ".go.module";
/// The offset of `funcID` in a function's description, by the index of the magic number.
const FUNCTION_KIND: [usize; 2] = [36, 40];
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
    let own = TABLE_SECTIONS.iter().find(|name| file.section_range(name).is_some());
    // The system's linker merges the table of a position-independent program with other data.
    let is_go = OTHER_SECTIONS.iter().any(|name| file.section_range(name).is_some());
    let read = |&name: &&str| {
        let (data, address) = (file.section_data(name)?, file.section_range(name)?.start.0);
        let mut starts = (0..if own.is_some() { 1 } else { data.len() }).step_by(8);
        starts.find_map(|at| parse_table(&data[at..], address.wrapping_add(at as u64), file))
    };
    own.or(is_go.then_some(&".data.rel.ro")).and_then(read).unwrap_or_default()
}

/// `address` is where `table` is loaded.
fn parse_table(table: &[u8], address: u64, file: &ElfFile) -> Option<Vec<ElfSymbol>> {
    let word = |at: usize| Some(u64::from_le_bytes(*table.get(at..)?.first_chunk()?));
    let half = |bytes: &[u8], at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let version = MAGICS.iter().position(|&magic| half(table, 0) == Some(magic))?;
    // Two zeros, the unit of an instruction's length, and the size of a pointer.
    matches!(table.get(4..8)?, [0, 0, 1 | 4, 8]).then_some(())?;
    let count = word(FUNCTION_COUNT)? as usize;
    let names = table.get(word(NAMES_OFFSET)? as usize..)?;
    // Pairs of offsets, of the code and of its description. One more entry gives the end.
    let functions = table.get(word(FUNCTIONS_OFFSET)? as usize..)?;
    let entry = |index: usize| half(functions, index.checked_mul(8)?).map(u64::from);
    let size = entry(count)?;
    let text = file.section_range(".text")?;
    let in_module =
        || pointer_at(file, file.section_range(MODULE_SECTION)?.start.0.checked_add(MODULE_TEXT)?);
    let without_c =
        || Some(text.start.0).filter(|start| (text.end.0 - start).abs_diff(size) <= MAX_PADDING);
    let base = in_module()
        .or_else(|| pointer_at(file, address.checked_add(TEXT_START)?))
        .or_else(without_c);
    let base = base.filter(|&base| text.contains(&Address(base)))?;
    let function = |index| {
        let (start, end) = (entry(index)?, entry(index + 1)?);
        let description = half(functions, index * 8 + 4)? as usize;
        let name = names.get(half(functions, description + 4)? as usize..)?;
        let kind = *functions.get(description + FUNCTION_KIND[version])?;
        Some((
            kind,
            ElfSymbol {
                range: range_of(base.checked_add(start)?, end.checked_sub(start)?),
                name: CStr::from_bytes_until_nul(name).ok()?.to_string_lossy().into(),
                ..ElfSymbol::default()
            },
        ))
    };
    (0..count).map(function).collect::<Option<_>>().map(mark_wrappers)
}

/// A function and the wrapper through which code of the other ABI calls it have one name in the table.
/// The wrapper's kind is the greater, and it gets a suffix here.
fn mark_wrappers(functions: Vec<(u8, ElfSymbol)>) -> Vec<ElfSymbol> {
    let mut least = HashMap::new();
    for (kind, symbol) in &functions {
        least
            .entry(symbol.name.clone())
            .and_modify(|it: &mut u8| *it = *kind.min(it))
            .or_insert(*kind);
    }
    let mark = |(kind, symbol): (u8, ElfSymbol)| {
        let is_wrapper = kind > least[&symbol.name];
        if is_wrapper {
            ElfSymbol { name: format!("{}.wrapper", symbol.name).into(), ..symbol }
        } else {
            symbol
        }
    };
    functions.into_iter().map(mark).collect()
}
