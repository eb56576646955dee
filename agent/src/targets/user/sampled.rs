//! Finds the functions on a sampled stack, in the very files that its process has mapped.

use std::{collections::HashMap, fs, iter, path::PathBuf};

use super::{
    UserFunction,
    function::name_at,
    mapped::{AddressSpace, MappedFile},
};
use crate::{
    base::{Address, FileId, Process},
    disassembly::Text,
    symbol::{Binary, FrameRule, FrameRules, StackCopy},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SampledFunction {
    file: usize,
    start: Address,
}

struct SampledFile {
    binary: Binary,
    rules: FrameRules,
    /// The path in the mount namespace of `process`, the first that was seen in the file.
    path: PathBuf,
    process: Process,
    places: HashMap<Address, (Option<Address>, FrameRule)>,
}

#[derive(Default)]
pub struct SampledFiles {
    spaces: HashMap<Process, Option<AddressSpace>>,
    /// By path and inode number. `None` for a file that cannot be read.
    positions: HashMap<(PathBuf, u64), Option<usize>>,
    files: Vec<SampledFile>,
}

impl SampledFiles {
    /// For a process that has mapped code, or has become another program.
    pub fn forget(&mut self, process: Process) {
        self.spaces.remove(&process);
    }

    /// The functions that are known, innermost first, and `None` for other code.
    pub fn unwind(
        &mut self,
        process: Process,
        stack: StackCopy<'_>,
    ) -> impl Iterator<Item = Option<SampledFunction>> {
        let mut next = Some(stack);
        iter::from_fn(move || {
            let frame = next?;
            let found = self.locate(process, Address(frame.pc));
            let (function, rule) = found.unwrap_or((None, FrameRule::BY_FRAME_POINTER));
            next = frame.caller(rule);
            Some(function)
        })
    }

    /// The function that holds `pc`, and whether that is its first instruction.
    pub fn function_at(
        &mut self,
        process: Process,
        pc: Address,
    ) -> Option<(SampledFunction, bool)> {
        let function = self.locate(process, pc)?.0?;
        let before = self.locate(process, Address(pc.0.wrapping_sub(1))).and_then(|it| it.0);
        Some((function, before != Some(function)))
    }

    fn locate(
        &mut self,
        process: Process,
        pc: Address,
    ) -> Option<(Option<SampledFunction>, FrameRule)> {
        let space = self.spaces.entry(process).or_insert_with(|| AddressSpace::of(process).ok());
        let space = space.as_ref()?;
        let mapped = space.files.iter().find(|file| file.addresses.contains(&pc))?;
        let file =
            (*self.positions.entry((mapped.path.clone(), mapped.inode)).or_insert_with(|| {
                self.files.push(SampledFile::open(space, mapped)?);
                Some(self.files.len() - 1)
            }))?;
        let SampledFile { binary, rules, places, .. } = &mut self.files[file];
        let address = Address(pc.0.wrapping_sub(space.code_of(mapped).bias(binary)?));
        let &mut (start, rule) = places.entry(address).or_insert_with(|| {
            let start = binary.extent(address).map(|extent| extent.start);
            let is_function = |&start: &Address| {
                !binary.is_stub(start) && rules.at(start).is_none_or(FrameRule::is_of_entry)
            };
            (start.filter(is_function), rules.at(address).unwrap_or(FrameRule::BY_FRAME_POINTER))
        });
        Some((start.map(|start| SampledFunction { file, start }), rule))
    }

    pub fn is(&self, sampled: SampledFunction, function: &UserFunction) -> bool {
        sampled.start == function.start
            && self.files[sampled.file].binary.real_inode() == function.binary.real_inode()
    }

    /// Its name and that of its file.
    pub fn name(&self, SampledFunction { file, start }: SampledFunction) -> (String, String) {
        let SampledFile { binary, path, .. } = &self.files[file];
        (name_at(binary, start), path.file_name().unwrap_or_default().display().to_string())
    }

    /// The value of `-u` for it. Without a filter, `-u` looks into no other mount namespace by itself.
    pub fn spec(
        &self,
        SampledFunction { file, start }: SampledFunction,
        has_filter: bool,
    ) -> String {
        let SampledFile { binary, path, process, .. } = &self.files[file];
        let is_here = || fs::metadata(path).is_ok_and(|it| FileId::of(&it) == binary.identity());
        let root =
            if has_filter || is_here() { String::new() } else { format!("/proc/{process}/root") };
        let name = name_at(binary, start);
        let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "_.".contains(it));
        let mut namesakes = binary.functions().iter().filter(|symbol| *symbol.name == *name);
        let is_unique = namesakes.next().is_some() && namesakes.all(|it| it.range.start == start);
        let function = if is_plain && is_unique { name } else { format!("{:#x}", start.0) };
        format!("{root}{}:{function}", path.display())
    }
}

impl SampledFile {
    fn open(space: &AddressSpace, mapped: &MappedFile) -> Option<Self> {
        let binary = space.open(mapped).ok()?;
        let (rules, path) = (binary.frame_rules(), mapped.path.clone());
        Some(Self { binary, rules, path, process: space.process, places: HashMap::new() })
    }
}
