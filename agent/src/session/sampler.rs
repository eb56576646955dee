//! Keeps samples and call windows flowing into the join.

use std::{mem, time::Instant};

use agent_common::{
    Odds, Window,
    interrupts::InterruptKind,
    threads::{Edge, EdgeKind},
};
use anyhow::Result;
use hashbrown::HashMap;

use super::{
    attached::AttachedTarget,
    backend::Backend,
    drill::{Drill, Drilled},
    feed::{FeedSink, SampleFeed, SampledCpu},
    hook::KnownHook,
    names::LiveNames,
};
use crate::{
    base::{Cpu, Slot, Ticks},
    event::Pmus,
    model::{
        BlindSpot, Memory, SampleSource, Sampling,
        drill::{AccessLabel, Contention},
    },
    output::Notes,
    probe::WindowLog,
    profile::{
        ClockMap, Followed, JOIN_EVERY, JoinedRecords, Joiner, ThreadWindowJoin, WindowPace,
    },
    spe::Midr,
    symbol::{MappingFilter, Symbolizer},
    targets::UserFunction,
};

pub struct Sampler {
    pub feed: Box<dyn SampleFeed>,
    log: WindowLog,
    clock: ClockMap,
    joiner: Joiner,
    /// See [`KnownHook::missed`].
    missed_hook: f64,
    /// Joins the windows if calls are accounted by thread.
    thread_join: Option<ThreadWindowJoin>,
    window_pace: WindowPace,
    names: LiveNames,
    drill: Option<Drill>,
    /// Whether the kernel's names lack a target's new program.
    names_are_stale: bool,
    records: u64,
    last_poll: Instant,
    last_join: Instant,
}

/// What the samples gave in one interval.
pub struct SampledInterval {
    pub sampling: Sampling,
    found: HashMap<(Slot, Cpu), JoinedRecords>,
    cpus: HashMap<Cpu, SampledCpu>,
    drilled: Option<Drilled>,
}

impl SampledInterval {
    pub fn take_contention(&mut self) -> Option<Contention<AccessLabel>> {
        self.drilled.as_mut()?.contention.take()
    }
}

