//! Keeps SPE records and call windows flowing into the join.

use std::{mem, time::Instant};

use agent_common::{
    Odds, Window,
    threads::{Edge, EdgeKind},
};
use anyhow::Result;
use hashbrown::HashMap;

use super::{
    attached::AttachedTarget,
    backend::Backend,
    drill::{Drill, Drilled},
    hook::{HookCode, KnownHook},
    names::LiveNames,
};
use crate::{
    base::{Cpu, CpuSet, Slot, Ticks},
    event::Pmus,
    model::{
        BlindSpot, Memory, Sampling, Status,
        drill::{AccessLabel, Contention},
    },
    output::Notes,
    perf::{SpeCpus, SpeOptions, SpeRings, pair_clocks},
    probe::WindowLog,
    profile::{
        ClockMap, Drain, Followed, JOIN_EVERY, JoinedRecords, Joiner, PackedSample, PeriodPace,
        Sample, ThreadWindowJoin, WindowPace,
    },
    spe::{Kinds, Midr},
    symbol::{MappingFilter, Symbolizer},
};

pub struct Sampler {
    rings: SpeRings,
    log: WindowLog,
    clock: ClockMap,
    joiner: Joiner,
    hook: HookCode,
    /// See [`KnownHook::missed`].
    missed_hook: f64,
    /// Joins the windows if calls are accounted by thread.
    thread_join: Option<ThreadWindowJoin>,
    window_pace: WindowPace,
    period_pace: PeriodPace,
    /// Each CPU's longest mean sampling interval in this interval.
    grains: HashMap<Cpu, f64>,
    names: LiveNames,
    drill: Option<Drill>,
    /// Whether the kernel's names lack a target's new program.
    names_are_stale: bool,
    filtered: bool,
    records: u64,
    last_poll: Instant,
    last_join: Instant,
}

/// What SPE gave in one interval.
pub struct SpeInterval {
    pub sampling: Sampling,
    found: HashMap<(Slot, Cpu), JoinedRecords>,
    cpus: HashMap<Cpu, SampledCpu>,
    drilled: Option<Drilled>,
}

#[derive(Clone, Copy)]
struct SampledCpu {
    /// The longest mean sampling interval that it had.
    grain: f64,
    model: Option<Midr>,
    status: Status,
}

impl SpeInterval {
    pub fn take_contention(&mut self) -> Option<Contention<AccessLabel>> {
        self.drilled.as_mut()?.contention.take()
    }
}

impl Sampler {
    pub fn open(
        cpus: &SpeCpus,
        options: SpeOptions,
        mut drill: Option<Drill>,
        attached_targets: &[AttachedTarget],
        (hook, backend): (HookCode, &dyn Backend),
        log: WindowLog,
        notes: &mut Notes,
    ) -> Result<Self> {
        let has_windows = attached_targets.iter().any(AttachedTarget::logs_windows);
        let mut names = LiveNames::default();
        names.symbolizer.kernel.loader = drill.as_mut().and_then(|drill| drill.kernel_lines.take());
        let wants_data = drill.as_ref().is_some_and(Drill::wants_data);
        // Otherwise, only callees and the hook need names.
        if has_windows || drill.is_some() {
            names.symbolizer.kernel.load()?;
        }
        // The kernel's code reads and writes the memory of processes too.
        if options.user_code || wants_data {
            let mapped = if wants_data { MappingFilter::All } else { MappingFilter::Code };
            names.follow_mappings(&backend.counters().cpus().collect(), mapped)?;
        }
        let KnownHook { code, missed } =
            hook.known(&names.symbolizer.kernel.symbols, attached_targets, backend)?;
        notes.detail(format_args!(
            "the hook is {} functions, learnt from {} records, of which up to {:.1}% lie elsewhere",
            code.len(),
            hook.records(),
            100.0 * missed / (1.0 + missed)
        ));

        if let Some(gap) =
            hook.gap(&names.symbolizer.kernel.symbols, attached_targets).filter(|_| has_windows)
        {
            notes.note(format_args!("some of the probes' own code cannot be told from callees, so short calls may have no total: {gap}"));
        }

        let rings = SpeRings::open(cpus, options)?;
        let without_table: CpuSet =
            rings.list.iter().filter(|ring| ring.table().is_none()).map(|ring| ring.cpu).collect();
        if !without_table.is_empty() {
            notes.note(format_args!(
                "the data sources of CPUs {without_table} are not published, so their levels come from event bits alone"
            ));
        }
        notes.detail(format_args!(
            "SPE samples one in {:.0} operations on CPUs {}",
            rings.list[0].mean_interval(),
            cpus.cpus()
        ));

        let now = Instant::now();
        let mut joiner = Joiner::new([], code);
        rings.list.iter().for_each(|it| joiner.set_period(it.cpu, Ticks(0), it.mean_interval()));
        let mut sampler = Self {
            window_pace: WindowPace::new(rings.list.len()),
            period_pace: PeriodPace::new(options.budget, rings.periods()),
            grains: HashMap::new(),
            rings,
            log,
            clock: ClockMap::new(pair_clocks()?),
            joiner,
            hook,
            missed_hook: missed,
            thread_join: backend.threads().map(|_| ThreadWindowJoin::default()),
            names,
            drill: None,
            names_are_stale: false,
            filtered: options.min_latency > 0,
            records: 0,
            last_poll: now,
            last_join: now,
        };
        for attached in attached_targets {
            sampler.learn_of(attached);
        }
        if drill.is_some() {
            sampler.joiner.pick_samples();
        }
        Ok(Self { drill, ..sampler })
    }

