//! Gathers the symbols of code or of data, and gives each address one name.

use std::cmp::Reverse;

use object::{
    LittleEndian, elf,
    read::elf::{SectionHeader, Sym},
};

use super::{
    layout::{Placement, linked_addresses},
    raw::{RawSymbol, RawTable},
};
use crate::symbol::{
    elf::{PLT_SECTIONS, file::ElfFile, plt, sections::Section},
    recorded::{
        Unknown,
        names::{Name, Names},
        table::{Function, Table},
    },
};

/// Of a stub's name. Each is a copy, and a damaged file can give all of them one huge name.
const LONGEST_IMPORT: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Weak,
    Local,
    Global,
}

#[derive(Clone, Copy)]
struct Candidate {
    /// Without a size of its own, it reaches to the end of its section.
    function: Function,
    has_size: bool,
    binding: Binding,
    position: u32,
}

#[derive(Default)]
pub struct TableBuilder {
    candidates: Vec<Candidate>,
    names: Names,
    /// How many symbols of the complete table are not local.
    globals: u64,
}

impl TableBuilder {
    /// From the table that stripping removes.
    pub fn complete(file: &ElfFile, code: &[Option<Placement>]) -> Result<Self, Unknown> {
        let section = file.sections.of_type(elf::SHT_SYMTAB).ok_or(Unknown::Stripped)?;
        let mut symbols = Self { globals: globals(section), ..Self::default() };
        symbols.add(RawTable::read(file, section).ok_or(Unknown::Damaged)?, code);
        if symbols.candidates.is_empty() { Err(Unknown::Stripped) } else { Ok(symbols) }
    }

    /// From the table that stripping removes.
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
                let function = Function::new(start, size, self.names.add(name.as_bytes()));
                self.push(function, false, Binding::Weak);
            }
        }
        let Some(section) = file.sections.of_type(elf::SHT_DYNSYM) else { return };
        // The complete table repeats these, unless it was thinned out.
        let adds_exports = self.globals < globals(section);
        let is_needed = adds_exports || file.sections.stored(".rela.plt").is_some();
        let Some(table) = is_needed.then(|| RawTable::read(file, section)).flatten() else {
            return;
        };
        let mut name = Vec::new();
        plt::each_stub(file, table.symbols(), |start, size, destination| {
            name.clear();
            name.extend(table.name(destination).iter().take(LONGEST_IMPORT).chain(b"@plt"));
            let function = Function::new(start, size, self.names.add(&name));
            self.push(function, true, Binding::Global);
        });
        if adds_exports {
            self.add(table, &linked_addresses(file));
        }
    }

    pub fn into_table(mut self) -> Table {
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
        Table::sorted(functions, self.names)
    }

    /// Chooses as perf does, so that the two can be compared.
    fn best<'a>(&self, aliases: &'a [Candidate]) -> &'a Candidate {
        let merit = |alias: &&Candidate| {
            let name = self.names.get(alias.function.name).unwrap_or_default();
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (alias.binding, Reverse(underscores), name.len(), Reverse(alias.position))
        };
        if let [only] = aliases {
            return only;
        }
        (aliases.iter().filter(|alias| alias.has_size).max_by_key(merit))
            .or_else(|| aliases.iter().max_by_key(|alias| alias.position))
            .unwrap_or(&aliases[0])
    }

    fn add(&mut self, table: RawTable, code: &[Option<Placement>]) {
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
        for symbol in table.symbols() {
            let Some((start, size @ 1..)) = extent(symbol, &table.strings) else { continue };
            let binding = match symbol.st_bind() {
                elf::STB_WEAK => Binding::Weak,
                elf::STB_GLOBAL => Binding::Global,
                _ => Binding::Local,
            };
            let function = Function::new(start, size, Name(symbol.st_name(LittleEndian)));
            self.push(function, symbol.st_size(LittleEndian) != 0, binding);
        }
        let Name(first_name) = self.names.add_table(table.strings, table.source);
        for Candidate { function, .. } in &mut self.candidates[first_new..] {
            function.name.0 = function.name.0.saturating_add(first_name);
        }
    }

    fn push(&mut self, function: Function, has_size: bool, binding: Binding) {
        let position = self.candidates.len() as u32;
        self.candidates.push(Candidate { function, has_size, binding, position });
    }
}

/// For a symbol in a section of code.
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
