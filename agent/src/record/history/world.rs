//! The tasks, mappings and kernel code of one moment, as records have made them.

use std::{collections::BTreeMap, ops::Range};

use nix::libc::PROT_EXEC;
use perf_event_open_sys::bindings as abi;
use rangemap::RangeMap;

use crate::{
    base::{Cpu, Process, Thread, Time},
    perfdata::Task,
    record::encode::{Mapping, Record, View, records, task, text},
    symbol::{SharedRanges, may_be_copy},
};

#[derive(Default)]
pub struct World {
    processes: BTreeMap<Process, Space>,
    /// The kernel itself and its modules.
    kernel: Vec<Record>,
    /// BPF functions, trampolines and maps.
    bpf: RangeMap<u64, Record>,
    programs: BTreeMap<u32, Record>,
    /// Each CPU's last switch in and out. perf goes by the one, and `report` by either.
    switches: BTreeMap<(Cpu, bool), Record>,
}

#[derive(Default)]
struct Space {
    /// With their names, if those are known.
    threads: BTreeMap<Thread, Option<Box<[u8]>>>,
    mappings: SharedRanges<u64, Mapping>,
}

impl World {
    /// Records must come in order of time.
    pub fn apply(&mut self, record: Record) {
        let view = record.view();
        match (view.kind(), view.body()) {
            (abi::PERF_RECORD_COMM, &[ids, ref name @ ..]) => {
                let Task { process, thread } = task(ids);
                let space = self.processes.entry(process).or_default();
                if view.misc() & abi::PERF_RECORD_MISC_COMM_EXEC != 0 {
                    *space = Space::default();
                }
                space.threads.insert(thread, Some(text(name).into()));
            }
            (abi::PERF_RECORD_FORK, &[processes, threads, ..]) => {
                self.fork(relatives(processes, threads));
            }
            (abi::PERF_RECORD_EXIT, &[processes, threads, ..]) => {
                self.exit(relatives(processes, threads)[0]);
            }
            (abi::PERF_RECORD_MMAP2, _) => self.map(view),
            (abi::PERF_RECORD_MMAP, &[_, start, length, ..]) => {
                self.place_bpf(start..start.saturating_add(length), Some(record));
            }
            (abi::PERF_RECORD_KSYMBOL, &[start, details, ..]) => {
                let (length, flags) = (u64::from(details as u32), (details >> 48) as u32);
                let is_new = flags & abi::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER == 0;
                self.place_bpf(start..start.saturating_add(length), is_new.then_some(record));
            }
            (abi::PERF_RECORD_BPF_EVENT, &[details, ..]) => match view.loaded_program() {
                Some(id) => _ = self.programs.insert(id, record),
                None => _ = self.programs.remove(&((details >> 32) as u32)),
            },
            (abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE, _) => {
                let is_out = view.misc() & abi::PERF_RECORD_MISC_SWITCH_OUT != 0;
                self.switches.insert((view.cpu(), is_out), record);
            }
            _ => {}
        }
    }

    fn fork(&mut self, [child, parent]: [Task; 2]) {
        let origin = self.processes.get(&parent.process);
        let name = origin.and_then(|space| space.threads.get(&parent.thread)?.clone());
        if child.process != parent.process {
            let mappings = origin.map(|space| space.mappings.clone()).unwrap_or_default();
            self.processes.insert(child.process, Space { mappings, ..Space::default() });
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

    fn map(&mut self, record: View<'_>) {
        let Some(mapping) = Mapping::parse(record) else { return };
        let Some(task) = mapping.task else { return self.kernel.push(record.to_record()) };
        let space = self.processes.entry(task.process).or_default();
        space.threads.entry(task.thread).or_default();
        space.mappings.insert(mapping.range.clone(), mapping);
    }

    fn place_bpf(&mut self, range: Range<u64>, record: Option<Record>) {
        // A map that has been freed leaves no record, and is known to be gone only when it is hit.
        let hit = self.bpf.overlapping(&range).map(|(old, _)| old.clone());
        hit.collect::<Vec<_>>().into_iter().for_each(|old| self.bpf.remove(old));
        if let Some(record) = record.filter(|_| !range.is_empty()) {
            self.bpf.insert(range, record);
        }
    }

    /// The records that make this world from any other, as of `time`.
    pub fn describe(&self, time: Time) -> impl Iterator<Item = Record> {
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

impl Space {
    fn describe(&self, process: Process) -> impl Iterator<Item = Record> {
        let known = self.threads.iter().filter_map(|(&id, name)| Some((id, name.as_ref()?)));
        let names = known.enumerate().map(move |(index, (thread, name))| {
            records::name(Task { process, thread }, name, index == 0)
        });
        let task = self.threads.keys().next().map(|&thread| Task { process, thread });
        // A file that came after the anonymous code in its midst would seem to be loaded still.
        let mut mappings: Vec<_> = self.mappings.iter().collect();
        mappings.sort_by_key(|(_, it)| {
            it.protection & PROT_EXEC != 0 && may_be_copy(&it.name) && it.build_id.is_none()
        });
        let mappings = mappings.into_iter().map(move |(left, whole)| {
            let file_offset = whole.file_offset.wrapping_add(left.start - whole.range.start);
            Mapping { task, range: left, file_offset, ..whole.clone() }.record()
        });
        names.chain(mappings)
    }
}

/// The task that a `FORK` or an `EXIT` is about, and its parent.
fn relatives(processes: u64, threads: u64) -> [Task; 2] {
    [0, 32].map(|shift| Task {
        process: Process((processes >> shift) as u32),
        thread: Thread((threads >> shift) as u32),
    })
}