    /// Takes note of where a target's code now is.
    pub fn learn_of(&mut self, attached: &AttachedTarget) {
        let (slot, windows, own_code) = (attached.slot, attached.windows, attached.own_code());
        if !windows.own {
            self.joiner.set_code(slot, own_code.clone());
        }
        if let Some(thread_join) = &mut self.thread_join {
            let entry = attached.target.code.user().map(|function| function.entry.address);
            thread_join.follow(
                slot,
                Followed {
                    own_code,
                    entry,
                    windows,
                    serves_interrupts: attached.serves_interrupts(),
                },
            );
        }
        if attached.logs_windows() {
            self.window_pace.add(slot);
        }
        if let Some(drill) = &mut self.drill {
            drill.forget_maps();
            self.names_are_stale = true;
        }
    }

    /// Registers newly added targets. Their probes and callees may be new code in the kernel.
    pub fn learn_of_newcomers(
        &mut self,
        attached_targets: &[AttachedTarget],
        backend: &dyn Backend,
    ) -> Result<()> {
        if attached_targets.iter().any(AttachedTarget::logs_windows) {
            self.names.symbolizer.kernel.load()?;
        }
        let known =
            self.hook.known(&self.names.symbolizer.kernel.symbols, attached_targets, backend)?;
        self.joiner.set_hook(known.code);
        self.missed_hook = known.missed;
        attached_targets
            .iter()
            .filter(|attached| !attached.has_begun)
            .for_each(|attached| self.learn_of(attached));
        self.poll()
    }

    /// Forgets a removed target, whose addresses other code may reuse.
    pub fn forget(&mut self, slot: Slot) -> Result<()> {
        self.joiner.set_code(slot, Vec::new());
        self.window_pace.remove(slot);
        self.log.set_odds(slot, Odds::NEVER)
    }

    pub fn begin(&mut self) -> Result<()> {
        self.clock.push(pair_clocks()?);
        self.steer_windows(&HashMap::new())?;
        self.rings.flush()
    }

    /// The probes have been detached, so the windows that are open will never close.
    pub fn forget_calls(&mut self) -> Result<()> {
        self.join()?;
        if let Some(thread_join) = &mut self.thread_join {
            thread_join.forget_calls();
        }
        Ok(())
    }

    /// Reopens the rings of a CPU that has come online.
    pub fn reopen(&mut self, cpu: Cpu, pmus: &Pmus) -> Result<()> {
        self.drain(false)?;
        let reopened = self.rings.reopen(cpu, pmus).and_then(|ring| {
            let Some(ring) = ring else { return Ok(()) };
            let start = ring.set_period(self.period_pace.period())?;
            self.joiner.set_period(cpu, start, ring.mean_interval());
            Ok(())
        });
        reopened.and(self.names.reopen(cpu))
    }

    /// To be called every [`crate::profile::POLL_EVERY`].
    pub fn poll(&mut self) -> Result<()> {
        if self.last_join.elapsed() >= JOIN_EVERY { self.join() } else { self.drain(false) }
    }

    pub fn interval(&mut self) -> Result<SpeInterval> {
        self.join()?;
        let found = self.joiner.take();
        if mem::take(&mut self.names_are_stale) {
            self.names.symbolizer.kernel.load()?;
        }
        self.names
            .symbolizer
            .kernel
            .refresh(found.values().flat_map(JoinedRecords::callee_pcs).map(|(pc, _)| pc))?;

        let mut sampling = Sampling {
            records: mem::take(&mut self.records),
            clock_error: self.clock.take_error(),
            ..Sampling::default()
        };
        let mut cpus = HashMap::new();
        for ring in &mut self.rings.list {
            let health = mem::take(&mut ring.health);
            sampling += health;
            let status = Status::TRUNCATED.when(health.truncations > 0)
                | Status::COLLISIONS.when(health.collisions > 0)
                | Status::FILTERED.when(self.filtered);
            let grain = self.grains.remove(&ring.cpu).unwrap_or(0.0).max(ring.mean_interval());
            cpus.insert(ring.cpu, SampledCpu { grain, model: ring.model, status });
        }
        let in_flight = self.thread_join.iter_mut().flat_map(ThreadWindowJoin::details);
        let drilled =
            self.drill.as_mut().map(|it| it.end_interval(in_flight, &mut self.names.symbolizer));
        Ok(SpeInterval { sampling, found, cpus, drilled })
    }

