//! Finds the functions, variables and source lines of any DSO of a recording.

use std::{cell::OnceCell, path::Path, sync::atomic::AtomicUsize};

use anyhow::Result;

use super::{
    Dso, DsoLines, RecordingHost, SearchPaths, kallsyms_files::KallsymsFiles, parts::BuildFiles,
    wanted::RequiredBuild,
};
use crate::{
    base::Process,
    symbol::{
        DwarfLines, Frames, Functions, Unknown, Variables,
        elf::{TableBuilder, of_descriptor},
        perf_map,
        span::AddressSpan,
        table::{Function, MOST_HELD_BYTES, NameTable, SymbolTable},
    },
};

pub struct DsoLoader {
    pub search: SearchPaths,
    pub(super) kallsyms: KallsymsFiles,
    /// How many more bytes of names may stay in memory.
    pub(super) room: AtomicUsize,
    own_name: Option<String>,
}

impl DsoLoader {
    pub fn open(search: &SearchPaths) -> Result<Self> {
        Ok(Self {
            search: search.completed()?,
            kallsyms: KallsymsFiles::default(),
            room: MOST_HELD_BYTES.into(),
            own_name: RecordingHost::running().name,
        })
    }

    /// Loads the functions of `dso`, and leaves no file open.
    pub fn load(&self, dso: &Dso, host: &RecordingHost) -> Functions {
        let wanted = |build_id| RequiredBuild { build_id: Option::as_ref(build_id), host };
        match dso {
            Dso::File { path, build_id } => self.file(path, wanted(build_id)),
            Dso::Vdso { build_id } => self.vdso(wanted(build_id)),
            Dso::Kernel { build_id, anchor } => self.kernel(anchor.as_ref(), wanted(build_id)),
            Dso::Module { path, build_id, start, kernel } => {
                self.module(path, *start, kernel.as_ref(), wanted(build_id))
            }
            Dso::Jit(process) => self.perf_map(*process, host),
            Dso::Ksymbol { name, start } => {
                let mut names = NameTable::default();
                let function = Function::new(start.0, u64::MAX, names.add(name.as_bytes()));
                Ok(Functions::new(
                    SymbolTable::sorted(vec![function], names),
                    vec![AddressSpan::ALL],
                ))
            }
        }
        .unwrap_or_else(Functions::none)
    }

    /// Empty if the DSO is neither a file nor the kernel, or its symbols are not here.
    pub fn variables(&self, dso: &Dso, host: &RecordingHost) -> Variables {
        let wanted = |build_id| RequiredBuild { build_id: Option::as_ref(build_id), host };
        let variables = match dso {
            Dso::File { path, build_id } => {
                let parts = self.file_parts(path, wanted(build_id), TableBuilder::variables);
                parts.ok().and_then(BuildFiles::into_variables)
            }
            Dso::Kernel { build_id, anchor } => {
                self.kernel_variables(anchor.as_ref(), wanted(build_id))
            }
            _ => None,
        };
        variables.unwrap_or_default().fitted(&self.room)
    }

    /// Reads the debug information for this call alone, since it can take hundreds of megabytes.
    pub fn lines(
        &self,
        dso: &Dso,
        host: &RecordingHost,
        places: &[u64],
    ) -> Vec<Result<Frames, Unknown>> {
        match self.load_lines(dso, host) {
            Ok(lines) => places.iter().map(|&place| lines.find(place)).collect(),
            Err(reason) => vec![Err(reason); places.len()],
        }
    }

    /// The lines of a BPF program are in the recording, and not in a file.
    pub fn load_lines(&self, dso: &Dso, host: &RecordingHost) -> Result<DsoLines, Unknown> {
        let wanted = |build_id| RequiredBuild { build_id: Option::as_ref(build_id), host };
        match dso {
            Dso::File { path, build_id } => {
                self.file_parts(path, wanted(build_id), DwarfLines::read)?.into_lines()
            }
            Dso::Vdso { build_id } => (self.vdso_parts(wanted(build_id), DwarfLines::read))
                .into_lines()
                .map_err(|reason| reason.max(Unknown::NoVdso)),
            Dso::Kernel { build_id, anchor } => {
                self.kernel_lines(anchor.as_ref(), wanted(build_id))
            }
            Dso::Module { path, build_id, start, .. } => {
                self.module_lines(path, *start, wanted(build_id))
            }
            Dso::Jit(_) | Dso::Ksymbol { .. } => Err(Unknown::NoLine),
        }
    }

    fn perf_map(&self, process: Process, host: &RecordingHost) -> Result<Functions, Unknown> {
        let mut copies = self.search.copies(Path::new(&format!("/tmp/perf-{process}.map")));
        let (path, held) = (copies.find(|path| path.exists()), OnceCell::new());
        let is_unverified = path.is_none() || self.is_elsewhere(host);
        // A container has a `/tmp` and ids of its own, which can be reached while it runs.
        let of_running = || {
            let is_here = self.search.symfs.is_none() && !self.is_elsewhere(host);
            held.get_or_init(|| perf_map::open_of(process).filter(|_| is_here))
                .as_ref()
                .map(of_descriptor)
        };
        let table = perf_map::read(&path.or_else(of_running).ok_or(Unknown::NoJitMap)?)?;
        Ok(Functions::new(table, vec![AddressSpan::ALL]).unverified_if(is_unverified))
    }

    /// Whether another host made the recording, and no `--symfs` redirects its paths.
    pub(super) fn is_elsewhere(&self, host: &RecordingHost) -> bool {
        self.search.symfs.is_none() && host.name.is_some() && host.name != self.own_name
    }
}
