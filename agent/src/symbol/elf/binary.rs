//! A file whose functions are to be probed: its code, and every name and version of each function.

use std::{
    collections::BTreeMap,
    fmt, io,
    ops::Range,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{
    debug_file,
    dwarf_file::DwarfFile,
    dwarf_types::DwarfTypes,
    dynamic::Dynamic,
    file::{self, ElfFile},
    frame_rules::FrameRules,
    go::GoCode,
    inlining::Inlining,
    paths,
    plt::PLT_SECTIONS,
    real_inode::RealInode,
    relocations,
    segment::Segment,
    statements::{Statements, normal},
    symbols::{ElfSymbol, Symbols},
    unwind,
    usdt::{self, UsdtProbe},
};
use crate::{
    base::{Address, FileId},
    disassembly::{Architecture, Text, reached_extent},
    symbol::{Unknown, unknown::first_found},
    sys::page_cache,
};

/// An ELF file, held open so that it outlives its name.
pub struct Binary {
    file: ElfFile,
    real_inode: RealInode,
    debug_file: Option<ElfFile>,
    segments: Vec<Segment>,
    symbols: Symbols,
    plts: Vec<(&'static str, Range<Address>)>,
    go: Option<GoCode>,
    dynamic: OnceLock<Dynamic>,
    unwind_extents: OnceLock<Vec<Range<Address>>>,
}

impl Binary {
    /// Looks for a debug file under `root`, such as `/proc/PID/root`, and then under `/`.
    pub fn open(path: &Path, root: &Path) -> Result<Self> {
        let file = ElfFile::open(path)?.under(root);
        ensure!(
            !file.is_debug_file,
            "{} holds only debug information; name the file that it describes",
            file.path.display()
        );
        let debug_file = debug_file::find(&file);
        let damaged = || file::damaged(&file.path);
        let mut symbols = Symbols::read(&file).with_context(damaged)?;
        symbols.add_from(debug_file.as_ref());
        if !symbols.is_complete {
            symbols.add_from(file.mini_debug_info().as_ref());
        }
        let go = GoCode::read(&file, &mut symbols);
        for symbol in &mut symbols.functions {
            symbol.is_go = go.as_ref().is_some_and(|go| go.holds(symbol.range.start));
        }
        let plt = |name| Some((name, file.section_range(name)?));
        Ok(Self {
            segments: Segment::all_of(&file).with_context(damaged)?,
            real_inode: RealInode::of(&file.file)?,
            plts: PLT_SECTIONS.into_iter().filter_map(plt).collect(),
            unwind_extents: OnceLock::new(),
            dynamic: OnceLock::new(),
            file,
            debug_file,
            symbols,
            go,
        })
    }

    /// Asks debuginfod for the debug information, if there is none here.
    #[must_use]
    pub fn with_debuginfod(self) -> Self {
        let is_bare = self.debug_file.is_none() && self.file.section_size(".debug_info").is_none();
        // It is in the cache now, where opening looks.
        let fetched = is_bare.then(|| debug_file::fetch(&self.file)).flatten();
        fetched.and_then(|_| Self::open(&self.probe_path(), &self.file.root).ok()).unwrap_or(self)
    }

    pub fn identity(&self) -> FileId {
        self.file.identity
    }

    pub fn real_inode(&self) -> RealInode {
        self.real_inode
    }

    /// Whether a uprobe on either file fires in both.
    pub fn shares_uprobes_with(&self, other: &Self) -> bool {
        let frame = |binary: &Self| page_cache::first_frame(&binary.file.file);
        self.real_inode == other.real_inode
            || self.real_inode.may_be(other.real_inode)
                && frame(self).is_some_and(|own| frame(other) == Some(own))
    }

    /// Where the file was when it was opened, in its own mount namespace.
    pub fn path(&self) -> &Path {
        &self.file.path
    }

    pub fn file_name(&self) -> String {
        self.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn frame_rules(&self) -> FrameRules {
        FrameRules::of(&self.file)
    }

    /// A path that opens the file, even if it is deleted or in another mount namespace.
    pub fn probe_path(&self) -> PathBuf {
        paths::of_descriptor(&self.file.file)
    }

    /// Whether the code that has been disassembled is still in the file.
    pub fn is_unchanged(&self) -> bool {
        self.segments.iter().all(|segment| segment.is_unchanged(&self.file.file))
    }

    /// Reads the file's current bytes, up to the size that it had when it was opened.
    pub fn read(&self, offsets: Range<u64>) -> io::Result<Vec<u8>> {
        let length = offsets.end.min(self.file.size).saturating_sub(offsets.start);
        file::read_at(&self.file.file, offsets.start, length)
    }

    /// The offset in the file of a link-time address.
    pub fn offset_of(&self, address: Address) -> Option<u64> {
        self.segments.iter().find_map(|segment| segment.offset_of(address))
    }

    pub fn address_of(&self, file_offset: u64) -> Option<Address> {
        self.segments.iter().find_map(|segment| segment.address_of(file_offset))
    }

    pub fn is_code(&self, address: Address) -> bool {
        // An executable segment can hold constants too, as it does by default on arm64.
        self.segments.iter().any(|segment| segment.is_code && segment.range.contains(&address))
            && self.file.may_be_code(address)
    }

    /// Sorted by address. Of several names for one address, the best known comes first.
    pub fn functions(&self) -> &[ElfSymbol] {
        &self.symbols.functions
    }

    /// Every name of the function that starts at `address`.
    pub fn functions_at(&self, address: Address) -> &[ElfSymbol] {
        self.symbols.starting_at(address)
    }

    /// The symbols that the file takes from libraries.
    pub fn imports(&self) -> &[Box<str>] {
        &self.symbols.imports
    }

    pub fn dynamic(&self) -> &Dynamic {
        self.dynamic.get_or_init(|| Dynamic::read(&self.file))
    }

    /// The parts of the file that are loaded as code.
    pub fn code(&self) -> impl Iterator<Item = &Range<Address>> {
        self.segments.iter().filter(|segment| segment.is_code).map(|segment| &segment.range)
    }

    /// Whether only the exported functions have names.
    pub fn is_stripped(&self) -> bool {
        !self.symbols.is_complete
    }

    /// Where the dynamic linker stores what the IFUNC resolver at `resolver` returns.
    pub fn ifunc_slot(&self, resolver: Address) -> Option<Address> {
        relocations::ifunc_slot(&self.file, resolver)
    }

    /// Where the dynamic linker stores the address of the imported function `name`.
    pub fn import_slots(&self, name: &str) -> Vec<Address> {
        relocations::import_slots(&self.file, |index| self.dynamic().is_named(index, name))
    }

    pub fn is_stub(&self, address: Address) -> bool {
        self.plt(address).is_some()
    }

    /// The functions that only `.eh_frame` knows of.
    pub fn unnamed_functions(&self) -> Vec<Address> {
        let starts = self.unwind_extents().iter().map(|extent| extent.start);
        starts.filter(|&start| self.name(start).is_none()).collect()
    }

    pub fn usdt_probes(&self) -> Vec<UsdtProbe> {
        usdt::probes(&self.file)
    }

    /// Reads all the debug information, which can take seconds.
    pub fn inlining(&self) -> Inlining {
        self.files().find_map(|file| Inlining::read(file, None)).unwrap_or_default()
    }

    /// Like [`Self::inlining`], with the code of the copies of the functions that are `wanted`.
    pub fn inlined_copies(&self, wanted: impl Fn(&str) -> bool) -> Inlining {
        let mut found =
            self.files().find_map(|file| Inlining::read(file, Some(&wanted))).unwrap_or_default();
        // The linker puts the code that it has discarded at address 0.
        found.ranges.retain(|ranges| ranges.iter().all(|range| self.is_code(range.start)));
        found
    }

    /// The start of each copy of the first statement on a line of the source file `ending`.
    pub fn statements(&self, ending: &str, line: u64) -> Result<Vec<Address>> {
        let name = self.file_name();
        let explain =
            |reason: Unknown| anyhow!("{name} has no source lines: {}", reason.explanation());
        let owner =
            first_found(self.files().map(DwarfFile::of), Unknown::NoDebugInfo).map_err(explain)?;
        let found = Statements::read(
            &owner.read(|_, _| Some(())).map_err(explain)?,
            &normal(Path::new(ending)),
        );
        let files = found.map_err(|_| explain(Unknown::Damaged))?.starts;
        let having: Vec<_> =
            files.iter().filter_map(|(path, lines)| Some((path, lines.get(&line)?))).collect();
        match having[..] {
            [(_, starts)] => {
                let first = starts.first().map(|&(_, column)| column);
                Ok(starts.iter().filter(|it| Some(it.1) == first).map(|it| it.0).collect())
            }
            [] => {
                ensure!(
                    !files.is_empty(),
                    "{name} has no code from a source file {ending}; check the name"
                );
                let lines = || files.values().flat_map(BTreeMap::keys);
                let near = [
                    lines().filter(|&&it| it < line).max(),
                    lines().filter(|&&it| it > line).min(),
                ];
                let near: Vec<_> = near.iter().flatten().map(ToString::to_string).collect();
                bail!("no statement begins on that line; take line {}", near.join(" or "))
            }
            _ => {
                let paths: Vec<_> =
                    having.iter().map(|(path, _)| path.display().to_string()).collect();
                bail!("{ending} is ambiguous; add folders to tell {}", paths.join(" from "))
            }
        }
    }

    pub fn types(&self) -> Option<DwarfTypes> {
        self.files().find_map(DwarfTypes::read)
    }

    fn files(&self) -> impl Iterator<Item = &ElfFile> {
        [&self.file].into_iter().chain(&self.debug_file)
    }

    fn plt(&self, address: Address) -> Option<&(&'static str, Range<Address>)> {
        self.plts.iter().find(|(_, range)| range.contains(&address))
    }

    fn unwind_extents(&self) -> &[Range<Address>] {
        self.unwind_extents.get_or_init(|| unwind::extents(&self.file))
    }

    /// The extent of a function whose symbol has no size, as is usual in musl's assembly.
    fn reached_extent(&self, address: Address) -> Option<Range<Address>> {
        let (before, after) = self
            .functions()
            .split_at(self.functions().partition_point(|it| it.range.start <= address));
        let start = before.last().filter(|symbol| symbol.range.is_empty())?.range.start;
        let unwound =
            self.unwind_extents().iter().map(|extent| extent.start).find(|&it| it > start);
        let ends =
            [after.first().map(|symbol| symbol.range.start), unwound, self.end_of_code(start)];
        let room = start..ends.into_iter().flatten().min()?;
        reached_extent(self, &room).filter(|extent| extent.contains(&address))
    }

    fn unwind_extent(&self, address: Address) -> Option<Range<Address>> {
        let extents = self.unwind_extents();
        let after = extents.partition_point(|extent| extent.start <= address);
        extents[..after].last().filter(|extent| extent.contains(&address)).cloned()
    }
}

impl Text for Binary {
    fn architecture(&self) -> Architecture {
        file::HOST
    }

    fn extent(&self, address: Address) -> Option<Range<Address>> {
        (self.plt(address).map(|(_, range)| range.clone()))
            .or_else(|| Some(self.symbols.holding(address)?.range.clone()))
            .or_else(|| self.unwind_extent(address))
            .or_else(|| self.reached_extent(address))
    }

    fn end_of_code(&self, address: Address) -> Option<Address> {
        self.file.section_range(".text").filter(|text| text.contains(&address)).map(|text| text.end)
    }

    fn bytes(&self, range: Range<Address>) -> Option<&[u8]> {
        self.segments.iter().find_map(|segment| segment.bytes(&self.file.file, &range))
    }

    fn name(&self, address: Address) -> Option<&str> {
        // Assembly often leaves a symbol without a size.
        let without_size = || {
            let start = self.unwind_extent(address).map_or(address, |extent| extent.start);
            self.functions_at(start).first()
        };
        let symbol = self.symbols.holding(address).or_else(without_size);
        symbol.map(|symbol| &*symbol.name).or_else(|| Some(self.plt(address)?.0))
    }

    fn is_go(&self, address: Address) -> bool {
        self.go.as_ref().is_some_and(|go| go.holds(address))
    }

    fn has_handlers(&self) -> bool {
        self.file.section_range(".gcc_except_table").is_some()
    }

    fn behind_stub(&self, address: Address) -> Option<Address> {
        self.plt(address).and_then(|_| self.dynamic().behind_stub(address))
    }
}

impl fmt::Debug for Binary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Binary").field(&self.path()).finish()
    }
}
