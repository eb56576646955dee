//! The table of the kernel's symbols, with their aliases, duplicate names and compilers' suffixes.

use std::{
    io::{self, BufRead},
    ops::Range,
};

use hashbrown::HashMap;

use super::line::{KallsymsLine, open_host};
use crate::{
    base::{
        Address,
        demangle::{LinkerName, Piece},
    },
    symbol::alias::{Alias, Binding},
};

/// How users name the kernel itself, as opposed to a module.
pub const CORE: &str = "vmlinux";
/// kallsyms gives no sizes. Where the next symbol belongs to another owner, assume at most this.
const LAST_SYMBOL_SIZE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolRole {
    /// A function, or a specialised copy such as `foo.isra.0`.
    Function,
    /// What is left out of line when a function's head is inlined: `foo.part.0`.
    Part,
    /// A function's unlikely blocks, which are jumped to and never called: `foo.cold`.
    Cold,
    /// Padding and type hashes in front of a function.
    Padding,
    Variable,
    /// Neither code nor data, such as an absolute value.
    Other,
}

#[derive(Debug)]
pub struct KallsymsEntry {
    /// `None` if the kernel hides addresses.
    pub address: Option<Address>,
    pub name: Box<str>,
    pub module: Option<Box<str>>,
    pub role: SymbolRole,
    binding: Binding,
    stem_length: u16,
    /// Whether the symbol is in the init sections, which the kernel frees after boot.
    pub is_freed: bool,
}

impl KallsymsEntry {
    fn of(
        KallsymsLine { address, is_code, is_data, binding, name, owner }: KallsymsLine<'_>,
    ) -> Option<Self> {
        let stem_length = name.bytes().position(|byte| byte == b'.').unwrap_or(name.len());
        let has_suffix = stem_length < name.len();
        Some(Self {
            address,
            stem_length: stem_length.try_into().ok()?,
            name: name.into(),
            module: owner.map(Box::from),
            binding,
            role: match (is_code, is_data) {
                (true, _) => role_of_code(name, has_suffix),
                (_, true) => SymbolRole::Variable,
                _ => SymbolRole::Other,
            },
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

    pub fn is_code(&self) -> bool {
        !matches!(self.role, SymbolRole::Variable | SymbolRole::Other)
    }

    /// See [`Alias::rank`].
    pub(super) fn rank(&self) -> impl Ord {
        Alias { name: self.name.as_bytes(), binding: self.binding, is_superseded: false }.rank()
    }

    pub fn is_callable(&self) -> bool {
        matches!(self.role, SymbolRole::Function | SymbolRole::Part)
    }

    pub fn is_bpf(&self) -> bool {
        self.owner() == "bpf"
    }

    /// For a cold part, the symbol that jumps to it.
    pub fn hot_name(&self) -> Option<&str> {
        Some(self.name.split_once(".cold")?.0)
    }
}

fn role_of_code(name: &str, has_suffix: bool) -> SymbolRole {
    if name.starts_with("__pfx_") || name.starts_with("__cfi_") || name.ends_with(".cfi_jt") {
        return SymbolRole::Padding;
    }
    match if has_suffix { LinkerName::parse(name).piece } else { Piece::Whole } {
        Piece::Whole => SymbolRole::Function,
        Piece::Remainder => SymbolRole::Part,
        Piece::Cold => SymbolRole::Cold,
    }
}

fn functions_beside<'a>(
    entry: &'a KallsymsEntry,
    side: impl Iterator<Item = &'a KallsymsEntry>,
) -> impl Iterator<Item = &'a KallsymsEntry> {
    side.filter(|other| other.is_callable()).take_while(|other| other.module == entry.module)
}

/// The kernel's symbols, sorted by address, or in the kernel's order if addresses are hidden.
#[derive(Default)]
pub struct Kallsyms {
    entries: Vec<KallsymsEntry>,
    /// The ends of those functions whose size is known, by their starts.
    exact_ends: HashMap<Address, Address>,
}

impl Kallsyms {
    pub fn of_host() -> io::Result<Self> {
        Self::read(open_host()?, |_| true)
    }