impl Sampler {
    /// `user_code` says whether a target can run any.
    pub fn open(
        (mut feed, user_code): (Box<dyn SampleFeed>, bool),
        mut drill: Option<Drill>,
        attached_targets: &[AttachedTarget],
        backend: &dyn Backend,
        log: WindowLog,
        notes: &mut Notes,
    ) -> Result<Self> {
        let has_windows = attached_targets.iter().any(AttachedTarget::logs_windows);
        let mut names = LiveNames::default();
        names.symbolizer.kernel.loader = drill.as_mut().and_then(|drill| drill.kernel_lines.take());
        let wants_data = drill.as_ref().is_some_and(Drill::wants_data);
        // Otherwise, only callees and the hook need names.
        if has_windows || drill.is_some() || feed.source() != SampleSource::Spe {
            names.symbolizer.kernel.load()?;
        }
        // The kernel's code reads and writes the memory of processes too.
        if user_code || wants_data {
            let mapped = if wants_data { MappingFilter::All } else { MappingFilter::Code };
            names.follow_mappings(&backend.counters().cpus().collect(), mapped)?;
        }
        let symbols = &names.symbolizer.kernel.symbols;
        let KnownHook { code, missed } = feed.hook(symbols, attached_targets, backend)?;
        notes.detail(format_args!(
            "the hook is {} functions, and up to {:.1}% of its samples lie elsewhere",
            code.len(),
            100.0 * missed / (1.0 + missed)
        ));
        feed.describe(symbols, attached_targets, notes);

        let (now, periods) = (Instant::now(), feed.periods());
        let mut joiner = Joiner::new([], code);
        for &(cpu, period) in &periods {
            joiner.set_period(cpu, Ticks(0), period);
        }
        let mut sampler = Self {
            window_pace: WindowPace::new(periods.len()),
            log,
            clock: ClockMap::new(feed.pair_clocks()?),
            feed,
            joiner,
            missed_hook: missed,
            thread_join: backend.threads().map(|_| ThreadWindowJoin::default()),
            names,
            drill: None,
            names_are_stale: false,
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
            let functions =
                attached.target.code.user().into_iter().flat_map(UserFunction::implementations);
            let entries = functions.map(|function| function.entry.address).collect();
            thread_join.follow(
                slot,
                Followed {
                    own_code,
                    entries,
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
            self.feed.hook(&self.names.symbolizer.kernel.symbols, attached_targets, backend)?;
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
        self.clock.push(self.feed.pair_clocks()?);
        self.steer_windows(&HashMap::new())?;
        self.feed.flush()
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
        let reopened = self.feed.reopen(cpu, pmus).map(|since| {
            if let Some((start, period)) = since {
                self.joiner.set_period(cpu, start, period);
            }
        });
        reopened.and(self.names.reopen(cpu))
    }

    /// To be called every [`crate::profile::POLL_EVERY`].
    pub fn poll(&mut self) -> Result<()> {
        if self.last_join.elapsed() >= JOIN_EVERY { self.join() } else { self.drain(false) }
    }

    pub fn interval(&mut self) -> Result<SampledInterval> {
        self.join()?;
        let found = self.joiner.take();
        if mem::take(&mut self.names_are_stale) {
            self.names.symbolizer.kernel.load()?;
        }
        self.names
            .symbolizer
            .kernel
            .refresh(found.values().flat_map(JoinedRecords::callee_pcs).map(|(pc, _)| pc))?;

        let mut sampling = Sampling::default();
        let cpus = self.feed.end_interval(&mut sampling)?;
        (sampling.source, sampling.records) = (self.feed.source(), mem::take(&mut self.records));
        sampling.clock_error = self.clock.take_error();
        let in_flight = self.thread_join.iter_mut().flat_map(ThreadWindowJoin::details);
        let drilled =
            self.drill.as_mut().map(|it| it.end_interval(in_flight, &mut self.names.symbolizer));
        Ok(SampledInterval { sampling, found, cpus, drilled })
    }

    /// The cut is taken first, so that the flush and the drain bring in all that came before it.
    fn join(&mut self) -> Result<()> {
        let cut = self.feed.pair_clocks()?.ticks;
        self.feed.flush()?;
        self.drain(true)?;
        if let Some(thread_join) = &mut self.thread_join {
            let spaces = &mut self.names.symbolizer;
            thread_join
                .join(&mut self.joiner, cut, |process, pc, time| spaces.locate(process, pc, time));
        }
        self.joiner.join(cut);
        let period = self.feed.periods().first().map_or(0.0, |&(_, period)| period);
        self.window_pace.learn(&self.joiner.operations_in_a_window(), period as u64);
        if let Some(drill) = &mut self.drill {
            let in_flight = self.thread_join.iter_mut().flat_map(ThreadWindowJoin::details);
            drill.digest(self.joiner.details().chain(in_flight), cut, &mut self.names.symbolizer);
        }
        self.names.symbolizer.forget_before(cut);
        self.last_join = Instant::now();
        Ok(())
    }

    fn drain(&mut self, is_flushed: bool) -> Result<()> {
        let symbols = &self.names.symbolizer.kernel.symbols;
        let sink = FeedSink { joiner: &mut self.joiner, drill: self.drill.as_mut(), symbols };
        self.records += self.feed.drain(sink, self.last_poll.elapsed(), is_flushed)?;
        let (mut windows, mut edges) = (Vec::<Window>::new(), Vec::<Edge>::new());
        let interrupts;
        if self.thread_join.is_some() {
            (edges, interrupts) = self.log.drain();
        } else {
            (windows, interrupts) = self.log.drain();
        }
        self.names.drain(|| {
            self.clock.push(self.feed.pair_clocks()?);
            Ok(&self.clock)
        })?;

        // Such a source stamps each sample inside its own hardirq, and never samples another.
        let sees_hardirqs = !self.feed.source().is_maskable();
        for run in interrupts
            .into_iter()
            .filter(|run| sees_hardirqs || run.kind == InterruptKind::Soft as u32)
        {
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

    /// Sets the odds of a window from the calls that were made since the last poll.
    fn steer_windows(&mut self, calls: &HashMap<Slot, f64>) -> Result<()> {
        let elapsed = mem::replace(&mut self.last_poll, Instant::now()).elapsed();
        let mut changes = self.window_pace.steer(calls, elapsed);
        changes.try_for_each(|(slot, odds)| self.log.set_odds(slot, odds))
    }

    /// A target's sampled figures on one CPU. `None` if the code has no address, or the CPU is not sampled.
    pub fn memory(
        &mut self,
        sampled: &mut SampledInterval,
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
            drill.add_to(
                (&mut memory, &attached.target.label.shared_name),
                &details,
                drilled,
                &mut self.names.symbolizer,
            );
        }
        memory.source = self.feed.source();
        memory.allow_for_hook(self.missed_hook);
        memory.favours_branch_targets = model.is_some_and(Midr::favours_branch_targets);
        memory.status = status;
        Some(memory)
    }
}
