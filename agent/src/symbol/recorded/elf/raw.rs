//! A symbol table as the file has it.

use object::{
    LittleEndian, elf, pod,
    read::elf::{SectionHeader, Sym},
};

use crate::symbol::{
    elf::{file::ElfFile, sections::Section},
    recorded::names::{Source, string_at},
};

pub type RawSymbol = elf::Sym64<LittleEndian>;

pub struct RawTable {
    symbols: Vec<u8>,
    pub strings: Vec<u8>,
    pub source: Source,
}

impl RawTable {
    /// Nothing if it is damaged.
    pub fn read(file: &ElfFile, section: &Section) -> Option<Self> {
        let strings = file.sections.linked_to(section)?;
        let source = Source::of(file, strings.sh_offset(LittleEndian));
        let strings = file.raw_data(strings)?;
        let symbols = file.raw_data(section)?;
        pod::slice_from_all_bytes::<RawSymbol>(&symbols).ok()?;
        Some(Self { symbols, strings, source })
    }

    pub fn symbols(&self) -> &[RawSymbol] {
        pod::slice_from_all_bytes(&self.symbols).unwrap_or_default()
    }

    pub fn name(&self, symbol: &RawSymbol) -> &[u8] {
        string_at(&self.strings, symbol.st_name(LittleEndian) as usize)
    }
}

/// Of a global symbol of any type.
pub fn address_of(file: &ElfFile, name: &str) -> Option<u64> {
    let table = RawTable::read(file, file.sections.of_type(elf::SHT_SYMTAB)?)?;
    let symbol = table.symbols().iter().rfind(|symbol| table.name(symbol) == name.as_bytes())?;
    Some(symbol.st_value(LittleEndian))
}
