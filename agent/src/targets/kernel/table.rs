//! kallsyms, with all that choosing a function needs: aliases, namesakes and compilers' suffixes.

use std::{
    io::{self, BufRead},
    ops::Range,
};

use hashbrown::HashMap;

use crate::{
    base::{
        Address,
        demangle::{LinkerName, Piece},
    },
    symbol::kallsyms::{self, LAST_SYMBOL_SIZE, Line, code_size},
};

/// How users name the kernel itself, as opposed to a module.
pub const CORE: &str = "vmlinux";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A function, or a specialised copy such as `foo.isra.0`.
    Function,
    /// What is left out of line when a function's head is inlined: `foo.part.0`.
    Part,
    /// A function's unlikely blocks, which are jumped to and never called: `foo.cold`.
    Cold,
    /// Padding and type hashes in front of a function.
    Padding,
    Data,
}

#[derive(Debug)]
pub struct Entry {
    /// Nothing if the kernel hides it.
    pub address: Option<Address>,
    pub name: Box<str>,
    pub module: Option<Box<str>>,
    pub role: Role,
    stem_length: u16,
    /// Its memory was given back after boot.
    pub is_freed: bool,
}

impl Entry {
    fn of(Line { address, is_code, name, owner, .. }: Line<'_>) -> Option<Self> {
        let stem_length = name.bytes().position(|byte| byte == b'.').unwrap_or(name.len());
        let has_suffix = stem_length < name.len();
        Some(Self {
            address,
            stem_length: stem_length.try_into().ok()?,
            name: name.into(),
            module: owner.map(Box::from),
            role: if is_code { role_of_code(name, has_suffix) } else { Role::Data },
            is_freed: false,
        })
    }

    /// The name in the source, without a compiler's suffixes.
    pub fn stem(&self) -> &str {
        &self.name[..self.stem_length.into()]
    }

    pub fn owner(&self) -> &str {
        self.module.as_deref().unwrap_or(CORE)
    }

    pub fn is_callable(&self) -> bool {
        matches!(self.role, Role::Function | Role::Part)
    }

    pub fn is_bpf(&self) -> bool {
        self.owner() == "bpf"
    }

    /// For a cold part, the symbol that jumps to it.
    pub fn hot_name(&self) -> Option<&str> {
        Some(self.name.split_once(".cold")?.0)
    }
}

fn role_of_code(name: &str, has_suffix: bool) -> Role {
    if name.starts_with("__pfx_") || name.starts_with("__cfi_") || name.ends_with(".cfi_jt") {
        return Role::Padding;
    }
    match if has_suffix { LinkerName::parse(name).piece } else { Piece::Whole } {
        Piece::Whole => Role::Function,
        Piece::Remainder => Role::Part,
        Piece::Cold => Role::Cold,
    }
}

fn functions_beside<'a>(
    entry: &'a Entry,
    side: impl Iterator<Item = &'a Entry>,
) -> impl Iterator<Item = &'a Entry> {
    side.filter(|other| other.is_callable()).take_while(|other| other.module == entry.module)
}

/// Sorted by address, or in the kernel's order if that is hidden.
pub struct Table(Vec<Entry>);

impl Table {
    pub fn read(kallsyms: impl BufRead) -> io::Result<Self> {
        let mut entries = kallsyms::gather(kallsyms, Entry::of)?;
        // The kernel's own symbols come in order of address, even where that is hidden, and no
        // lasting code follows the code for booting.
        if let Some(mark) = entries.iter().position(|entry| &*entry.name == "_sinittext") {
            let start = entries[mark].address;
            for (index, entry) in entries.iter_mut().enumerate() {
                entry.is_freed = entry.module.is_none()
                    && (index >= mark || start.is_some() && entry.address == start);
            }
        }
        entries.sort_by_key(|entry| entry.address);
        Ok(Self(entries))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn place(&self, entry: &Entry) -> usize {
        self.0.element_offset(entry).expect("entries come from the table")
    }

    /// Those of the entry's module, the nearest first.
    pub fn functions_before<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        functions_beside(entry, self.0[..self.place(entry)].iter().rev())
    }

    pub fn functions_after<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        functions_beside(entry, self.0[self.place(entry) + 1..].iter())
    }

    pub fn hides_addresses(&self) -> bool {
        self.0.last().is_none_or(|entry| entry.address.is_none())
    }

    /// All the names of the last symbol that starts at or below `address`.
    pub fn at_or_below(&self, address: Address) -> &[Entry] {
        let below = &self.0[..self.0.partition_point(|entry| entry.address <= Some(address))];
        let Some(start) = below.last().and_then(|entry| entry.address) else { return &[] };
        &below[below.partition_point(|entry| entry.address < Some(start))..]
    }

    /// All the names of the entry's address, its own included.
    pub fn aliases<'a>(&'a self, entry: &'a Entry) -> &'a [Entry] {
        entry.address.map_or(std::slice::from_ref(entry), |address| self.at_or_below(address))
    }

    pub fn extent(&self, entry: &Entry) -> Option<Range<Address>> {
        let start = entry.address?;
        let size = match self.0.get(self.0.partition_point(|other| other.address <= Some(start))) {
            Some(next) => code_size(
                next.address?.0 - start.0,
                entry.module.as_deref(),
                next.module.as_deref(),
            ),
            None => LAST_SYMBOL_SIZE,
        };
        Some(start..Address(start.0.saturating_add(size)))
    }

    /// Finds the relatives of these entries and of their aliases, in one pass over the table.
    pub fn families<'a>(&'a self, entries: &[&'a Entry]) -> Families<'a> {
        let aliases = entries.iter().flat_map(|entry| self.aliases(entry));
        let mut families: HashMap<_, _> = aliases.map(|alias| (alias.stem(), Vec::new())).collect();
        // A stem's length rules most symbols out for less than its hash costs.
        let bit = |stem: &str| 1u64 << (stem.len() % 64);
        let lengths = families.keys().fold(0, |lengths, stem| lengths | bit(stem));
        for entry in self.0.iter().filter(|entry| lengths & bit(entry.stem()) != 0) {
            if let Some(family) = families.get_mut(entry.stem()) {
                family.push(entry);
            }
        }
        Families(families)
    }
}

/// Symbols by their stem.
pub struct Families<'a>(HashMap<&'a str, Vec<&'a Entry>>);

impl<'a> Families<'a> {
    /// Those of the entry's stem in the entry's module.
    pub fn relatives(&self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        self.of(entry).filter(|other| other.module == entry.module)
    }

    /// Data counts too, because the kernel looks names up without regard to their kind.
    pub fn is_unique(&self, entry: &'a Entry) -> bool {
        self.of(entry).filter(|other| other.name == entry.name).count() == 1
    }

    pub fn is_unique_in_module(&self, entry: &'a Entry) -> bool {
        self.relatives(entry).filter(|other| other.name == entry.name).count() == 1
    }

    fn of(&self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        self.0.get(entry.stem()).into_iter().flatten().copied()
    }
}
