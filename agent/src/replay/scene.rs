//! Who ran, and what was mapped, at any time so far.

use super::{
    Stage,
    files::{FileIndex, Files, kernel_origin},
    holders::Holders,
    running::Running,
    spaces::{Mapping, SpaceIndex, Spaces},
    tasks::Tasks,
};
use crate::{
    base::{Address, Cpu, Time},
    datafile::{Header, MapRecord, Sideband, Switch, Task},
    symbol::{BPF_MAP_PREFIX, BuildId, Catalog, Origin, may_be_copy},
};

#[derive(Default)]
pub struct Scene {
    pub tasks: Tasks,
    pub running: Running,
    pub spaces: Spaces,
    pub files: Files,
    /// Only if data is to be named.
    pub holders: Option<Holders>,
    pub kernel: Option<FileIndex>,
    /// For kernel addresses that no mapping holds, unless the recording says where the kernel ends.
    pub unbounded_kernel: Option<Mapping>,
    has_kernel_record: bool,
    /// From that record.
    kernel_build_id: Option<BuildId>,
    /// Changes with everything but a switch, so that what was looked up can be kept until then.
    pub edition: u64,
}

impl Scene {
    pub fn with_data_if(is_wanted: bool) -> Self {
        Self { holders: is_wanted.then(Holders::default), ..Self::default() }
    }

    pub fn switch(&mut self, time: Time, cpu: Option<Cpu>, switch: Switch) {
        match switch {
            Switch::Between { from, to } => {
                from.into_iter().chain(to).for_each(|it| self.tasks.notice(it));
            }
            Switch::In(task) | Switch::Out(task) | Switch::Started(task) => self.tasks.notice(task),
        }
        if let Some(cpu) = cpu {
            self.running.apply(time, cpu, switch);
        }
    }

    /// Except for switches, they must come in order of time.
    pub fn apply(&mut self, time: Time, sideband: Sideband, header: &Header, catalog: &Catalog) {
        let Self { tasks, spaces, files, .. } = self;
        match sideband {
            Sideband::Switched(cpu, switch) => return self.switch(time, cpu, switch),
            Sideband::Named { task, name, by_exec } => {
                tasks.act(time, task, spaces);
                tasks.rename(time, task, &name);
                if by_exec {
                    tasks.exec(time, task.process, spaces);
                }
            }
            Sideband::Forked { parent, child, inherits } => {
                tasks.fork(time, parent, child, inherits, spaces);
            }
            Sideband::Exited(task) => {
                tasks.notice(task);
                tasks.exit(task);
            }
            Sideband::Mapped(task, mapped) => self.map(time, task, &mapped, header, catalog),
            Sideband::MappedInKernel(mapped) => self.map_in_kernel(time, *mapped, header),
            Sideband::Registered { range, name } => {
                let name = String::from_utf8_lossy(&name).into_owned();
                let mapping = files.in_place(Origin::Ksymbol { name, start: range.start });
                spaces.map(SpaceIndex::KERNEL, time, range, Some(mapping));
            }
            Sideband::Unregistered(range) => spaces.map(SpaceIndex::KERNEL, time, range, None),
        }
        self.edition += 1;
    }

    fn map(
        &mut self,
        time: Time,
        task: Task,
        mapped: &MapRecord,
        header: &Header,
        catalog: &Catalog,
    ) {
        let Self { tasks, spaces, files, .. } = self;
        let space = tasks.act(time, task, spaces);
        let mut mapping = files.of_process(task.process, mapped, header);
        let is_file = matches!(files.origin(mapping.file), Origin::File { .. });
        if let Some(holders) = &mut self.holders {
            let below = Address(mapped.range.start.0.wrapping_sub(1));
            let below = spaces.find(space, below, time).mapping;
            mapping.holder = holders.of_process(mapped, is_file.then_some(mapping), below);
        }
        spaces.map(space, time, mapped.range.clone(), Some(mapping));
        if mapped.is_data {
            return;
        }

        let code = &(mapped.range.clone(), mapping);
        let stage = Stage { header, scene: self, catalog };
        let moved = (may_be_copy(&mapped.name).then(|| stage.moved_from_program(space, code)))
            .flatten()
            .or_else(|| is_file.then(|| stage.moved_below(space, time, code))?);
        if let Some((range, mapping)) = moved {
            self.spaces.map(space, time, range, Some(mapping));
        }
        if is_file {
            self.spaces.program_mut(space).notice(code, self.files.name(mapping.file));
        }
    }

    fn map_in_kernel(&mut self, time: Time, mapped: MapRecord, header: &Header) {
        if let Some(holders) = &mut self.holders
            && mapped.name.starts_with(BPF_MAP_PREFIX.as_bytes())
        {
            let holder = holders.of_map(&mapped);
            let mapping = Mapping { file: FileIndex::NONE, bias: 0, holder };
            return self.spaces.map(SpaceIndex::KERNEL, time, mapped.range, Some(mapping));
        }
        let kernel = self.kernel_build_id.as_ref().or(header.kernel_build_id.as_ref());
        let Some(origin) = kernel_origin(&mapped, kernel, header) else { return };
        let is_kernel = matches!(origin, Origin::Kernel { .. });
        let mapping = self.files.in_place(origin);
        // `kptr_restrict` leaves zeros.
        let is_placed = mapped.range.start.0 != 0 && !mapped.range.is_empty();
        if is_placed {
            self.spaces.map(SpaceIndex::KERNEL, time, mapped.range, Some(mapping));
        }
        if is_kernel {
            self.unbounded_kernel = (!is_placed).then_some(mapping);
            self.kernel = Some(mapping.file);
            self.has_kernel_record = true;
            self.kernel_build_id = mapped.build_id;
        }
    }

    pub fn keep_only_names(&mut self) {
        (self.running, self.spaces) = Default::default();
    }

    /// Gives kernel addresses a home in a recording that does not mention the kernel.
    pub fn assume_kernel(&mut self, header: &Header) {
        if !self.has_kernel_record && self.unbounded_kernel.is_none() {
            let origin = Origin::Kernel { build_id: header.kernel_build_id.clone(), anchor: None };
            let mapping = self.files.in_place(origin);
            (self.kernel, self.unbounded_kernel) = (Some(mapping.file), Some(mapping));
        }
    }
}
