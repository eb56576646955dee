//! PEBS, IBS, cycles or the timer as a live run's source of samples.
//!
//! Each sample has the kernel's stack, so the probes' own are known by that and need no learning.

use std::{mem, ops::Range, sync::LazyLock, time::Duration};

use anyhow::Result;
use hashbrown::HashMap;

use super::{
    attached::AttachedTarget,
    backend::Backend,
    feed::{FeedSink, SampleFeed, SampledCpu},
    hook::KnownHook,
    unwinder::is_in_hook,
};
use crate::{
    base::{Address, Cpu, CpuSet, EventIndex, Process, Ticks, Time},
    event::Pmus,
    model::{SampleSource, Sampling, Status},
    output::Notes,
    perf::{self, OverflowOptions, OverflowRing, OverflowSource},
    perfdata::SampleRecord,
    probe::Hook,
    profile::{ClockPair, Limits, PackedSample, Sample},
    symbol::Kallsyms,
};

/// The join gets the hook's samples under this address, at which no code lies.
const HOOK: Address = Address(u64::MAX - 1);
/// For each sample in a trap, up to this much more of its time passes with interrupts off.
const HIDDEN_IN_TRAPS: f64 = 0.25;
/// What a sample is taken to cost its CPU, in nanoseconds, without a copy of the stack and with one.
const ASSUMED_COST: [f64; 2] = [5000.0, 10_000.0];
const SHARE_OF_BUDGET: f64 = 0.1;
const HIGHEST_RATE: [f64; 2] = [4000.0, 1000.0];
/// The agent reads each copy of a stack, so all CPUs together make no more than this many a second.
const MOST_COPIES: f64 = 16_000.0;

static HAS_HOSTS_IDS: LazyLock<bool> = LazyLock::new(Process::ids_are_the_hosts);

pub struct OverflowFeed {
    source: OverflowSource,
    rings: Vec<OverflowRing>,
    has_started: bool,
    /// The targets' code in the kernel.
    targets: Vec<Range<Address>>,
    cost: HashMap<Cpu, f64>,
}

/// The options that keep sampling within its share of `budget`.
pub fn affordable(budget: Option<Limits>, copies_stacks: bool, cpus: usize) -> OverflowOptions {
    let nanoseconds = budget.map_or(f64::MAX, |it| it.budget() * SHARE_OF_BUDGET * 1e9);
    let highest = if copies_stacks {
        HIGHEST_RATE[1].min(MOST_COPIES / cpus as f64)
    } else {
        HIGHEST_RATE[0]
    };
    let rate = highest.min(nanoseconds / ASSUMED_COST[usize::from(copies_stacks)]);
    OverflowOptions { rate: rate as u64, copies_stacks }
}

impl OverflowFeed {
    pub fn open(source: OverflowSource) -> Result<Self> {
        let cpus =
            source.events.iter().flat_map(|event| event.cpus.iter().map(move |cpu| (event, cpu)));
        let rings = cpus
            .map(|(event, cpu)| OverflowRing::open(&source, event, cpu))
            .collect::<Result<_>>()?;
        Ok(Self { source, rings, has_started: false, targets: Vec::new(), cost: HashMap::new() })
    }
}

/// Queues a sample for the join, as the hook's or under its own address.
fn queue(
    FeedSink { joiner, drill, symbols }: &mut FeedSink<'_>,
    (source, cpu): (SampleSource, Cpu),
    targets: &[Range<Address>],
    record: &SampleRecord<'_>,
) {
    let mut sample = Sample::of_overflow(record, EventIndex(0), Time(0)).in_ticks();
    let is_hook = is_in_hook(record.kernel_frames(), symbols, |at| {
        targets.iter().any(|code| code.contains(&at))
    });
    // The probes know a thread by the host's id, and a sample has that of the agent's namespace.
    sample.thread = sample.thread.filter(|_| *HAS_HOSTS_IDS);
    sample.pc = if is_hook { Some(HOOK) } else { sample.pc };
    // IBS samples operations of all kinds.
    let packed =
        PackedSample::of(&sample).filter(|_| sample.kind.touches_memory() || !source.has_levels());
    let Some(packed) = packed else { return };
    joiner.samples(cpu).push(packed);
    if let Some(drill) = drill.as_mut().filter(|_| !is_hook) {
        if drill.wants_data() {
            drill.note(cpu, packed, &sample);
        }
        if let Some(stacks) = &mut drill.stacks {
            stacks.note(cpu, packed.time(), record, symbols);
        }
    }
}

impl SampleFeed for OverflowFeed {
    fn source(&self) -> SampleSource {
        self.source.source
    }

    fn pair_clocks(&self) -> Result<ClockPair> {
        let time = perf::now();
        Ok(ClockPair { time, ticks: Ticks(time.0) })
    }

    fn hook(
        &mut self,
        _: &Kallsyms,
        attached_targets: &[AttachedTarget],
        _: &dyn Backend,
    ) -> Result<KnownHook> {
        let in_kernel = attached_targets.iter().filter(|it| it.target.code.user().is_none());
        self.targets = in_kernel.flat_map(AttachedTarget::own_code).collect();
        let mut hooks = attached_targets.iter().flat_map(AttachedTarget::hooks);
        let has_traps = hooks.any(|hook| hook.is_uprobe() || hook.as_pair() == Hook::Kprobe);
        let missed = if has_traps && self.source().is_maskable() { HIDDEN_IN_TRAPS } else { 0.0 };
        let code = HOOK..Address(HOOK.0 + 1);
        Ok(KnownHook { code: vec![code], missed })
    }

