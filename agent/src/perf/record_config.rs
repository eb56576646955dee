//! The events of a recording, as `perf_event_open` and the recording's header take them.

use perf_event_open_sys::bindings::{self, perf_event_attr};

use super::{
    limits::RingSizes,
    perf_event::{attributes, attributes_of, bytes_of},
    sampled_counter::SampledCounter,
};
use crate::{
    base::{Cpu, CpuSet, Process, Thread},
    event::{EventCode, Modifiers, SpePmuEvent},
    perfdata::Attr,
};

/// The `sample_id` fields with which every record ends.
const TRAILER: u32 = bindings::PERF_SAMPLE_TID
    | bindings::PERF_SAMPLE_TIME
    | bindings::PERF_SAMPLE_CPU
    | bindings::PERF_SAMPLE_IDENTIFIER;

/// Whose operations are sampled.
#[derive(Clone, PartialEq, Eq)]
pub enum RecordScope {
    Everyone,
    /// These processes, and the threads and processes that they start.
    Processes(Vec<Process>),
    /// The command that the thread which opens the events starts, from its `exec` on. That thread
    /// must then end, or restarting SPE would sample it too.
    Command,
}

pub struct RecordConfig {
    /// A recording has SPE's events or counters, and never both.
    pub events: Vec<SpePmuEvent>,
    pub counters: Vec<SampledCounter>,
    pub scope: RecordScope,
    /// If there are any, only these threads are sampled. The others still report their mappings.
    pub threads: Vec<Thread>,
    /// The online CPUs. All are watched, since a mapping is recorded only on the CPU that makes it.
    pub online: CpuSet,
    pub sizes: RingSizes,
    pub overwrites: bool,
    pub data_mappings: bool,
    pub switches: bool,
}

/// An event in a recording's header.
pub struct Described {
    pub name: String,
    pub attr: Vec<u8>,
}

impl RecordConfig {
    pub fn event_on(&self, cpu: Cpu) -> Option<&SpePmuEvent> {
        self.events.iter().find(|event| event.cpus.contains(cpu))
    }

    pub fn samples_kernel(&self) -> bool {
        self.events.iter().any(SpePmuEvent::samples_kernel)
            || self.counters.iter().any(SampledCounter::samples_kernel)
    }

    /// The events for the recording's header, with those that sample first.
    pub fn describe(&self) -> Vec<Described> {
        let spe = self.events.iter().map(|event| (&*event.label, self.spe(event)));
        let counters = self.counters.iter().map(|it| (&*it.sampled.event.label, self.counter(it)));
        let all = spe.chain(counters).chain([("dummy:u", self.tracking(!self.events.is_empty()))]);
        all.map(|(name, attr)| Described { name: name.into(), attr: shortest(attr) }).collect()
    }

    pub(super) fn spe(&self, event: &SpePmuEvent) -> perf_event_attr {
        let mut attr = self.sampling(attributes(event.pmu.kind, event.config));
        attr.__bindgen_anon_1.sample_period = event.period;
        // The kernel ignores these. perf looks for them before it reports on memory.
        attr.sample_type |= u64::from(bindings::PERF_SAMPLE_IP | bindings::PERF_SAMPLE_DATA_SRC);
        attr.set_exclude_user(event.modifiers.excludes(Modifiers::USER).into());
        attr.set_exclude_kernel((!event.samples_kernel()).into());
        attr
    }

    /// What the samples of the first counter hold.
    pub fn sample_layout(&self) -> Option<Attr> {
        Some(Attr::of_own(bytes_of(&self.counter(self.counters.first()?))))
    }

    pub(super) fn counter(&self, counter: &SampledCounter) -> perf_event_attr {
        self.sampling(counter.attr)
    }

    fn sampling(&self, attr: perf_event_attr) -> perf_event_attr {
        let mut attr = self.scoped(attr);
        attr.set_inherit(attr.inherit() & u64::from(self.threads.is_empty()));
        attr
    }

    /// The dummy event that reports tasks, mappings and, if the CPU `is_sampled`, context switches.
    pub(super) fn tracking(&self, is_sampled: bool) -> perf_event_attr {
        let mut attr = self.scoped(dummy());
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_mmap_data(self.data_mappings.into());
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_context_switch((self.switches && is_sampled).into());
        attr
    }

    fn scoped(&self, attr: perf_event_attr) -> perf_event_attr {
        let mut attr = with_trailer(attr);
        attr.set_disabled(1);
        attr.set_inherit((self.scope != RecordScope::Everyone).into());
        attr.set_enable_on_exec((self.scope == RecordScope::Command).into());
        attr
    }
}

/// The dummy event that reports BPF programs, whoever loads them. Each record wakes the reader,
/// since a program may soon be unloaded.
pub(super) fn kernel_code() -> perf_event_attr {
    let mut attr = with_trailer(dummy());
    attr.set_ksymbol(1);
    attr.set_bpf_event(1);
    attr.set_watermark(1);
    attr.__bindgen_anon_2.wakeup_watermark = 1;
    attr
}

fn dummy() -> perf_event_attr {
    let mut attr = attributes_of(EventCode::DUMMY);
    attr.__bindgen_anon_1.sample_period = 1;
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

fn with_trailer(mut attr: perf_event_attr) -> perf_event_attr {
    attr.sample_type |= u64::from(TRAILER);
    attr.read_format = bindings::PERF_FORMAT_ID.into();
    attr.set_sample_id_all(1);
    attr
}

/// perf refuses a file whose attrs are longer than those it was built with.
fn shortest(mut attr: perf_event_attr) -> Vec<u8> {
    attr.size = match (attr.config3, attr.config4) {
        (0, 0) => bindings::PERF_ATTR_SIZE_VER7,
        (_, 0) => bindings::PERF_ATTR_SIZE_VER8,
        _ => bindings::PERF_ATTR_SIZE_VER9,
    };
    bytes_of(&attr)[..attr.size as usize].to_vec()
}
