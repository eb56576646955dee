//! Finds the symbols of a recorded kernel module.

use std::{
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use super::{
    BuildId, DsoLines, DsoLoader, LoadedModule, MachineCode, identity::module_name,
    kernel::PAGE_SIZE, wanted::RequiredBuild,
};
use crate::{
    base::{
        Address,
        compression::{MAGIC_SIZE, Packer},
    },
    symbol::{
        Functions, Unknown,
        elf::{TableBuilder, debug_file, file::ElfFile, layout, relocate},
        open,
        span::AddressSpan,
        unknown::first_found,
    },
};

impl DsoLoader {
    pub(super) fn module(
        &self,
        path: &Path,
        start: Address,
        kernel: Option<&BuildId>,
        wanted: RequiredBuild,
    ) -> Result<Functions, Unknown> {
        if start == Address(0) {
            return Err(Unknown::KptrRestrict);
        }
        let search = &self.search;
        let listed = |list: &Path| self.listed_module(list, &module_name(path), start);
        let files = self.module_files(path, wanted);
        let attempts = (search.kallsyms.as_deref().map(listed).into_iter())
            .chain(files.map(|path| module_file(&path, start, wanted)))
            // Last, since a module can be built again and loaded at the same address.
            .chain(self.cached_kallsyms(kernel).map(|list| listed(&list)));
        first_found(attempts, Unknown::NoKernelSymbols)
    }

    pub(super) fn module_lines(
        &self,
        path: &Path,
        start: Address,
        wanted: RequiredBuild,
    ) -> Result<DsoLines, Unknown> {
        if start == Address(0) {
            return Err(Unknown::KptrRestrict);
        }
        let read = |path: PathBuf| relocate::module_lines(&open_module(&path, wanted)?, start.0);
        let lines = first_found(self.module_files(path, wanted).map(read), Unknown::NoKernelImage)?;
        Ok(DsoLines::new(lines, vec![AddressSpan::ALL]))
    }

    /// Prefers the running module, whose calls have their targets, to its file.
    pub(super) fn module_code(
        &self,
        (path, start): (&Path, Address),
        wanted: RequiredBuild,
        place: u64,
        size: u64,
    ) -> Option<MachineCode> {
        let is_it = |module: &LoadedModule| {
            let builds = wanted.build_id.zip(module.build_id.as_ref());
            module.range.start == start.0 && builds.is_some_and(|(it, own)| it.matches(own.bytes()))
        };
        let from_file = |path: PathBuf| {
            let file = open_module(&path, wanted).ok().filter(|file| !file.is_debug_file)?;
            let offset = layout::module_offset(&file, place.checked_sub(start.0)?)?;
            let code = MachineCode::of(&file, file.bytes(offset, size)?)?;
            Some(MachineCode { is_linked: false, ..code })
        };
        let is_loaded = LoadedModule::all().iter().any(is_it);
        let running = is_loaded.then(|| MachineCode::of_running_kernel(place, size)).flatten();
        running.or_else(|| self.module_files(path, wanted).find_map(from_file))
    }

    fn module_files(&self, path: &Path, wanted: RequiredBuild) -> impl Iterator<Item = PathBuf> {
        let search = &self.search;
        // This host's own modules are tried only with a build id to check.
        let may_look = path.is_absolute() && (wanted.build_id.is_some() || search.symfs.is_some());
        let plain = path.with_extension("").with_extension("ko");
        let installed = [path.into(), debug_file::mirror(&plain), plain].into_iter();
        let installed = installed.filter(move |_| may_look).flat_map(|path| search.copies(&path));
        search.by_id(path, wanted.build_id).chain(installed)
    }

    /// Accepts the kallsyms file `list` only if it has the module in the page of `start`.
    fn listed_module(&self, list: &Path, name: &str, start: Address) -> Result<Functions, Unknown> {
        let kallsyms = self.kallsyms.get(list)?;
        let code = kallsyms.modules.get(name).ok_or(Unknown::NoKernelSymbols)?;
        if code.start / PAGE_SIZE != start.0 / PAGE_SIZE {
            return Err(Unknown::OtherBoot);
        }
        Ok(Functions::new(kallsyms.table.clone(), vec![AddressSpan::shifted(code, 0)])
            .unverified_if(true))
    }
}

fn module_file(path: &Path, start: Address, wanted: RequiredBuild) -> Result<Functions, Unknown> {
    let file = open_module(path, wanted)?;
    let symbols = TableBuilder::complete(&file, &layout::module_addresses(&file))?;
    let spans = vec![AddressSpan::shifted(&(0..u32::MAX.into()), start.0)];
    Ok(Functions::new(symbols.into_table(), spans).unverified_if(wanted.build_id.is_none()))
}

fn open_module(path: &Path, wanted: RequiredBuild) -> Result<ElfFile, Unknown> {
    let (file, mut start) = (open::filled(path)?, [0; MAGIC_SIZE]);
    file.read_exact_at(&mut start, 0).or(Err(Unknown::Damaged))?;
    wanted.check(match Packer::of(&start) {
        Some(packer) => ElfFile::unpack(packer, file).or(Err(Unknown::Damaged))?,
        None => open::parse(file, path)?,
    })
}
