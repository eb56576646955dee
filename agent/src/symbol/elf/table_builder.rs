//! Gathers the symbols of code or of data, and gives each address one name.

use std::ops::Range;

use object::{
    LittleEndian, elf,
    read::elf::{SectionHeader, Sym},
};
use rangemap::RangeSet;

use super::{
    file::ElfFile,
    go,
    layout::{SectionAddress, linked_addresses},
    plt::{self, PLT_SECTIONS},
    raw::{self, RawSymbol, RawTable},
    sections::Section,
    unwind,
};
use crate::symbol::{
    Unknown,
    alias::{Alias, Binding, Versioned},
    table::{Function, NameOffset, NameTable, SymbolTable},
};

/// The limit on a PLT stub's name. Each is copied, and a damaged file can give all one huge name.
const LONGEST_IMPORT: usize = 4096;

#[derive(Clone, Copy)]
struct Candidate {
    /// A symbol without a size reaches to the end of its section.
    function: Function,
    has_size: bool,
    binding: Binding,
    is_hidden_version: bool,
}

#[derive(Default)]
pub struct TableBuilder {
    candidates: Vec<Candidate>,
    names: NameTable,
    /// How many symbols of `.symtab` are not local.
    globals: u64,
}

impl TableBuilder {
    /// Reads the functions in `.symtab`, which stripping removes.
    pub fn complete(file: &ElfFile, code: &[Option<SectionAddress>]) -> Result<Self, Unknown> {
        let section = file.sections.of_type(elf::SHT_SYMTAB).ok_or(Unknown::Stripped)?;
        let mut symbols = Self { globals: globals(section), ..Self::default() };
        symbols.add(RawTable::read(file, section).ok_or(Unknown::Damaged)?, code);
        if symbols.candidates.is_empty() { Err(Unknown::Stripped) } else { Ok(symbols) }
    }

    /// What stripping leaves: the `MiniDebugInfo`, and the Go runtime's own table.
    pub fn of_stripped(file: &ElfFile) -> Self {
        let mini = file.mini_debug_info();
        let mini = mini.and_then(|mini| Self::complete(&mini, &linked_addresses(&mini)).ok());
        let mut symbols = Self { globals: 0, ..mini.unwrap_or_default() };
        for symbol in go::listed_functions(file) {
            let (start, end) = (symbol.range.start.0, symbol.range.end.0);
            symbols.push(start, end - start, symbol.name.as_bytes(), true);
        }
        symbols
    }

    /// Adds the functions that only `.eh_frame` knows of, each named as `-u` takes it.
    pub fn add_unnamed(&mut self, file: &ElfFile, file_name: &str) {
        let is_stubs =
            |it: &Candidate| !it.has_size && self.names.held(it.function.name).starts_with(b".");
        let extent = |it: &Candidate| match it.function {
            function if it.has_size || is_stubs(it) => function.start..function.end(),
            Function { start, .. } => start..start.saturating_add(1),
        };
        let named: RangeSet<_> =
            self.candidates.iter().map(extent).filter(|it| !it.is_empty()).collect();
        for Range { start, end } in unwind::extents(file) {
            if !named.contains(&start.0) {
                self.push(
                    start.0,
                    end.0 - start.0,
                    format!("{file_name}:{:#x}", start.0).as_bytes(),
                    true,
                );
            }
        }
    }

    /// Reads the variables in `.symtab`.
    pub fn variables(file: &ElfFile) -> Result<Self, Unknown> {
        Self::variables_in(file, elf::SHT_SYMTAB)
    }

    pub fn exported_variables(file: &ElfFile) -> Self {
        Self::variables_in(file, elf::SHT_DYNSYM).unwrap_or_default()
    }

    fn variables_in(file: &ElfFile, kind: u32) -> Result<Self, Unknown> {
        let section = file.sections.of_type(kind).ok_or(Unknown::Stripped)?;
        let table = RawTable::read(file, section).ok_or(Unknown::Damaged)?;
        let mut symbols = Self::default();
        symbols.add_extents(table, |symbol, _| {
            let section = file.sections.all.get(usize::from(symbol.st_shndx(LittleEndian)))?;
            let is_loaded = section.sh_flags(LittleEndian) & u64::from(elf::SHF_ALLOC) != 0;
            (is_loaded && symbol.st_type() == elf::STT_OBJECT && symbol.st_name(LittleEndian) != 0)
                .then(|| (symbol.st_value(LittleEndian), symbol.st_size(LittleEndian)))
        });
        if symbols.candidates.is_empty() { Err(Unknown::Stripped) } else { Ok(symbols) }
    }