    /// The cut is taken first, so that the flush and the drain bring in all that came before it.
    fn join(&mut self) -> Result<()> {
        let cut = pair_clocks()?.ticks;
        self.rings.flush()?;
        self.drain(true)?;
        if let Some(thread_join) = &mut self.thread_join {
            let spaces = &mut self.names.symbolizer;
            thread_join
                .join(&mut self.joiner, cut, |process, pc, time| spaces.locate(process, pc, time));
        }
        self.joiner.join(cut);
        self.window_pace.learn(&self.joiner.operations_in_a_window(), self.period_pace.period());
        if let Some(drill) = &mut self.drill {
            let in_flight = self.thread_join.iter_mut().flat_map(ThreadWindowJoin::details);
            drill.digest(self.joiner.details().chain(in_flight), cut, &mut self.names.symbolizer);
        }
        self.names.symbolizer.forget_before(cut);
        self.last_join = Instant::now();
        Ok(())
    }

    fn drain(&mut self, is_flushed: bool) -> Result<()> {
        let (before, mut has_overflowed) = (self.records, false);
        for ring in &mut self.rings.list {
            let (samples, kinds) = (self.joiner.samples(ring.cpu), Kinds::new(ring.table()));
            let cpu = ring.cpu;
            // Two closures, so that the decoder can skip the data address where none is wanted.
            has_overflowed |= match self.drill.as_mut().filter(|drill| drill.wants_data()) {
                Some(drill) => ring.drain(|record| {
                    self.records += 1;
                    let sample = Sample::of_spe(record, &kinds, record.time);
                    let packed = PackedSample::of(&sample);
                    samples.extend(packed.inspect(|&packed| drill.note(cpu, packed, &sample)));
                }),
                None => ring.drain(
                    #[inline(always)]
                    |record| {
                        self.records += 1;
                        samples.extend(PackedSample::of_spe(record, &kinds));
                    },
                ),
            }?;
        }
        let (records, elapsed) = (self.records - before, self.last_poll.elapsed());
        self.steer_period(Drain { records, elapsed, is_flushed, has_overflowed })?;
        let (mut windows, mut edges) = (Vec::<Window>::new(), Vec::<Edge>::new());
        let interrupts;
        if self.thread_join.is_some() {
            (edges, interrupts) = self.log.drain();
        } else {
            (windows, interrupts) = self.log.drain();
        }
        self.names.drain(|| {
            self.clock.push(pair_clocks()?);
            Ok(&self.clock)
        })?;

        for run in interrupts {
            self.joiner.add_interrupt(run, &self.clock);
        }
        let mut calls = HashMap::<Slot, f64>::new();
        let mut count =
            |slot, odds: Odds| *calls.entry(Slot(slot)).or_default() += 1.0 / odds.probability();
        for window in &windows {
            self.joiner.add_window(window, &self.clock);
            count(window.slot, window.odds);
        }
        for edge in edges {
            if let Some(thread_join) = &mut self.thread_join {
                thread_join.add_edge(edge, &self.clock);
            }
            if edge.kind == EdgeKind::OPEN {
                count(edge.slot, edge.odds);
            }
        }
        self.steer_windows(&calls)
    }

    fn steer_period(&mut self, drain: Drain) -> Result<()> {
        let Some(period) = self.period_pace.steer(drain) else { return Ok(()) };
        for ring in &mut self.rings.list {
            let grain = self.grains.entry(ring.cpu).or_default();
            *grain = grain.max(ring.mean_interval());
            let start = ring.set_period(period)?;
            self.joiner.set_period(ring.cpu, start, ring.mean_interval());
        }
        Ok(())
    }

    /// Sets the odds of a window from the calls that were made since the last poll.
    fn steer_windows(&mut self, calls: &HashMap<Slot, f64>) -> Result<()> {
        let elapsed = mem::replace(&mut self.last_poll, Instant::now()).elapsed();
        let mut changes = self.window_pace.steer(calls, elapsed);
        changes.try_for_each(|(slot, odds)| self.log.set_odds(slot, odds))
    }

    /// A target's SPE figures on one CPU. `None` if the code has no address, or the CPU no SPE.
    pub fn memory(
        &mut self,
        sampled: &mut SpeInterval,
        attached: &AttachedTarget,
        cpu: Cpu,
        calls: u64,
    ) -> Option<Memory> {
        let has_address = attached.target.code.obstacle() != Some(BlindSpot::NotJitted);
        let &SampledCpu { grain, model, status } =
            sampled.cpus.get(&cpu).filter(|_| has_address)?;
        let mut found = sampled.found.remove(&(attached.slot, cpu)).unwrap_or_default();
        let details = found.estimate_details(calls);
        let mut memory = found.estimate(grain, calls, attached.windows, |callee| {
            self.names.symbolizer.location(callee).to_string()
        });
        if let Some((drill, drilled)) = self.drill.as_mut().zip(sampled.drilled.as_ref()) {
            drill.add_to(&mut memory, &details, drilled, &mut self.names.symbolizer);
        }
        memory.allow_for_hook(self.missed_hook);
        memory.favours_branch_targets = model.is_some_and(Midr::favours_branch_targets);
        memory.status = status;
        Some(memory)
    }
}
