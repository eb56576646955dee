//! A recording's contents, in the order of the file.

use std::collections::BTreeMap;

use crate::{
    BuildId, Clock, Event, Feature, NEOVERSE_N1, Record, Sample, SampleType, Sideband, Stamp, Task,
    event::{SPE_PMU, id},
    feature,
    wire::{Kind, pair, record, words},
};

/// The two versions of SPE's `AUXTRACE_INFO`.
#[derive(Clone, Copy, Debug)]
pub enum Metadata<'a> {
    V1,
    /// The MIDR of each recorded CPU.
    V2(&'a [(u32, u64)]),
}

/// The AUX ring that a payload came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ring {
    Cpu(u32),
    /// On one CPU, for the task of `perf record COMMAND` and its children.
    CpuOfTask(u32, u32),
    Thread(u32),
}

#[derive(Clone, Debug)]
pub(crate) enum Entry {
    /// It came through a data ring, so perf may compress it.
    Kernel(Vec<u8>),
    Tool(Vec<u8>),
    Payload {
        header: Vec<u8>,
        bytes: Vec<u8>,
    },
}

#[derive(Clone, Debug)]
pub struct Recording {
    /// The last of them carries the sideband.
    pub events: Vec<Event>,
    pub features: BTreeMap<Feature, Vec<u8>>,
    pub build_ids: Vec<(String, BuildId)>,
    pub(crate) cpus: u32,
    pub(crate) entries: Vec<Entry>,
    /// With how much each has given.
    rings: Vec<(Ring, u64)>,
}

impl Recording {
    pub fn new(cpus: u32, events: Vec<Event>) -> Self {
        let command = ["perf", "record", "-a"].map(feature::text);
        let features = BTreeMap::from([
            (Feature::CpuCount, words(&[pair(cpus, cpus)])),
            (Feature::CommandLine, feature::list(command.into_iter())),
        ]);
        let (build_ids, entries, rings) = Default::default();
        let mut recording = Self { events, features, build_ids, cpus, entries, rings };
        recording.describe(Feature::Hostname, "planted-host");
        recording.describe(Feature::OsRelease, "6.12.0-planted");
        recording.describe(Feature::PerfVersion, "6.12.0");
        recording.describe(Feature::Architecture, "aarch64");
        recording.describe(Feature::CpuId, &format!("{NEOVERSE_N1:#018x}"));
        recording
    }

    /// Has `clock` in its `TIME_CONV`, and is untimed without one.
    pub fn of_spe(cpus: u32, clock: Option<Clock>, metadata: Metadata) -> Self {
        const SPE: u32 = 4;
        const CPU_BLOCK: u64 = 0x1010_1010_1010_1010;
        let fields = if clock.is_some() { SampleType::PER_CPU } else { SampleType::UNTIMED };
        let mut recording = Self::new(cpus, vec![Event::spe(fields), Event::dummy(fields)]);
        recording.raw(clock.unwrap_or(Clock::TYPICAL).record());
        let pmu = u64::from(SPE_PMU);
        let info = match metadata {
            Metadata::V1 => vec![pmu, 0],
            Metadata::V2(models) => {
                let block = |&(cpu, midr): &(u32, _)| [CPU_BLOCK, cpu.into(), 3, midr, pmu, 1024];
                let head = [2, 4, pmu, models.len() as u64];
                head.into_iter().chain(models.iter().flat_map(block)).collect()
            }
        };
        recording.aux_info(SPE, &info);
        recording
    }

    pub fn aux_info(&mut self, kind: u32, info: &[u64]) {
        self.raw(record(Kind::AuxtraceInfo, 0, &[words(&[kind.into()]), words(info)].concat()));
    }

    /// Sets a feature that is a string.
    pub fn describe(&mut self, feature: Feature, text: &str) {
        self.features.insert(feature, feature::text(text));
    }

    /// Tells a build id among the records, as `perf inject -b` does.
    pub fn inject_build_id(&mut self, path: &str, id: BuildId) {
        self.raw(feature::build_id(path, id));
    }

    /// Puts all CPUs in one NUMA node, without which `perf c2c` reads nothing.
    pub fn describe_node(&mut self) {
        let (id, memory) = (vec![0; 4], words(&[1 << 20, 1 << 19]));
        let node = [id, memory, feature::text(&format!("0-{}", self.cpus - 1))].concat();
        self.features.insert(Feature::NumaTopology, feature::list([node].into_iter()));
    }

    /// Makes one group of all the events.
    pub fn group(&mut self) {
        let members = words(&[pair(0, self.events.len() as u32)]);
        let group = [feature::text("{anon_group}"), members].concat();
        self.features.insert(Feature::Groups, feature::list([group].into_iter()));
    }

    pub fn push(&mut self, stamp: Stamp, sideband: &Sideband) {
        let of_aux = matches!(sideband, Sideband::Aux { .. } | Sideband::TraceStart);
        let event = if of_aux { 0 } else { self.events.len() - 1 };
        let id = id(event, stamp.cpu);
        let sample_id = self.events[event].sample_id(id, stamp);
        self.entries.push(Entry::Kernel(sideband.encode(stamp, id, &sample_id)));
    }

    /// Tells of what was there before the recording began. Such a record has no time and no id.
    pub fn synthesize(&mut self, task: Task, sideband: &Sideband) {
        let sample_id = self.events[0].sample_id(0, Stamp::default());
        self.raw(sideband.encode(task.at(0), 0, &sample_id));
    }

    pub fn sample(&mut self, sample: &Sample) {
        self.entries.push(Entry::Kernel(sample.encode(&self.events[sample.event])));
    }

    pub fn records(&mut self, ring: Ring, records: impl IntoIterator<Item = Record>) {
        self.payload(ring, records.into_iter().flat_map(|record| record.encode()).collect());
    }

    pub fn payload(&mut self, ring: Ring, mut bytes: Vec<u8>) {
        let known = self.rings.iter().position(|&(other, _)| other == ring);
        let place = known.unwrap_or_else(|| {
            self.rings.push((ring, 0));
            self.rings.len() - 1
        });
        let position = self.rings[place].1;
        self.rings[place].1 += bytes.len() as u64;
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let (index, thread, cpu) = match ring {
            Ring::Cpu(cpu) => (cpu, u32::MAX, cpu),
            Ring::CpuOfTask(cpu, thread) => (cpu, thread, cpu),
            Ring::Thread(thread) => (place as u32, thread, u32::MAX),
        };
        let body = [bytes.len() as u64, position, 0, pair(index, thread), cpu.into()];
        let header = record(Kind::Auxtrace, 0, &words(&body));
        self.entries.push(Entry::Payload { header, bytes });
    }

    /// perf has been through all of its rings once more.
    pub fn end_round(&mut self) {
        self.raw(record(Kind::FinishedRound, 0, &[]));
    }

    /// Adds these bytes as they are.
    pub fn raw(&mut self, bytes: Vec<u8>) {
        self.entries.push(Entry::Tool(bytes));
    }

    /// Adds bytes to those that may be compressed.
    pub fn raw_from_kernel(&mut self, bytes: Vec<u8>) {
        self.entries.push(Entry::Kernel(bytes));
    }
}