    /// Adds what the dynamic linker knows: stubs, and exported functions.
    pub fn add_dynamic(&mut self, file: &ElfFile) {
        for name in PLT_SECTIONS {
            if let Some(section) = file.sections.stored(name) {
                let (start, size) = (section.sh_addr(LittleEndian), section.sh_size(LittleEndian));
                self.push(start, size, name.as_bytes(), false);
            }
        }
        let Some(section) = file.sections.of_type(elf::SHT_DYNSYM) else { return };
        // `.symtab` repeats the exported symbols, unless it was partly stripped.
        let adds_exports = self.globals < globals(section);
        let is_needed = adds_exports || file.sections.stored(".rela.plt").is_some();
        let Some(table) = is_needed.then(|| RawTable::read(file, section)).flatten() else {
            return;
        };
        let mut name = Vec::new();
        plt::each_stub(file, table.symbols(), |start, size, destination| {
            name.clear();
            name.extend(table.name(destination).iter().take(LONGEST_IMPORT).chain(b"@plt"));
            self.push(start, size, &name, true);
        });
        if adds_exports {
            self.add(table, &linked_addresses(file));
        }
    }

    pub fn into_table(mut self) -> SymbolTable {
        self.candidates.sort_unstable_by_key(|candidate| candidate.function.start);
        let mut functions = Vec::with_capacity(self.candidates.len());
        let mut covered = 0;
        let mut groups =
            self.candidates.chunk_by(|a, b| a.function.start == b.function.start).peekable();
        while let Some(aliases) = groups.next() {
            let Candidate { mut function, has_size, .. } = *self.best(aliases);
            if has_size {
                covered = function.end().max(covered);
            } else if function.start < covered {
                // A label within a function.
                continue;
            } else if let Some([next, ..]) = groups.peek() {
                let end = function.end().min(next.function.start);
                function = Function::new(function.start, end - function.start, function.name);
            }
            functions.push(function);
        }
        SymbolTable::sorted(functions, self.names)
    }

    /// A symbol with a size comes before a mere label.
    fn best<'a>(&self, aliases: &'a [Candidate]) -> &'a Candidate {
        let rank = |candidate: &&Candidate| {
            let Versioned { name, is_superseded, .. } =
                Versioned::of(self.names.held(candidate.function.name));
            let is_superseded = is_superseded || candidate.is_hidden_version;
            (!candidate.has_size, Alias { name, binding: candidate.binding, is_superseded }.rank())
        };
        match aliases {
            [only] => only,
            _ => aliases.iter().min_by_key(rank).unwrap_or(&aliases[0]),
        }
    }

    fn add(&mut self, table: RawTable, code: &[Option<SectionAddress>]) {
        self.candidates.reserve(table.symbols().len());
        self.add_extents(table, |symbol, strings| {
            let section = code.get(usize::from(symbol.st_shndx(LittleEndian)))?.as_ref()?;
            let start = section.base.wrapping_add(symbol.st_value(LittleEndian));
            let own_size = symbol.st_size(LittleEndian);
            let size = if own_size == 0 { section.end.saturating_sub(start) } else { own_size };
            names_code(symbol, strings).then_some((start, size))
        });
    }

    /// Adds the symbols for which `extent`, given the table's strings too, has a start and a size.
    fn add_extents(
        &mut self,
        table: RawTable,
        extent: impl Fn(&RawSymbol, &[u8]) -> Option<(u64, u64)>,
    ) {
        let first_new = self.candidates.len();
        for (index, symbol) in table.symbols().iter().enumerate() {
            let Some((start, size @ 1..)) = extent(symbol, &table.strings) else { continue };
            self.candidates.push(Candidate {
                function: Function::new(start, size, NameOffset(symbol.st_name(LittleEndian))),
                has_size: symbol.st_size(LittleEndian) != 0,
                binding: raw::binding(symbol),
                is_hidden_version: table.is_hidden_version(index),
            });
        }
        let NameOffset(first_name) = self.names.add_table(table.strings, table.source);
        for Candidate { function, .. } in &mut self.candidates[first_new..] {
            function.name.0 = function.name.0.saturating_add(first_name);
        }
    }

    /// Adds a function whose name is in no string table.
    fn push(&mut self, start: u64, size: u64, name: &[u8], has_size: bool) {
        let function = Function::new(start, size, self.names.add(name));
        let binding = Binding::Global;
        self.candidates.push(Candidate { function, has_size, binding, is_hidden_version: false });
    }
}

/// Whether a symbol in a section of code is fit to name that code.
fn names_code(symbol: &RawSymbol, strings: &[u8]) -> bool {
    let name = symbol.st_name(LittleEndian) as usize;
    match symbol.st_type() {
        elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT => (1..strings.len()).contains(&name),
        // Assembly often gives no type. `$x` and `.L1` are marks within functions.
        elf::STT_NOTYPE => !matches!(strings.get(name), None | Some(0 | b'$' | b'.')),
        _ => false,
    }
}

fn globals(table: &Section) -> u64 {
    let count = table.sh_size(LittleEndian) / size_of::<RawSymbol>() as u64;
    count.saturating_sub(table.sh_info(LittleEndian).into())
}
