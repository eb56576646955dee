//! Finds the events by which a live run samples without SPE: PEBS, IBS, cycles and the timer.

use anyhow::{Context, Result, bail, ensure};
use nix::{errno::Errno, libc};
use perf_event_open_sys::bindings::{self, perf_event_attr};

use super::{
    SampleFields, SampledStack,
    group::{UNSUPPORTED, event_attributes},
    perf_event::{PerfEvent, explain},
    sampled_counter, spe,
};
use crate::{
    base::{Cpu, CpuSet},
    event::{Pmus, Precision, Resolver, SampleRate, SampledEvent},
    model::SampleSource,
    sys::tracefs,
};

/// No load is done in fewer cycles, and no core retires many more operations in one.
const CYCLES_OF_A_LOAD: u64 = 4;
const OPERATIONS_IN_A_CYCLE: u64 = 4;
/// IBS takes only multiples of this. An odd multiple keeps out of step with loops and timers.
const PERIOD_STEP: u64 = 16;

#[derive(Clone, Copy)]
pub struct OverflowOptions {
    /// The samples a second of a CPU that is flat out.
    pub rate: u64,
    pub copies_stacks: bool,
}

pub struct OverflowSource {
    pub source: SampleSource,
    pub options: OverflowOptions,
    /// One for each kind of core that has the source.
    pub events: Vec<OverflowEvent>,
}

#[derive(Clone)]
pub struct OverflowEvent {
    pub cpus: CpuSet,
    /// An event that only has to be in the group, before the one that samples.
    pub(super) leader: Option<perf_event_attr>,
    pub(super) attr: perf_event_attr,
    pub(super) period: u64,
}

/// Opens a group on a CPU, and closes it again.
pub(super) type TryGroup<'a> = &'a dyn Fn(&OverflowEvent, Cpu) -> Result<(), Errno>;

impl OverflowSource {
    pub fn find(
        source: SampleSource,
        pmus: &Pmus,
        cpus: &CpuSet,
        options: OverflowOptions,
    ) -> Result<Self> {
        Self::find_with(source, pmus, cpus, options, &|event, cpu| event.open(cpu).map(drop))
    }

    pub(super) fn find_with(
        source: SampleSource,
        pmus: &Pmus,
        cpus: &CpuSet,
        options: OverflowOptions,
        try_group: TryGroup<'_>,
    ) -> Result<Self> {
        let resolver = Resolver { pmus, cpus, tracefs: tracefs::likely_root() };
        let resolve = |name: &str| resolver.resolve_sampled(&[name], SampleRate::OneIn(1));
        let mut events = Vec::new();
        for (leader, name) in names(source, pmus) {
            let leader = leader.map(|name| resolve(&name)).transpose()?;
            let leader = leader.and_then(|all| Some(event_attributes(&all.first()?.event)));
            for sampled in resolve(&name)? {
                let Some(cpu) = sampled.event.cpus.iter().next() else { continue };
                let event = OverflowEvent::new(source, sampled, leader, cpu, options);
                events.push(event.accepted(source, cpu, try_group)?);
            }
        }
        ensure!(!events.is_empty(), "this host has no {source}; leave out --source");
        Ok(Self { source, options, events })
    }
}

/// The leader, if the CPU needs one, and the event, in the syntax of `-e`.
fn names(source: SampleSource, pmus: &Pmus) -> Vec<(Option<String>, String)> {
    match source {
        SampleSource::Pebs => {
            let with_loads = pmus.cores().filter(|pmu| pmu.alias("mem-loads").is_some());
            let names = with_loads.map(|pmu| {
                let leader =
                    pmu.alias("mem-loads-aux").map(|_| format!("{}/mem-loads-aux/", pmu.name));
                // The lowest threshold, so that hits in L1 are sampled too.
                (leader, format!("{}/mem-loads,ldlat=3/", pmu.name))
            });
            names.collect()
        }
        SampleSource::Ibs => {
            pmus.named("ibs_op").iter().map(|_| (None, "ibs_op/cnt_ctl=1/".to_owned())).collect()
        }
        SampleSource::Cycles | SampleSource::Timer => vec![(None, source.to_string())],
        SampleSource::Spe => Vec::new(),
    }
}

impl OverflowEvent {
    fn new(
        source: SampleSource,
        sampled: SampledEvent,
        mut leader: Option<perf_event_attr>,
        cpu: Cpu,
        OverflowOptions { rate, copies_stacks }: OverflowOptions,
    ) -> Self {
        let in_a_second = match source {
            SampleSource::Timer => 1_000_000_000,
            SampleSource::Pebs => spe::hertz(cpu) / CYCLES_OF_A_LOAD,
            SampleSource::Ibs => spe::hertz(cpu) * OPERATIONS_IN_A_CYCLE,
            SampleSource::Cycles | SampleSource::Spe => spe::hertz(cpu),
        };
        let period = ((in_a_second / rate.max(1) * 101 / 100 / PERIOD_STEP) | 1) * PERIOD_STEP;
        let stack = if copies_stacks { SampledStack::Copy } else { SampledStack::Kernel };
        let sampled = SampledEvent { rate: SampleRate::OneIn(period), ..sampled };
        let mut attr = sampled_counter::attributes(
            &sampled,
            SampleFields { stack, has_access: source.has_levels() },
        );
        attr.sample_type |= u64::from(bindings::PERF_SAMPLE_TID | bindings::PERF_SAMPLE_TIME);
        // The unwinder must know when a process has other code.
        attr.set_mmap(copies_stacks.into());
        attr.set_mmap2(copies_stacks.into());
        // The events of a group must have one clock.
        for attr in leader.iter_mut().chain([&mut attr]) {
            attr.set_use_clockid(1);
            attr.clockid = libc::CLOCK_MONOTONIC;
        }
        Self { cpus: sampled.event.cpus, leader, attr, period }
    }

    /// Lowers the precision, and stops excluding guests, until the kernel takes the event.
    fn accepted(mut self, source: SampleSource, cpu: Cpu, try_group: TryGroup<'_>) -> Result<Self> {
        let levels = if source == SampleSource::Pebs { 1..=Precision::MOST } else { 0..=0 };
        for (level, excludes_guests) in levels.rev().flat_map(|level| [(level, 1), (level, 0)]) {
            self.attr.set_precise_ip(level.into());
            self.attr.set_exclude_guest(excludes_guests);
            match try_group(&self, cpu) {
                Ok(()) => return Ok(self),
                Err(errno) if errno == Errno::ENODATA || UNSUPPORTED.contains(&errno) => {}
                Err(errno) => return Err(explain(errno, &source.to_string(), cpu)),
            }
        }
        bail!("the kernel cannot sample {source} here; choose another --source")
    }

    /// The event that samples, which is disabled, and its leader.
    pub(super) fn open(&self, cpu: Cpu) -> Result<(PerfEvent, Option<PerfEvent>), Errno> {
        let leader = self.leader.map(|attr| PerfEvent::open(attr, Some(cpu), None)).transpose()?;
        Ok((PerfEvent::open(self.attr, Some(cpu), leader.as_ref())?, leader))
    }
}

impl OverflowSource {
    /// The event for a CPU that has come online, which is that of its kind of core.
    pub fn event_for(&self, cpu: Cpu, pmus: &Pmus) -> Result<&OverflowEvent> {
        let is_alike = |it: &&OverflowEvent| {
            it.cpus.iter().any(|other| pmus.core_of(other) == pmus.core_of(cpu))
        };
        self.events.iter().find(is_alike).context("no core of its kind was sampled at the start")
    }
}
