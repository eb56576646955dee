//! A symbol table as the file has it.

use object::{LittleEndian, elf, pod, read::elf::Sym};

use crate::symbol::{
    elf::{file::ElfFile, sections::Section},
    recorded::table::string_at,
};

pub type RawSymbol = elf::Sym64<LittleEndian>;

pub struct RawTable {
    symbols: Vec<u8>,
    pub strings: Vec<u8>,
}

impl RawTable {
    /// Nothing if it is damaged.
    pub fn read(file: &ElfFile, section: &Section) -> Option<Self> {
        let strings = file.raw_data(file.sections.linked_to(section)?)?;
        let symbols = file.raw_data(section)?;
        pod::slice_from_all_bytes::<RawSymbol>(&symbols).ok()?;
        Some(Self { symbols, strings })
    }

    pub fn symbols(&self) -> &[RawSymbol] {
        pod::slice_from_all_bytes(&self.symbols).unwrap_or_default()
    }

    pub fn name(&self, symbol: &RawSymbol) -> &[u8] {
        string_at(&self.strings, symbol.st_name(LittleEndian))
    }
}

/// Of a global symbol of any type.
pub fn address_of(file: &ElfFile, name: &str) -> Option<u64> {
    let table = RawTable::read(file, file.sections.of_type(elf::SHT_SYMTAB)?)?;
    let symbol = table.symbols().iter().rfind(|symbol| table.name(symbol) == name.as_bytes())?;
    Some(symbol.st_value(LittleEndian))
}
