//! A symbol table as the file has it.

use object::{
    LittleEndian, elf, pod,
    read::elf::{SectionHeader, Sym},
};

use super::{file::ElfFile, sections::Section};
use crate::symbol::{
    alias::Binding,
    table::{NameTableSource, string_at},
};

pub type RawSymbol = elf::Sym64<LittleEndian>;

pub struct RawTable {
    symbols: Vec<u8>,
    /// For the dynamic symbols, the index of the version of each.
    versions: Vec<u8>,
    pub strings: Vec<u8>,
    pub source: NameTableSource,
}

impl RawTable {
    /// `None` if the table is damaged.
    pub fn read(file: &ElfFile, section: &Section) -> Option<Self> {
        let strings = file.sections.linked_to(section)?;
        let source = NameTableSource::of(file, strings.sh_offset(LittleEndian));
        let strings = file.raw_data(strings)?;
        let symbols = file.raw_data(section)?;
        pod::slice_from_all_bytes::<RawSymbol>(&symbols).ok()?;
        let is_dynamic = section.sh_type(LittleEndian) == elf::SHT_DYNSYM;
        let versions = file.sections.of_type(elf::SHT_GNU_VERSYM).filter(|_| is_dynamic);
        let versions = versions.and_then(|it| file.raw_data(it)).unwrap_or_default();
        Some(Self { symbols, versions, strings, source })
    }

    pub fn symbols(&self) -> &[RawSymbol] {
        pod::slice_from_all_bytes(&self.symbols).unwrap_or_default()
    }

    /// Whether a dynamic symbol is of a version that new programs cannot link to.
    pub fn is_hidden_version(&self, index: usize) -> bool {
        let version = self.versions.as_chunks().0.get(index);
        version.is_some_and(|&bytes| u16::from_le_bytes(bytes) & elf::VERSYM_HIDDEN != 0)
    }

    pub fn name(&self, symbol: &RawSymbol) -> &[u8] {
        string_at(&self.strings, symbol.st_name(LittleEndian) as usize)
    }
}

pub fn binding(symbol: &RawSymbol) -> Binding {
    match symbol.st_bind() {
        elf::STB_LOCAL => Binding::Local,
        elf::STB_WEAK => Binding::Weak,
        _ => Binding::Global,
    }
}

/// The address of a global symbol of any type.
pub fn address_of(file: &ElfFile, name: &str) -> Option<u64> {
    let table = RawTable::read(file, file.sections.of_type(elf::SHT_SYMTAB)?)?;
    let symbol = table.symbols().iter().rfind(|symbol| table.name(symbol) == name.as_bytes())?;
    Some(symbol.st_value(LittleEndian))
}
