//! The tasks, mappings and kernel code at one moment, built up from sideband records.

use std::{collections::BTreeMap, ops::Range};

use nix::libc::PROT_EXEC;
use perf_event_open_sys::bindings as abi;
use rangemap::RangeMap;

use crate::{
    base::{Address, Cpu, Process, Thread, Time},
    perfdata::{Sideband, Task},
    record::encode::{Mmap2, PerfRecord, records},
    symbol::{SharedRanges, may_be_copy},
};

#[derive(Default)]
pub struct World {
    processes: BTreeMap<Process, RecordedProcess>,
    /// The kernel itself and its modules.
    kernel: Vec<PerfRecord>,
    /// BPF functions, trampolines and maps.
    bpf: RangeMap<Address, PerfRecord>,
    programs: BTreeMap<u32, PerfRecord>,
    /// Each CPU's last switch in and last switch out. perf reads only the latter, `report` both.
    switches: BTreeMap<(Cpu, bool), PerfRecord>,
}

#[derive(Default)]
struct RecordedProcess {
    /// Each thread's `comm`, if known.
    threads: BTreeMap<Thread, Option<Box<[u8]>>>,
    mappings: SharedRanges<u64, Mmap2>,
}

impl World {
    /// Records must come in order of time.
    pub fn apply(&mut self, record: PerfRecord) {
        let view = record.view();
        if let Some(id) = view.loaded_program() {
            self.programs.insert(id, record);
        } else if let Some(id) = view.unloaded_program() {
            self.programs.remove(&id);
        } else if let abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE = view.kind() {
            let is_out = view.misc() & abi::PERF_RECORD_MISC_SWITCH_OUT != 0;
            self.switches.insert((view.cpu(), is_out), record);
        } else if let Some(mapping) = Mmap2::parse(view) {
            self.map(mapping, record);
        } else {
            match view.sideband() {
                Some(Sideband::Comm { task, name, by_exec }) => self.rename(task, name, by_exec),
                Some(Sideband::Fork { parent, child, .. }) => self.fork(parent, child),
                Some(Sideband::Exit(task)) => self.exit(task),
                Some(Sideband::KernelMmap(map)) => self.place_bpf(map.range, Some(record)),
                Some(Sideband::Ksymbol { range, .. }) => self.place_bpf(range, Some(record)),
                Some(Sideband::KsymbolGone(range)) => self.place_bpf(range, None),
                _ => {}
            }
        }
    }

    fn rename(&mut self, Task { process, thread }: Task, name: Box<[u8]>, by_exec: bool) {
        let space = self.processes.entry(process).or_default();
        if by_exec {
            *space = RecordedProcess::default();
        }
        space.threads.insert(thread, Some(name));
    }

    fn fork(&mut self, parent: Task, child: Task) {
        let origin = self.processes.get(&parent.process);
        let name = origin.and_then(|space| space.threads.get(&parent.thread)?.clone());
        if child.process != parent.process {
            let mappings = origin.map(|space| space.mappings.clone()).unwrap_or_default();
            self.processes
                .insert(child.process, RecordedProcess { mappings, ..RecordedProcess::default() });
        }
        self.processes.entry(child.process).or_default().threads.insert(child.thread, name);
    }

    fn exit(&mut self, Task { process, thread }: Task) {
        let Some(space) = self.processes.get_mut(&process) else { return };
        space.threads.remove(&thread);
        if space.threads.is_empty() {
            self.processes.remove(&process);
        }
    }

    fn map(&mut self, mapping: Mmap2, record: PerfRecord) {
        let Some(task) = mapping.task else { return self.kernel.push(record) };
        let space = self.processes.entry(task.process).or_default();
        space.threads.entry(task.thread).or_default();
        space.mappings.insert(mapping.range.clone(), mapping);
    }

    fn place_bpf(&mut self, range: Range<Address>, record: Option<PerfRecord>) {
        // Freeing a BPF map emits no record, so only the reuse of its range shows it is gone.
        let hit = self.bpf.overlapping(&range).map(|(old, _)| old.clone());
        hit.collect::<Vec<_>>().into_iter().for_each(|old| self.bpf.remove(old));
        if let Some(record) = record.filter(|_| !range.is_empty()) {
            self.bpf.insert(range, record);
        }
    }

    /// The records that recreate this world whatever the reader's state, dated `time`.
    pub fn describe(&self, time: Time) -> impl Iterator<Item = PerfRecord> {
        let bpf = self.bpf.iter().map(|(_, record)| record).chain(self.programs.values());
        let kernel = self.kernel.iter().chain(bpf).cloned();
        let processes = self.processes.iter().flat_map(|(&process, space)| space.describe(process));
        let mut switches: Vec<_> = self.switches.values().cloned().collect();
        switches.sort_by_key(|record| record.view().time());
        // perf takes no notice of a switch without a time.
        let switches = switches.into_iter().map(move |record| {
            let own = record.view().time();
            record.at(own.max(time))
        });
        kernel.chain(processes).map(move |record| record.at(time)).chain(switches)
    }
}

impl RecordedProcess {
    fn describe(&self, process: Process) -> impl Iterator<Item = PerfRecord> {
        let known = self.threads.iter().filter_map(|(&id, name)| Some((id, name.as_ref()?)));
        let names = known.enumerate().map(move |(index, (thread, name))| {
            records::name(Task { process, thread }, name, index == 0)
        });
        let task = self.threads.keys().next().map(|&thread| Task { process, thread });
        // Anonymous code goes last: a file mapped over it later would seem to be still loaded.
        let mut mappings: Vec<_> = self.mappings.iter().collect();
        mappings.sort_by_key(|(_, it)| {
            it.protection & PROT_EXEC != 0 && may_be_copy(&it.name) && it.build_id.is_none()
        });
        let mappings = mappings.into_iter().map(move |(left, whole)| {
            let file_offset = whole.file_offset.wrapping_add(left.start - whole.range.start);
            Mmap2 { task, range: left, file_offset, ..whole.clone() }.record()
        });
        names.chain(mappings)
    }
}