    fn describe(&self, _: &Kallsyms, _: &[AttachedTarget], notes: &mut Notes) {
        notes.detail(format_args!(
            "{} is sampled up to {} times a second on each of CPUs {}",
            self.source(),
            self.source.options.rate,
            self.rings.iter().map(|ring| ring.cpu).collect::<CpuSet>()
        ));
    }

    fn periods(&self) -> Vec<(Cpu, f64)> {
        self.rings.iter().map(|ring| (ring.cpu, ring.period as f64)).collect()
    }

    fn flush(&mut self) -> Result<()> {
        let has_started = mem::replace(&mut self.has_started, true);
        self.rings.iter().filter(|_| !has_started).try_for_each(OverflowRing::start)
    }

    fn drain(&mut self, mut sink: FeedSink<'_>, _: Duration, _: bool) -> Result<u64> {
        let (source, each) =
            (self.source(), ASSUMED_COST[usize::from(self.source.options.copies_stacks)]);
        let mut records = 0;
        for ring in &mut self.rings {
            let (cpu, before) = (ring.cpu, records);
            ring.drain(|drained| match drained {
                Ok(record) => {
                    records += 1;
                    queue(&mut sink, (source, cpu), &self.targets, record);
                }
                Err(change) => {
                    if let Some(stacks) = sink.drill.as_mut().and_then(|it| it.stacks.as_mut()) {
                        stacks.unwinder.apply(&change);
                    }
                }
            });
            *self.cost.entry(cpu).or_default() += (records - before) as f64 * each;
        }
        Ok(records)
    }

    fn reopen(&mut self, cpu: Cpu, pmus: &Pmus) -> Result<Option<(Ticks, f64)>> {
        self.rings.retain(|ring| ring.cpu != cpu);
        let ring = OverflowRing::open(&self.source, self.source.event_for(cpu, pmus)?, cpu)?;
        let since = (self.pair_clocks()?.ticks, ring.period as f64);
        ring.start()?;
        self.rings.push(ring);
        Ok(Some(since))
    }

    fn end_interval(&mut self, sampling: &mut Sampling) -> Result<HashMap<Cpu, SampledCpu>> {
        let filtered = Status::FILTERED.when(self.source() == SampleSource::Pebs);
        let cpus = self.rings.iter_mut().map(|ring| {
            let has_lost = ring.take_loss()?;
            sampling.truncations += u64::from(has_lost);
            let status = filtered | Status::TRUNCATED.when(has_lost);
            Ok((ring.cpu, SampledCpu { grain: ring.period as f64, model: None, status }))
        });
        cpus.collect()
    }

    fn take_cost(&mut self) -> Vec<(Cpu, f64)> {
        self.cost.drain().collect()
    }
}

#[cfg(test)]
mod tests {
    use agent_common::{Odds, Window};

    use super::*;
    use crate::{
        base::{Level, Monotonic, Slot},
        model::WindowsFor,
        perfdata::{Entry, Input, Reader},
        profile::{ClockMap, Joiner},
    };

    /// The expected figures are those of `perf mem report --sort mem`, with its levels put into ours.
    #[test]
    fn a_real_recording_of_pebs_gives_perfs_levels_through_the_live_join() {
        let Some(path) = recording::captures::path("perf.data.weight_struct") else { return };
        let symbols =
            &Kallsyms::read_code(&b"ffff800000000000 T all\nffffffffffff0000 T _etext\n"[..])
                .unwrap();
        let mut joiner = Joiner::new([], []);
        let reader = Reader::open(Input::open(&path).unwrap(), false, None).unwrap();
        let read = reader.read(|entry, header, _| {
            if let Entry::Sample(entry) = entry {
                let mut record =
                    SampleRecord::parse(header.events.attr(entry.event), entry.record).unwrap();
                record.stamp.thread = None;
                let sink = &mut FeedSink { joiner: &mut joiner, drill: None, symbols };
                queue(sink, (SampleSource::Pebs, Cpu(0)), &[], &record);
            }
            Ok(())
        });
        read.unwrap();

        let end = 1 << 52;
        let mut clock = ClockMap::new(ClockPair { time: Monotonic(0), ticks: Ticks(0) });
        clock.push(ClockPair { time: Monotonic(end), ticks: Ticks(end) });
        joiner.add_window(
            &Window { start: 0, end, slot: 0, cpu: 0, thread: 1, odds: Odds::ALWAYS },
            &clock,
        );
        joiner.join(Ticks(end));
        let found = joiner.take().remove(&(Slot(0), Cpu(0))).unwrap();
        let memory =
            found.estimate(1.0, 1, WindowsFor { own: false, callees: true }, |_| String::new());
        let levels = memory.total.levels().map(|level| (level, memory.total.records_at(level)));
        assert_eq!(
            levels.collect::<Vec<_>>(),
            [(Level::L1, 4), (Level::L2, 1), (Level::Llc, 4), (Level::BeyondL1, 5)]
        );
    }

    #[test]
    fn sampling_takes_a_tenth_of_the_budget() {
        let rate = |budget, copies_stacks, cpus| affordable(budget, copies_stacks, cpus).rate;
        assert_eq!(
            [Some(Limits::DEFAULT), Limits::firm(0.01), None].map(|it| rate(it, false, 64)),
            [1000, 200, 4000]
        );
        assert_eq!([2, 64].map(|cpus| rate(None, true, cpus)), [1000, 250]);
    }
}