    /// Holds one line at a time, because the whole text is as large as what is kept of it.
    pub fn read(
        mut text: impl BufRead,
        keeps: impl Fn(&KallsymsLine<'_>) -> bool,
    ) -> io::Result<Self> {
        let (mut entries, mut line) = (Vec::new(), String::new());
        while text.read_line(&mut line)? > 0 {
            entries.extend(
                KallsymsLine::parse(line.trim_ascii()).filter(&keeps).and_then(KallsymsEntry::of),
            );
            line.clear();
        }
        // The kernel's own symbols come in order of address, even where that is hidden, and no
        // permanent code follows `_sinittext`.
        if let Some(mark) = entries.iter().position(|entry| &*entry.name == "_sinittext") {
            let start = entries[mark].address;
            for (index, entry) in entries.iter_mut().enumerate() {
                entry.is_freed = entry.module.is_none()
                    && (index >= mark || start.is_some() && entry.address == start);
            }
        }
        entries.sort_by_key(|entry| entry.address);
        Ok(Self { entries, exact_ends: HashMap::new() })
    }

    /// Sets the sizes of the loaded BPF functions, which the kernel reports outside kallsyms.
    #[must_use]
    pub fn with_bpf_code(self, code: &[Range<Address>]) -> Self {
        Self { exact_ends: code.iter().map(|range| (range.start, range.end)).collect(), ..self }
    }

    /// The names of each address in turn.
    pub(super) fn by_address(&self) -> impl Iterator<Item = &[KallsymsEntry]> {
        self.entries.chunk_by(|a, b| a.address == b.address)
    }

    pub fn iter(&self) -> impl Iterator<Item = &KallsymsEntry> {
        self.entries.iter()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn place(&self, entry: &KallsymsEntry) -> usize {
        self.entries.element_offset(entry).expect("entries come from the table")
    }

    /// The callable functions before `entry` in its module, the nearest first.
    pub fn functions_before<'a>(
        &'a self,
        entry: &'a KallsymsEntry,
    ) -> impl Iterator<Item = &'a KallsymsEntry> {
        functions_beside(entry, self.entries[..self.place(entry)].iter().rev())
    }

    pub fn functions_after<'a>(
        &'a self,
        entry: &'a KallsymsEntry,
    ) -> impl Iterator<Item = &'a KallsymsEntry> {
        functions_beside(entry, self.entries[self.place(entry) + 1..].iter())
    }

    pub fn hides_addresses(&self) -> bool {
        self.entries.last().is_none_or(|entry| entry.address.is_none())
    }

    /// All the names of the last symbol that starts at or below `address`.
    pub fn at_or_below(&self, address: Address) -> &[KallsymsEntry] {
        let below =
            &self.entries[..self.entries.partition_point(|entry| entry.address <= Some(address))];
        let Some(start) = below.last().and_then(|entry| entry.address) else { return &[] };
        &below[below.partition_point(|entry| entry.address < Some(start))..]
    }

    /// All the names of the entry's address, its own included.
    pub fn aliases<'a>(&'a self, entry: &'a KallsymsEntry) -> &'a [KallsymsEntry] {
        entry.address.map_or(std::slice::from_ref(entry), |address| self.at_or_below(address))
    }

    pub fn extent(&self, entry: &KallsymsEntry) -> Option<Range<Address>> {
        let start = entry.address?;
        let next = self.entries[self.place(entry)..].iter().find(|it| it.address != entry.address);
        let size = next.and_then(|next| {
            let gap = next.address?.0 - start.0;
            // Each BPF function lies apart.
            let is_adjacent = entry.module == next.module && !entry.is_bpf();
            Some(if is_adjacent { gap } else { gap.min(LAST_SYMBOL_SIZE) })
        });
        let end = Address(start.0.saturating_add(size.unwrap_or(LAST_SYMBOL_SIZE)));
        Some(start..self.exact_ends.get(&start).copied().unwrap_or(end))
    }

    /// Finds all symbols that share a stem with these entries or their aliases, in one pass.
    pub fn families<'a>(&'a self, entries: &[&'a KallsymsEntry]) -> Families<'a> {
        let aliases = entries.iter().flat_map(|entry| self.aliases(entry));
        let mut families: HashMap<_, _> = aliases.map(|alias| (alias.stem(), Vec::new())).collect();
        // A stem's length rules most symbols out for less than its hash costs.
        let bit = |stem: &str| 1u64 << (stem.len() % 64);
        let lengths = families.keys().fold(0, |lengths, stem| lengths | bit(stem));
        for entry in self.entries.iter().filter(|entry| lengths & bit(entry.stem()) != 0) {
            if let Some(family) = families.get_mut(entry.stem()) {
                family.push(entry);
            }
        }
        Families(families)
    }
}

/// Symbols by their stem.
pub struct Families<'a>(HashMap<&'a str, Vec<&'a KallsymsEntry>>);

impl<'a> Families<'a> {
    /// The symbols with the stem of `entry` in its module, such as `foo` and `foo.cold`.
    pub fn relatives(&self, entry: &'a KallsymsEntry) -> impl Iterator<Item = &'a KallsymsEntry> {
        self.of(entry).filter(|other| other.module == entry.module)
    }

    /// Whether no other symbol has this name. Data counts too, as in the kernel's own lookup.
    pub fn is_unique(&self, entry: &'a KallsymsEntry) -> bool {
        self.of(entry).filter(|other| other.name == entry.name).count() == 1
    }

    pub fn is_unique_in_module(&self, entry: &'a KallsymsEntry) -> bool {
        self.relatives(entry).filter(|other| other.name == entry.name).count() == 1
    }

    fn of(&self, entry: &'a KallsymsEntry) -> impl Iterator<Item = &'a KallsymsEntry> {
        self.0.get(entry.stem()).into_iter().flatten().copied()
    }
}
