//! The one table from addresses to names, for live runs and recordings alike. It takes 20 bytes for
//! each function or variable, beside the name.

mod names;

use std::{ops::Range, sync::atomic::AtomicUsize};

pub use names::{MOST_HELD_BYTES, NameOffset, NameTable, NameTableSource, string_at};
use rangemap::RangeMap;

use crate::{base::demangle::demangle_tagged, symbol::alias::Versioned};

/// How many functions back to look for one that has other entry points inside it.
const NESTED_FUNCTIONS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionIndex(pub u32);

#[derive(Clone, Copy)]
pub struct Function {
    pub start: u64,
    pub size: u32,
    pub name: NameOffset,
}

impl Function {
    pub fn new(start: u64, size: u64, name: NameOffset) -> Self {
        Self { start, size: size.try_into().unwrap_or(u32::MAX), name }
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.size.into())
    }
}

#[derive(Default)]
pub struct SymbolTable {
    functions: Vec<Function>,
    guide: Guide,
    names: NameTable,
    /// For JIT code, the ranges that each function still owns after later ones overwrote it.
    remains: Option<RangeMap<u64, FunctionIndex>>,
}

impl SymbolTable {
    /// `functions` are in the order of their addresses.
    pub fn sorted(mut functions: Vec<Function>, mut names: NameTable) -> Self {
        functions.shrink_to_fit();
        names.shrink();
        Self { guide: Guide::to(&functions), functions, names, remains: None }
    }

    /// Adds code that a JIT compiler has written over whatever was there. The table must not be a
    /// sorted one.
    pub fn overwrite(&mut self, start: u64, size: u64, name: &[u8]) {
        let function = Function::new(start, size, self.names.add(name));
        if start < function.end() {
            let index = FunctionIndex(self.functions.len() as u32);
            self.remains.get_or_insert_default().insert(start..function.end(), index);
            self.functions.push(function);
        }
    }

    pub fn find(&self, address: u64) -> Option<FunctionIndex> {
        if let Some(remains) = &self.remains {
            return remains.get(&address).copied();
        }
        let near = self.guide.near(address)?;
        let after =
            near.start + self.functions[near].partition_point(|function| function.start <= address);
        let mut nearest = (0..after).rev().take(NESTED_FUNCTIONS);
        let index = nearest.find(|&index| address < self.functions[index].end())?;
        Some(FunctionIndex(index as u32))
    }

    /// kallsyms has no sizes, so a function ends at the next one at the latest.
    pub fn size(&self, function: FunctionIndex) -> u64 {
        let (own, later) =
            (&self.functions[function.0 as usize], &self.functions[function.0 as usize..]);
        let next = later.iter().find(|it| it.start > own.start);
        next.map_or(u64::MAX, |it| it.start - own.start).min(own.size.into())
    }

    pub fn start(&self, function: FunctionIndex) -> u64 {
        self.functions[function.0 as usize].start
    }

    /// The name, demangled and without a version. It is untrusted, and may hold any character. If
    /// it was left in a file that has changed since, the address stands in for it.
    pub fn name(&self, function: FunctionIndex) -> String {
        let Function { start, name, .. } = self.functions[function.0 as usize];
        let Some(name) = self.names.get(name) else { return format!("{start:#x}") };
        let name = String::from_utf8_lossy(&name);
        // In the names that a JIT compiler gives, an `@` starts no version.
        demangle_tagged(if self.remains.is_some() { &name } else { without_version(&name) })
    }

    /// See [`NameTable::fit`].
    pub fn fitted(mut self, room: &AtomicUsize) -> Self {
        self.names.fit(room);
        self
    }
}

/// The `@plt` of a stub is no version, and stays.
fn without_version(symbol: &str) -> &str {
    let Versioned { name, version, .. } = Versioned::of(symbol.as_bytes());
    if name.is_empty() || version == Some(b"plt") { symbol } else { &symbol[..name.len()] }
}

/// An index that cuts the addresses into about as many equal stretches as there are functions. A
/// binary search through all functions would miss the cache at most of its steps.
#[derive(Default)]
struct Guide {
    first: u64,
    shift: u32,
    /// How many functions start before each stretch, and then how many there are.
    before: Box<[u32]>,
}

impl Guide {
    fn to(functions: &[Function]) -> Self {
        let (Some(first), Some(last)) = (functions.first(), functions.last()) else {
            return Self::default();
        };
        let (first, span) = (first.start, last.start - first.start);
        let shift =
            (span / functions.len() as u64).checked_ilog2().map_or(0, |bits| (bits + 1).min(63));
        let mut before = Vec::with_capacity((span >> shift) as usize + 2);
        for (index, function) in (0..).zip(functions) {
            before.resize(((function.start - first) >> shift) as usize + 1, index);
        }
        before.push(functions.len() as u32);
        Self { first, shift, before: before.into() }
    }

    /// The functions that start in the stretch of `address`, or in the last one.
    fn near(&self, address: u64) -> Option<Range<usize>> {
        let stretch = (address.checked_sub(self.first)? >> self.shift) as usize;
        let stretch = stretch.min(self.before.len().checked_sub(2)?);
        Some(self.before[stretch] as usize..self.before[stretch + 1] as usize)
    }
}
