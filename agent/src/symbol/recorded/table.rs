//! Functions by address, at 16 bytes each beside their names. Pure.

use std::{borrow::Cow, ffi::CStr};

use rangemap::RangeMap;

/// How many functions back to look for one that has other entry points inside it.
const NESTED_FUNCTIONS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionIndex(pub u32);

/// Where a name starts in [`Names`].
#[derive(Clone, Copy)]
pub struct Name(pub u32);

/// Strings that end in a zero, so that an ELF string table serves as it is.
#[derive(Default)]
pub struct Names(Vec<u8>);

impl Names {
    pub fn add(&mut self, name: &[u8]) -> Name {
        let start = self.end();
        self.0.extend_from_slice(name);
        self.0.push(0);
        start
    }

    /// Returns where the first of them starts.
    pub fn add_all(&mut self, strings: Vec<u8>) -> Name {
        let start = self.end();
        if self.0.is_empty() {
            self.0 = strings;
        } else {
            self.0.extend(strings);
        }
        start
    }

    pub fn get(&self, name: Name) -> &[u8] {
        string_at(&self.0, name.0)
    }

    fn end(&self) -> Name {
        Name(saturated(self.0.len() as u64))
    }
}

/// Empty if there is none.
pub fn string_at(strings: &[u8], offset: u32) -> &[u8] {
    let rest = strings.get(offset as usize..).unwrap_or_default();
    CStr::from_bytes_until_nul(rest).map(CStr::to_bytes).unwrap_or_default()
}

#[derive(Clone, Copy)]
pub struct Function {
    pub start: u64,
    pub size: u32,
    pub name: Name,
}

impl Function {
    pub fn new(start: u64, size: u64, name: Name) -> Self {
        Self { start, size: saturated(size), name }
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
        names.0.shrink_to_fit();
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

    pub fn name(&self, function: FunctionIndex) -> Cow<'_, str> {
        String::from_utf8_lossy(self.names.get(self.functions[function.0 as usize].name))
    }
}

fn saturated(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}
