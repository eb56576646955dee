//! Functions by address, at 16 bytes each beside their names.

use std::sync::atomic::AtomicUsize;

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
    names: Names,
    /// What is left of each, where later functions overwrite earlier ones.
    remains: Option<RangeMap<u64, FunctionIndex>>,
}

impl Table {
    /// `functions` are in the order of their addresses.
    pub fn sorted(functions: Vec<Function>, mut names: Names) -> Self {
        names.shrink();
        Self { functions: functions.into(), names, remains: None }
    }

    /// `functions` are in the order in which they were written to memory.
    pub fn overwriting(functions: Vec<Function>, names: Names) -> Self {
        let ranges = functions.iter().map(|function| function.start..function.end());
        let remains = ranges.zip((0..).map(FunctionIndex)).filter(|(range, _)| !range.is_empty());
        Self { remains: Some(remains.collect()), ..Self::sorted(functions, names) }
    }

    pub fn find(&self, address: u64) -> Option<FunctionIndex> {
        if let Some(remains) = &self.remains {
            return remains.get(&address).copied();
        }
        let after = self.functions.partition_point(|function| function.start <= address);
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
