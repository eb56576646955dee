//! Every name and version of the functions of a file, among which `-u` chooses.

use std::ops::Range;

use anyhow::Result;
use object::{
    LittleEndian, ReadCache, StringTable, elf,
    read::elf::{FileHeader, SectionHeader, Sym},
};

use super::{ElfHeader, file::ElfFile, range_of, raw};
use crate::{
    base::{Address, demangle::LinkerName},
    symbol::alias::{Alias, Binding, Versioned},
};

/// How many symbols back to look for a function that has other entry points inside it.
const NESTED_SYMBOLS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ElfSymbol {
    /// Empty if the size is not known.
    pub range: Range<Address>,
    /// The mangled name, without a version.
    pub name: Box<str>,
    pub version: Option<Box<str>>,
    /// Whether only programs that were linked against an older library call this version.
    pub is_superseded: bool,
    pub binding: Binding,
    /// Whether the code here is a resolver, which picks an implementation at load time.
    pub is_ifunc: bool,
    pub is_go: bool,
}

#[derive(Default)]
pub struct Symbols {
    pub functions: Vec<ElfSymbol>,
    pub imports: Vec<Box<str>>,
    /// Whether functions that are not exported have names too.
    pub is_complete: bool,
}

impl Symbols {
    pub fn read(file: &ElfFile) -> Result<Self> {
        let data = &ReadCache::new(&file.file);
        let sections = ElfHeader::parse(data)?.sections(LittleEndian, data)?;
        let (mut symbols, mut functions) = (Self::default(), Vec::new());
        for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
            let table = sections.symbols(LittleEndian, data, kind)?;
            if table.is_empty() {
                continue;
            }
            let is_dynamic = kind == elf::SHT_DYNSYM;
            symbols.is_complete |= !is_dynamic;
            // The table's own strings would cost a system call each.
            let strings = sections.section(table.string_section())?.data(LittleEndian, data)?;
            let strings = StringTable::new(strings, 0, strings.len() as u64);
            let versions = sections.versions(LittleEndian, data)?.filter(|_| is_dynamic);
            for (index, raw) in table.enumerate() {
                let name = String::from_utf8_lossy(raw.name(LittleEndian, strings)?);
                if raw.is_undefined(LittleEndian) {
                    symbols.imports.extend(is_dynamic.then(|| name.into()));
                } else if let Some(mut symbol) = ElfSymbol::function(raw, &name) {
                    if let Some(versions) = &versions {
                        let index = versions.version_index(LittleEndian, index);
                        let version = versions.version(index).ok().flatten();
                        symbol.version =
                            version.map(|version| String::from_utf8_lossy(version.name()).into());
                        symbol.is_superseded = index.is_hidden();
                    }
                    functions.push(symbol);
                }
            }
        }
        symbols.add(functions);
        Ok(symbols)
    }

    /// Adds the functions of a file that holds what was stripped.
    pub fn add_from(&mut self, debug_file: Option<&ElfFile>) {
        if let Some(more) = debug_file.and_then(|file| Self::read(file).ok()) {
            self.add(more.functions);
            self.is_complete |= more.is_complete;
        }
    }

    pub fn add(&mut self, more: Vec<ElfSymbol>) {
        self.functions.extend(more);
        // One symbol is in up to three tables, and only some of them give its version.
        self.functions.sort_unstable_by(|a, b| a.identity().cmp(&b.identity()));
        self.functions.dedup_by(|later, kept| {
            (later.range.start, &later.name) == (kept.range.start, &kept.name)
                && (later.version.is_none() || later.version == kept.version)
        });
        for aliases in self.functions.chunk_by_mut(|a, b| a.range.start == b.range.start) {
            aliases.sort_by(|a, b| a.alias().rank().cmp(&b.alias().rank()));
        }
    }

    pub fn starting_at(&self, address: Address) -> &[ElfSymbol] {
        let first = self.functions.partition_point(|symbol| symbol.range.start < address);
        let rest = &self.functions[first..];
        &rest[..rest.partition_point(|symbol| symbol.range.start == address)]
    }

    pub fn holding(&self, address: Address) -> Option<&ElfSymbol> {
        let after = self.functions.partition_point(|symbol| symbol.range.start <= address);
        let holds = |symbol: &&ElfSymbol| symbol.range.contains(&address);
        let nearest = self.functions[..after].iter().rev().take(NESTED_SYMBOLS).find(holds)?;
        self.starting_at(nearest.range.start).iter().find(holds)
    }
}

impl ElfSymbol {
    pub fn linker_name(&self) -> LinkerName<'_> {
        LinkerName::of(&self.name, self.is_go)
    }

    pub fn is_local(&self) -> bool {
        self.binding == Binding::Local
    }

    fn alias(&self) -> Alias<'_> {
        let Self { ref name, binding, is_superseded, .. } = *self;
        Alias { name: name.as_bytes(), binding, is_superseded }
    }

    fn function(raw: &elf::Sym64<LittleEndian>, name: &str) -> Option<Self> {
        let start = raw.st_value(LittleEndian);
        let is_function = [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&raw.st_type());
        let Versioned { name, version, is_superseded } = Versioned::of(name.as_bytes());
        let text = |bytes| String::from_utf8_lossy(bytes).as_ref().into();
        (is_function && start != 0 && !name.is_empty()).then(|| Self {
            range: range_of(start, raw.st_size(LittleEndian)),
            name: text(name),
            is_go: false,
            version: version.map(text),
            is_superseded,
            binding: raw::binding(raw),
            is_ifunc: raw.st_type() == elf::STT_GNU_IFUNC,
        })
    }

    fn identity(&self) -> impl Ord {
        (self.range.start, &self.name, self.version.is_none(), &self.version)
    }
}
