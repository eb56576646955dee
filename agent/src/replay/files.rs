//! The DSOs that a recording mentions. Each loads its functions on first use.

use std::{ffi::OsStr, ops::Range, os::unix::ffi::OsStrExt, path::PathBuf, sync::OnceLock};

use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;

use super::{
    ReplayContext,
    mapping::{DataMappingIndex, DsoIndex, RecordedMapping},
};
use crate::{
    base::{Address, Process},
    perfdata::{Header, MapRecord},
    symbol::{
        BuildId, Dso, Functions, KERNEL_NAME, MEMFD_PREFIX, VDSO_NAME, Variables, has_running_vdso,
        is_anonymous_name,
    },
};

#[derive(Default)]
pub struct Dsos(IndexMap<Dso, RecordedFile, DefaultHashBuilder>);

#[derive(Default)]
struct RecordedFile {
    name: String,
    functions: OnceLock<Box<Functions>>,
    variables: OnceLock<Box<Variables>>,
    code_segments: OnceLock<Vec<Range<u64>>>,
    inode: Option<u64>,
    /// Whether the path was mapped with a second inode. The recording has one build id for both.
    has_namesake: bool,
}

impl Dsos {
    pub fn add(&mut self, dso: Dso) -> DsoIndex {
        let entry = self.0.entry(dso);
        let index = DsoIndex(entry.index() as u32);
        entry.or_insert_with_key(|dso| RecordedFile {
            name: dso.name().to_string(),
            ..RecordedFile::default()
        });
        index
    }

    /// Adds a DSO whose places are addresses, and returns a mapping without a bias.
    pub fn in_place(&mut self, dso: Dso) -> RecordedMapping {
        RecordedMapping { file: self.add(dso), bias: 0, data: DataMappingIndex::NONE }
    }

    pub fn of_process(
        &mut self,
        process: Process,
        mapped: &MapRecord,
        header: &Header,
    ) -> RecordedMapping {
        let name = &*mapped.name;
        let build_id = mapped.build_id.as_ref().or_else(|| header.build_id_of(name)).cloned();
        let (dso, file_offset) = if name == VDSO_NAME.as_bytes() {
            let running = || {
                let kernel = header.build_id_of(KERNEL_NAME.as_bytes());
                header.host.running_vdso_id(kernel).filter(|_| has_running_vdso(mapped.range.start))
            };
            (Dso::Vdso { build_id: build_id.or_else(running) }, 0)
        } else if name.starts_with(b"[") && !is_process_memory(name) {
            (Dso::File { path: path(name), build_id: None }, 0)
        } else if name.is_empty()
            || name[0] == b'['
            || name.starts_with(b"//")
            || is_anonymous_name(name)
            // Only a whole program in a memfd has a build id, and a JIT compiler's code has none.
            || name.starts_with(MEMFD_PREFIX.as_bytes()) && build_id.is_none()
        {
            return self.in_place(Dso::Jit(process));
        } else {
            (Dso::File { path: path(name), build_id }, mapped.file_offset)
        };
        let index = self.add(dso);
        if let Some(inode) = mapped.inode.map(|it| it.file.inode) {
            let file = &mut self.0[index.0 as usize];
            file.has_namesake |= *file.inode.get_or_insert(inode) != inode;
        }
        let bias = file_offset.wrapping_sub(mapped.range.start.0);
        RecordedMapping { file: index, bias, data: DataMappingIndex::NONE }
    }

    pub fn dso(&self, file: DsoIndex) -> &Dso {
        self.entry(file).0
    }

    pub fn name(&self, file: DsoIndex) -> &str {
        &self.entry(file).1.name
    }

    fn entry(&self, file: DsoIndex) -> (&Dso, &RecordedFile) {
        self.0.get_index(file.0 as usize).expect("no file is ever removed")
    }

    /// The names of the DSOs whose symbols were used without a build id to vouch for them.
    pub fn unverified(&self) -> Vec<String> {
        let is_unverified = |file: &&RecordedFile| {
            file.functions.get().is_some_and(|it| it.is_unverified() || file.has_namesake)
        };
        self.0.values().filter(is_unverified).map(|file| file.name.clone()).collect()
    }
}

impl<'a> ReplayContext<'a> {
    #[inline]
    pub fn functions(self, file: DsoIndex) -> &'a Functions {
        let load = || Box::new(self.loader.load(&self.dso(file), &self.header.host));
        self.machine.files.entry(file).1.functions.get_or_init(load)
    }

    pub fn variables(self, file: DsoIndex) -> &'a Variables {
        let load = || Box::new(self.loader.variables(&self.dso(file), &self.header.host));
        self.machine.files.entry(file).1.variables.get_or_init(load)
    }

    pub fn code_segments(self, file: DsoIndex) -> &'a [Range<u64>] {
        let load = || self.loader.code_segments(&self.dso(file), &self.header.host);
        self.machine.files.entry(file).1.code_segments.get_or_init(load)
    }

    /// The DSO with its build id, which in a pipe comes only just before the file's first sample.
    pub fn dso(self, file: DsoIndex) -> Dso {
        let mut dso = self.machine.files.dso(file).clone();
        match &mut dso {
            Dso::File { path, build_id: id @ None }
            | Dso::Module { path, build_id: id @ None, .. } => {
                *id = self.header.build_id_of(path.as_os_str().as_bytes()).cloned();
            }
            Dso::Kernel { build_id: id @ None, .. } => {
                id.clone_from(&self.header.kernel_build_id);
            }
            _ => {}
        }
        dso
    }
}

/// The kernel or module that `mapped` describes. `None` for what else perf lists with them.
pub fn kernel_dso(mapped: &MapRecord, kernel: Option<&BuildId>, header: &Header) -> Option<Dso> {
    let recorded = mapped.build_id.as_ref();
    if let Some(symbol) = mapped.name.strip_prefix(KERNEL_NAME.as_bytes()) {
        let anchor = (String::from_utf8_lossy(symbol).into_owned(), Address(mapped.file_offset));
        let build_id = recorded.or(kernel).cloned();
        return Some(Dso::Kernel { build_id, anchor: Some(anchor) });
    }
    matches!(mapped.name.first(), Some(b'/' | b'[')).then(|| Dso::Module {
        path: path(&mapped.name),
        build_id: recorded.or_else(|| header.build_id_of(&mapped.name)).cloned(),
        start: mapped.range.start,
        kernel: kernel.cloned(),
    })
}

/// Whether `name` is the heap, a stack or anonymous memory, where a JIT compiler may put code.
fn is_process_memory(name: &[u8]) -> bool {
    [&b"[heap]"[..], b"[stack", b"[anon"].iter().any(|start| name.starts_with(start))
}

fn path(name: &[u8]) -> PathBuf {
    OsStr::from_bytes(name).into()
}
