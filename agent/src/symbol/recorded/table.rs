//! Functions by address, at 20 bytes each beside their names.

use std::{ops::Range, sync::atomic::AtomicUsize};

use rangemap::RangeMap;

use super::names::{Name, Names};

/// How many functions back to look for one that has other entry points inside it.
const NESTED_FUNCTIONS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionIndex(pub u32);

#[derive(Clone, Copy)]
pub struct Function {
    pub start: u64,
    pub size: u32,
    pub name: Name,
}

impl Function {
    pub fn new(start: u64, size: u64, name: Name) -> Self {
        Self { start, size: size.try_into().unwrap_or(u32::MAX), name }
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.size.into())
    }
}

#[derive(Default)]
pub struct Table {
    functions: Box<[Function]>,
    guide: Guide,
    names: Names,
    /// What is left of each, where later functions overwrite earlier ones.
    remains: Option<RangeMap<u64, FunctionIndex>>,
}

impl Table {
    /// `functions` are in the order of their addresses.
    pub fn sorted(functions: Vec<Function>, mut names: Names) -> Self {
        names.shrink();
        Self { guide: Guide::to(&functions), functions: functions.into(), names, remains: None }
    }

    /// `functions` are in the order in which they were written to memory.
    pub fn overwriting(functions: Vec<Function>, mut names: Names) -> Self {
        names.shrink();
        let ranges = functions.iter().map(|function| function.start..function.end());
        let remains = ranges.zip((0..).map(FunctionIndex)).filter(|(range, _)| !range.is_empty());
        let remains = Some(remains.collect());
        Self { functions: functions.into(), guide: Guide::default(), names, remains }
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

    pub fn start(&self, function: FunctionIndex) -> u64 {
        self.functions[function.0 as usize].start
    }

    /// Its address, if the name was left in a file that has changed since.
    pub fn name(&self, function: FunctionIndex) -> String {
        let Function { start, name, .. } = self.functions[function.0 as usize];
        let name = self.names.get(name);
        name.map_or_else(|| format!("{start:#x}"), |name| String::from_utf8_lossy(&name).into())
    }

    /// See [`Names::fit`].
    pub fn fitted(mut self, room: &AtomicUsize) -> Self {
        self.names.fit(room);
        self
    }
}

/// Cuts the addresses into about as many equal stretches as there are functions. A search through all
/// functions would miss the cache at most of its steps.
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
