//! Who ran, and what was mapped, at any time so far.

use super::{
    ReplayContext,
    data_mappings::DataMappings,
    files::{Dsos, kernel_dso},
    mapping::{DsoIndex, RecordedMapping},
    program::RecordedSpaces,
    running::Running,
    tasks::Tasks,
};
use crate::{
    base::{Address, Cpu, Time},
    perfdata::{Header, MapRecord, Sideband, Switch, Task},
    symbol::{BPF_MAP_PREFIX, BuildId, Dso, DsoLoader, SpaceIndex, may_be_copy},
};

#[derive(Default)]
pub struct Machine {
    pub tasks: Tasks,
    pub running: Running,
    pub spaces: RecordedSpaces,
    pub files: Dsos,
    /// `None` unless data addresses are to be named.
    pub data_mappings: Option<DataMappings>,
    pub kernel: Option<DsoIndex>,
    /// The fallback for unmapped kernel addresses, unless the recording gives the kernel's range.
    pub unbounded_kernel: Option<RecordedMapping>,
    has_kernel_record: bool,
    /// The build id in the kernel's mmap record.
    kernel_build_id: Option<BuildId>,
    /// Grows with each sideband record but a switch, so that lookups can be cached until then.
    pub generation: u64,
}

impl Machine {
    pub fn with_data_if(is_wanted: bool) -> Self {
        Self { data_mappings: is_wanted.then(DataMappings::default), ..Self::default() }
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

    /// Applies a sideband record. Except for switches, records must come in order of time.
    pub fn apply(&mut self, time: Time, sideband: Sideband, header: &Header, loader: &DsoLoader) {
        let Self { tasks, spaces, files, .. } = self;
        match sideband {
            Sideband::Switch(cpu, switch) => return self.switch(time, cpu, switch),
            Sideband::Comm { task, name, by_exec } => {
                tasks.act(time, task, spaces);
                tasks.rename(time, task, &name);
                if by_exec {
                    spaces.begin(task.process, time, None);
                }
            }
            Sideband::Fork { parent, child, inherits } => {
                tasks.fork(time, parent, child, inherits, spaces);
            }
            Sideband::Exit(task) => {
                tasks.notice(task);
                tasks.exit(task);
            }
            Sideband::Mmap(task, mapped) => self.map(time, task, &mapped, header, loader),
            Sideband::KernelMmap(mapped) => self.map_in_kernel(time, *mapped, header),
            Sideband::Ksymbol { range, name } => {
                let name = String::from_utf8_lossy(&name).into_owned();
                let mapping = files.in_place(Dso::Ksymbol { name, start: range.start });
                spaces[SpaceIndex::KERNEL].map(time, range, Some(mapping));
            }
            Sideband::KsymbolGone(range) => spaces[SpaceIndex::KERNEL].map(time, range, None),
        }
        self.generation += 1;
    }

    fn map(
        &mut self,
        time: Time,
        task: Task,
        mapped: &MapRecord,
        header: &Header,
        loader: &DsoLoader,
    ) {
        let Self { tasks, spaces, files, .. } = self;
        let space = tasks.act(time, task, spaces);
        let mut mapping = files.of_process(task.process, mapped, header);
        let is_file = matches!(files.dso(mapping.file), Dso::File { .. });
        if let Some(data_mappings) = &mut self.data_mappings {
            let below = Address(mapped.range.start.0.wrapping_sub(1));
            let below = spaces[space].find(below, time).mapping.copied();
            mapping.data = data_mappings.of_process(mapped, is_file.then_some(mapping), below);
        }
        spaces[space].map(time, mapped.range.clone(), Some(mapping));
        if mapped.is_data {
            return;
        }

        let code = &(mapped.range.clone(), mapping);
        let context = ReplayContext { header, machine: self, loader };
        let moved = (may_be_copy(&mapped.name).then(|| context.moved_from_program(space, code)))
            .flatten()
            .or_else(|| is_file.then(|| context.moved_below(space, time, code))?);
        if let Some((range, mapping)) = moved {
            self.spaces[space].map(time, range, Some(mapping));
        }
        if is_file {
            self.spaces[space].state.notice(code, self.files.name(mapping.file));
        }
    }

    fn map_in_kernel(&mut self, time: Time, mapped: MapRecord, header: &Header) {
        if let Some(data_mappings) = &mut self.data_mappings
            && mapped.name.starts_with(BPF_MAP_PREFIX.as_bytes())
        {
            let data_mapping = data_mappings.of_map(&mapped);
            let mapping = RecordedMapping { file: DsoIndex::NONE, bias: 0, data: data_mapping };
            return self.spaces[SpaceIndex::KERNEL].map(time, mapped.range, Some(mapping));
        }
        let kernel = self.kernel_build_id.as_ref().or(header.kernel_build_id.as_ref());
        let Some(dso) = kernel_dso(&mapped, kernel, header) else { return };
        let is_kernel = matches!(dso, Dso::Kernel { .. });
        let mapping = self.files.in_place(dso);
        // `kptr_restrict` leaves zeros.
        let is_placed = mapped.range.start.0 != 0 && !mapped.range.is_empty();
        if is_placed {
            self.spaces[SpaceIndex::KERNEL].map(time, mapped.range, Some(mapping));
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

    /// Adds a DSO for kernel addresses, if the recording has no mmap record for the kernel.
    pub fn assume_kernel(&mut self, header: &Header) {
        if !self.has_kernel_record && self.unbounded_kernel.is_none() {
            let dso = Dso::Kernel { build_id: header.kernel_build_id.clone(), anchor: None };
            let mapping = self.files.in_place(dso);
            (self.kernel, self.unbounded_kernel) = (Some(mapping.file), Some(mapping));
        }
    }
}
