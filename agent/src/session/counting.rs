//! The counters of a run, and what is known of them.

use std::{mem, time::Duration};

use agent_common::{
    Reading, Tuning,
    threads::{Switches, inside_lane},
};
use anyhow::Result;
use tokio::time::Instant;

use super::{backend::Backend, details::DetailAccounting};
use crate::{
    base::{Cpu, Slot},
    event::{EventId, Selection},
    model::{Method, Scope},
    probe::Hook,
    profile::{
        Batching, BlockBatches, BpfStats, Cores, CpuView, Merge, MuxGroup, PartLedger, Pools,
        ProbeCost, Times, TotalsDelta,
    },
};

/// Set-up knows the type of the backend, and a running session only its interface.
pub struct Counting<B: ?Sized = dyn Backend> {
    pub selection: Selection,
    pub view: CpuView,
    pub method: Method,
    pub cores: Cores,
    /// The state of BPF statistics for which the probes are tuned.
    pub statistics: BpfStats,
    pub turn: MuxGroup,
    /// Buffers that all targets share: a target's map value, and the deltas computed from it.
    pub snapshot: Vec<u64>,
    pub change: TotalsDelta,
    pub details: Option<DetailAccounting>,
    /// The longest time between two readings of the maps, if figures are to have margins.
    pub longest_batch: Option<Duration>,
    /// When a batch last had calls. An interval that ends long after that clears it.
    pub last_called: Option<Instant>,
    times: Times,
    switches: Vec<Switches>,
    pub backend: B,
}

impl<B: Backend> Counting<B> {
    pub fn new(
        backend: B,
        selection: Selection,
        view: CpuView,
        method: Method,
        cores: Cores,
    ) -> Self {
        let (turn, snapshot, change, times, switches) = Default::default();
        let statistics = BpfStats::Off;
        Self {
            selection,
            view,
            method,
            cores,
            statistics,
            turn,
            snapshot,
            change,
            details: None,
            longest_batch: None,
            last_called: None,
            times,
            switches,
            backend,
        }
    }
}

impl<B: Backend + ?Sized> Counting<B> {
    /// Reads a target's totals into `snapshot`, and adds its rows as last gathered.
    pub fn read_totals(&mut self, slot: Slot) -> Result<()> {
        self.backend.read_totals(slot, &mut self.snapshot)?;
        if let Some(parts) = self.details.as_mut().and_then(DetailAccounting::ledger) {
            parts.complete(slot, &mut self.snapshot);
        }
        Ok(())
    }

    pub fn gather_details(&mut self) -> Result<()> {
        self.details.as_mut().map_or(Ok(()), DetailAccounting::gather)
    }

    /// Makes a batch of the deltas in `change`, and of those of the target's parts.
    pub fn batch(&mut self, (slot, turn): (Slot, Option<MuxGroup>), into: &mut BlockBatches) {
        if self.longest_batch.is_none() {
            return;
        }
        if self.change.cpus.iter().any(|seen| seen.calls > 0) {
            self.last_called = Some(Instant::now());
        }
        let batching = Batching {
            cores: &self.cores,
            view: &self.view,
            shape: self.backend.layout().shape,
            turn,
        };
        let scopes = if self.backend.threads().is_some() {
            &[Scope::Total, Scope::Own][..]
        } else {
            &[Scope::Total]
        };
        batching.add_change(into, &self.change, scopes);
        if let Some(parts) = self.details.as_mut().and_then(DetailAccounting::ledger) {
            parts.batch(slot, batching);
        }
    }

    pub fn parts(&mut self) -> Option<&mut PartLedger> {
        self.details.as_mut()?.ledger()
    }

    /// Has the probes rank a target's calls afresh, if slow calls are kept.
    pub fn rank_afresh(&mut self, slot: Slot, hook: Option<Hook>) {
        let Some(ranking) = &self.selection.ranking else { return };
        let own_cost = hook.map_or(0.0, |hook| self.own_cost(hook, self.statistics, &ranking.by));
        if let Some(slow) = self.details.as_mut().and_then(|details| details.slow.as_mut()) {
            slow.begin_interval(slot, own_cost);
        }
    }

    /// What a hook adds to its call's count of an event, which has one id for each kind of core.
    pub fn own_cost(&self, hook: Hook, state: BpfStats, event: &[EventId]) -> f64 {
        let lane = inside_lane(self.backend.index_of(hook));
        let bias = self.cores.classes.iter().find_map(|class| {
            let place = class.places.mask(|id| event.contains(&id)).trailing_zeros();
            class.calibration(state, self.turn)?.bias(lane, place as usize)
        });
        bias.unwrap_or_default().per_call
    }

    pub fn take_turn(&mut self, turn: MuxGroup) -> Result<()> {
        self.turn = turn;
        self.start_counters(turn)
    }

