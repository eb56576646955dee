//! Finds the functions of any origin.

use std::{path::Path, sync::atomic::AtomicUsize};

use anyhow::Result;

use super::{
    Dso, Functions, Host, Search, Unknown,
    functions::Span,
    jit, kallsyms,
    names::{MOST_HELD_BYTES, Names},
    open::Wanted,
    table::{Function, Table},
};

pub struct DsoLoader {
    pub(super) search: Search,
    pub(super) kallsyms: kallsyms::Files,
    /// How many more bytes of names may stay in memory.
    pub(super) room: AtomicUsize,
    own_name: Option<String>,
}

impl DsoLoader {
    pub fn open(search: &Search) -> Result<Self> {
        Ok(Self {
            search: search.completed()?,
            kallsyms: kallsyms::Files::default(),
            room: MOST_HELD_BYTES.into(),
            own_name: Host::running().name,
        })
    }

    /// Holds no descriptor afterwards.
    pub fn load(&self, dso: &Dso, host: &Host) -> Functions {
        let wanted = |build_id| Wanted { build_id: Option::as_ref(build_id), host };
        match dso {
            Dso::File { path, build_id } => self.file(path, wanted(build_id)),
            Dso::Vdso { build_id } => self.vdso(wanted(build_id)),
            Dso::Kernel { build_id, anchor } => self.kernel(anchor.as_ref(), wanted(build_id)),
            Dso::Module { path, build_id, start, kernel } => {
                self.module(path, *start, kernel.as_ref(), wanted(build_id))
            }
            Dso::Jit(process) => {
                let path = self.search.local(Path::new(&format!("/tmp/perf-{process}.map")));
                let functions = path.ok_or(Unknown::NoJitMap).and_then(|path| jit::read(&path));
                functions.map(|functions| functions.unverified_if(self.is_elsewhere(host)))
            }
            Dso::Ksymbol { name, start } => {
                let mut names = Names::default();
                let function = Function::new(start.0, u64::MAX, names.add(name.as_bytes()));
                Ok(Functions::new(Table::sorted(vec![function], names), vec![Span::ALL]))
            }
        }
        .unwrap_or_else(Functions::none)
    }

    /// Whether paths lead to this host's files, though another host made the recording.
    pub(super) fn is_elsewhere(&self, host: &Host) -> bool {
        self.search.symfs.is_none() && host.name.is_some() && host.name != self.own_name
    }
}