    /// Starts the counters of `turn`, and gives the probes the latest calibration.
    pub fn start_counters(&self, turn: MuxGroup) -> Result<()> {
        let tuning = |cpu, event: &[EventId]| {
            let class = self.cores.classes.iter().find(|class| class.cpus.contains(cpu));
            let tuning = class.map(|class| {
                let calibration =
                    class.calibration(self.statistics, turn).filter(|_| !self.method.raw);
                class.tuning(calibration, turn, event)
            });
            // On a CPU without counters, a call must fail to read them and so be lost.
            tuning.unwrap_or(Tuning { turn: u32::MAX, ..Tuning::default() })
        };
        if let Some((threads, ranking)) =
            self.backend.threads().zip(self.selection.ranking.as_ref())
        {
            threads
                .tune_ranking(self.cores.cpus.iter().map(|&(cpu, _)| tuning(cpu, &ranking.by)))?;
        }
        self.backend.take_turn(turn, &|cpu| tuning(cpu, &self.selection.histogram))
    }

    /// Gives a CPU that has come online the events and the calibration of `twin`, which may be itself.
    pub fn reopen(&mut self, cpu: Cpu, twin: Cpu) -> Result<()> {
        let mut events = self.selection.events.clone();
        for event in events.iter_mut().filter(|event| event.cpus.contains(twin)) {
            event.cpus.insert(cpu);
        }
        let old = self.times.contains_key(&cpu).then(|| self.backend.counters().read(cpu));
        let old = old.transpose()?.unwrap_or_default();
        self.backend.reopen(cpu, twin, &events)?;
        self.selection.events = events;
        self.cores.add(cpu, twin);
        if self.view.whole_host {
            self.view.cpus.insert(cpu);
        }
        self.start_counters(self.turn)?;
        if let Some((interrupts, probe_set)) = self.backend.interrupts() {
            interrupts.tune(probe_set, &self.cores)?;
        }

        if !self.backend.layout().shape.is_timed {
            // The new counters start from zero, and the interval keeps how far the old ones had run.
            let mut start = vec![Some(Reading::default()); self.backend.counters().width()];
            let last = self.times.remove(&cpu).unwrap_or_default();
            for (start, (last, old)) in start.iter_mut().zip(last.into_iter().zip(old)) {
                *start = last.zip(old).map(|(last, old)| last.since(old)).or(*start);
            }
            self.times.insert(cpu, start);
        }
        Ok(())
    }

    /// Groups the CPUs by how their counters have run since the last call.
    pub fn pools(&mut self) -> Result<Pools> {
        let (counters, shape) = (&self.backend.counters(), self.backend.layout().shape);
        let cpus = counters.cpus().filter(|_| !shape.is_timed);
        let now: Times = cpus.map(|cpu| Ok((cpu, counters.read(cpu)?))).collect::<Result<_>>()?;
        let since =
            |(now, last): (&Option<Reading>, Option<Reading>)| Some(now.as_ref()?.since(last?));
        let last = mem::replace(&mut self.times, now).into_iter();
        let times =
            last.map(|(cpu, last)| (cpu, self.times[&cpu].iter().zip(last).map(since).collect()));
        let pools = Pools::new(&self.cores, &self.view, shape, &times.collect());
        // A pinned group that has lost its counters stays off until it is asked to try again.
        if self.times.values().flatten().any(Option::is_none) {
            counters.take_turn(self.turn)?;
            for (&cpu, times) in &mut self.times {
                *times = counters.read(cpu)?;
            }
        }
        Ok(pools)
    }

    pub fn merge<'a>(&'a self, pools: &'a Pools, detached: Option<Duration>) -> Merge<'a> {
        let Self { cores, view, method, .. } = self;
        let (events, owner) = (&self.selection.events, self.backend.layout().owner);
        Merge { cores, pools, events, view, method: *method, owner, detached }
    }

    /// The time cost of a target's hook, and of the one that ends a span, on a class of CPUs.
    pub fn cost(&self, [hook, end_hook]: [Option<Hook>; 2], class: Option<usize>) -> ProbeCost {
        let cost = |hook| self.cores.cost(class, self.statistics, self.backend.index_of(hook));
        let mut first = hook.map(cost).unwrap_or_default();
        // A point is calibrated with a whole span's work but for the last reading, and with one trap.
        if let Some(ProbeCost { passed_over, .. }) = end_hook.map(cost) {
            first.measured += passed_over + first.inner;
            first.passed_over += passed_over;
        }
        first
    }

    /// The nanoseconds that the probes on context switches and interrupts have taken on each CPU since
    /// the last call.
    pub fn take_shared_time(&mut self) -> Result<Vec<(Cpu, f64)>> {
        let interrupts =
            self.backend.interrupts().map(|(it, probe_set)| it.take_time(probe_set, &self.cores));
        Ok([interrupts.transpose()?.unwrap_or_default(), self.take_switch_time()?].concat())
    }

    fn take_switch_time(&mut self) -> Result<Vec<(Cpu, f64)>> {
        let Some(threads) = self.backend.threads() else { return Ok(Vec::new()) };
        let last = mem::replace(&mut self.switches, threads.switches()?);
        let time = |((now, last), &(cpu, class)): ((&Switches, Switches), _)| {
            let cost = self.cores.switch_cost(class, self.statistics)?;
            let [all, accounted] = [now.all - last.all, now.accounted - last.accounted];
            let timed = now.on_slow_calls - last.on_slow_calls;
            let time = cost.any * all as f64 + cost.accounted * accounted as f64 + timed as f64;
            (all + timed > 0).then_some((cpu, time))
        };
        Ok(self.switches.iter().zip(last).zip(&self.cores.cpus).filter_map(time).collect())
    }
}
