//! The figures of a *block* (one target, on one CPU or all) as the rows that every format prints.

use std::ops::Range;

use super::cachelines;
use crate::{
    event::{EventId, Selected, Selection, Unit},
    model::{
        Bias, Count, Coverage, Dimension, Memory, Ratio, Scope, Status, Tally, TargetStats, ratio,
        share,
    },
    spe::Level,
};

const IN_FLIGHT: &str = "calls-in-flight";
/// Up to this share, lost calls of a user function are taken to be like the others.
const LOST_TOLERATED: f64 = 0.02;

pub struct Row {
    pub event: String,
    pub scope: Scope,
    /// `None` if the count is unknown, and then `status` says why.
    pub count: Option<f64>,
    pub unit: Unit,
    pub per_call: Option<f64>,
    /// What is known of a count that is unknown.
    pub bound: Option<Bound>,
    pub raw: Option<u64>,
    pub running_ns: u64,
    /// The share of the time that a counter ran.
    pub running: Option<f64>,
    /// The share of the calls that were measured.
    pub observed: Option<f64>,
    /// Whether the other calls were left unmeasured on purpose, to limit the overhead.
    pub is_thinned: bool,
    pub margin: Option<f64>,
    pub ratio: Option<Ratio>,
    /// The probes' cost that was subtracted from each call.
    pub removed: Option<Bias>,
    /// The values that a histogram's bucket holds.
    pub bucket: Option<Range<f64>>,
    /// Under `--by`, the key and the name of the part of the target that the row is about.
    pub part: Option<(Dimension, String)>,
    pub cacheline: Option<cachelines::Row>,
    pub status: Status,
}

/// The figures as they were found, where they are known to be too low or too high.
#[derive(Clone, Copy)]
pub struct Bound {
    pub count: f64,
    pub per_call: Option<f64>,
    /// The reasons for which `count` lacks some of the target's work.
    pub lack: Status,
    /// The reasons for which `count` and `per_call` include work that is not the target's.
    pub excess: Status,
}

impl Row {
    /// Sets the row's figures from `found` as far as they are right, and keeps the rest as a bound.
    pub fn with(self, found: Bound) -> Self {
        let is_right = (found.lack | found.excess).is_empty();
        Self {
            count: is_right.then_some(found.count),
            per_call: found.per_call.filter(|_| found.excess.is_empty()),
            margin: self.margin.filter(|_| is_right),
            ratio: self.ratio.filter(|_| found.excess.is_empty()),
            bound: (!is_right).then_some(found),
            ..self
        }
    }

    /// The row of only the time in which the probes were attached.
    pub fn while_attached(self) -> Self {
        match self.bound {
            Some(bound) => self.with(Bound { lack: bound.lack - Status::DETACHED, ..bound }),
            None => self,
        }
    }

    /// The count, or else its lower bound.
    pub fn at_least(&self) -> Option<f64> {
        self.count.or(self.bound.filter(|bound| bound.excess.is_empty()).map(|bound| bound.count))
    }

    /// The upper bound on the count per call, if that is all that is known.
    pub fn per_call_at_most(&self) -> Option<f64> {
        self.bound.filter(|bound| !bound.excess.is_empty())?.per_call
    }

    pub fn unknown(event: impl Into<String>, scope: Scope, status: Status) -> Self {
        Self {
            event: event.into(),
            scope,
            count: None,
            unit: Unit::Count,
            per_call: None,
            bound: None,
            raw: None,
            running_ns: 0,
            running: None,
            observed: None,
            is_thinned: false,
            margin: None,
            ratio: None,
            removed: None,
            bucket: None,
            part: None,
            cacheline: None,
            status,
        }
    }
}

impl Bound {
    pub fn new(count: f64, lack: Status) -> Self {
        Self { count, per_call: None, lack, excess: Status::empty() }
    }
}

/// The row of `selected`. `None` for an event that does not exist on the block's CPU.
pub fn selected(selection: &Selection, block: &TargetStats, selected: Selected) -> Option<Row> {
    let calls = |name, count: u64, lack| {
        let row = Row::unknown(name, Scope::Total, block.status());
        if block.is_unseen() {
            return row;
        }
        Row { raw: Some(count), ..row }.with(Bound::new(count as f64, lack))
    };
    match selected {
        Selected::Calls => {
            let row = calls("calls", block.calls, block.gaps());
            let observed = block.coverage.map(Coverage::share);
            let margin = row.count.and(Some(block.calls_margin as f64)).filter(|&it| it > 0.0);
            Some(Row { observed, margin, is_thinned: block.was_detached(), ..row })
        }
        Selected::LostCalls => Some(calls("lost-calls", block.lost, Status::empty())),
        Selected::CallsInFlight => Some(match block.in_flight {
            Some(count) => calls(IN_FLIGHT, count, block.gaps()),
            None => Row::unknown(IN_FLIGHT, Scope::Total, Status::NOT_SUPPORTED),
        }),
        Selected::Event(id) => event(selection, block, id, Scope::Total),
    }
}

/// The rows of the events that are counters. `Scope::Own` has rows only once targets have nested.
pub fn events(selection: &Selection, block: &TargetStats, scope: Scope) -> Vec<Row> {
    let ids = block.counts.keys().filter(|_| scope == Scope::Total || block.shows_own);
    ids.filter_map(|&id| event(selection, block, id, scope)).collect()
}

fn event(selection: &Selection, block: &TargetStats, id: EventId, scope: Scope) -> Option<Row> {
    let counts = if scope == Scope::Own { &block.own_counts } else { &block.counts };
    let (event, count) = (&selection.events[id.0], counts.get(&id)?);
    let is_pending = block.is_running && !count.has_calls();
    let lost = share(block.lost as f64, count.due()).unwrap_or(0.0).min(1.0);
    let many_lost = Status::MANY_LOST
        .when(block.can_abandon_calls && lost > LOST_TOLERATED && !block.lacks_events());
    let status = block.status() | count.status() | many_lost | Status::IN_FLIGHT.when(is_pending);
    let mut row = Row { unit: event.unit.clone(), ..Row::unknown(&event.label, scope, status) };
    if !status.contains(Status::NOT_SUPPORTED) || count.per_call().is_some() {
        (row.running_ns, row.running) = (count.raw.running, Some(count.running()));
        // A lost call's events can be in those of a recursive call around it.
        row.observed = count.observed().map(|share| share.min(1.0 - lost));
        row.is_thinned = count.is_sampled() || block.was_detached();
    }
    let is_known = !block.is_unseen() && !block.lacks_events() && !is_pending;
    let Some(value) = count.value().filter(|_| is_known) else { return Some(row) };

    // The part of the value that is extrapolated to lost or skipped calls can be wholly wrong.
    let stood_in = (lost * count.of_ended_calls()).round();
    let skipped = share(block.calls_margin as f64, block.calls as f64).unwrap_or(0.0) * value;
    let guessed = Some(stood_in + skipped).filter(|&guessed| guessed > 0.0);
    let scale = event.unit.scale();
    let margin = count.margin().into_iter().chain(guessed).reduce(|a, b| a + b);
    row.margin = margin.map(|margin| margin.round() * scale);
    row.removed = count.removed().map(|removed| removed.times(scale));
    row.raw = Some(count.raw.count);
    let others = counts.iter().filter(|(_, other)| other.excess().is_empty());
    row.ratio = ratio(event, count, others.map(|(id, other)| (&selection.events[id.0], other)));
    Some(row.with(Bound {
        count: (value - if many_lost.is_empty() { 0.0 } else { stood_in }).max(0.0) * scale,
        per_call: count.per_call().map(|per_call| per_call * scale),
        lack: block.gaps() | many_lost | Status::NOT_COUNTED.when(count.lacks_calls()),
        excess: count.excess(),
    }))
}

/// For each of [`events`], what interrupts took during the calls, if that was taken out of it.
pub fn interrupts(selection: &Selection, block: &TargetStats) -> Vec<Option<Row>> {
    let of = |(&id, count): (&EventId, &Count)| {
        let whole = event(selection, block, id, Scope::Total)?;
        let ((all, each), scale) = (count.interrupts(), whole.unit.scale());
        let is_shown = block.shows_interrupts && selection.events[id.0].can_count_interrupts();
        let found = whole.bound.or(whole.count.map(|count| Bound::new(count, Status::empty())));
        let row = Row {
            unit: whole.unit,
            observed: whole.observed,
            is_thinned: whole.is_thinned,
            ..Row::unknown(
                whole.event + ":interrupts",
                Scope::Total,
                whole.status - Status::BELOW_NOISE,
            )
        };
        is_shown.then(|| match found {
            Some(found) => {
                row.with(Bound { count: all * scale, per_call: each.map(|it| it * scale), ..found })
            }
            None => row,
        })
    };
    block.counts.iter().map(of).collect()
}

/// One scope of a block's SPE figures.
pub struct MemoryView<'a> {
    pub block: &'a TargetStats,
    pub memory: &'a Memory,
    pub scope: Scope,
}

impl<'a> MemoryView<'a> {
    pub fn both(block: &'a TargetStats, memory: &'a Memory) -> [Self; 2] {
        [Scope::Own, Scope::Total].map(|scope| Self { block, memory, scope })
    }

    /// Callees are found through the probes, so they share the probes' blind spots.
    fn needs_probes(&self) -> bool {
        self.memory.needs.scope(self.scope)
    }

    pub fn is_unknown(&self) -> bool {
        let ran_without_spe = self.memory.status.contains(Status::PARTLY_SAMPLED);
        let has_gaps = self.block.caveats.intersects(Status::gaps());
        self.needs_probes() && (self.block.is_unseen() || self.block.lacks_events() || has_gaps)
            || ran_without_spe && self.memory.calls == 0
    }

    /// The status of a figure that is a part of `population`.
    pub fn status(&self, population: &Tally) -> Status {
        let probes = self.block.status().when(self.needs_probes());
        if self.is_unknown() {
            return probes | self.memory.status;
        }
        let idle = self.block.is_idle() && population.records == 0;
        let few = !idle && self.memory.too_few(self.scope, population);
        probes | self.memory.status | Status::FEW_SAMPLES.when(few)
    }

    /// The reasons for which the estimated totals are unknown, though their shares hold.
    pub fn lack(&self) -> Status {
        self.memory.status & (Status::lost_samples() | Status::PARTLY_SAMPLED)
            | self.block.gaps().when(self.needs_probes())
    }

    /// `None` if samples were lost, or the probes may have missed calls that SPE has sampled.
    pub fn per_call(&self, tally: &Tally) -> Option<f64> {
        let is_known = (self.block.gaps().is_empty() || self.memory.needs.own)
            && !self.memory.status.intersects(Status::lost_samples());
        share(tally.operations, self.memory.calls as f64).filter(|_| is_known)
    }

    fn rows(&self) -> Vec<Row> {
        let mix = self.memory.mix(self.scope);
        let loads = mix.loads(|_| true).all;
        let by_level = Level::ALL.map(|level| {
            self.estimate(format!("mem-{}", level.name()), &mix.at(level).all, &loads)
        });
        let latencies = Level::ALL.map(|level| self.latency(level));
        let others = (mix.besides_loads())
            .map(|(name, _, tally)| self.estimate(name.to_owned(), &tally, &mix.all));
        by_level.into_iter().chain(latencies).chain(others).collect()
    }

    pub fn estimate(&self, name: String, tally: &Tally, population: &Tally) -> Row {
        let row = Row::unknown(name, self.scope, self.status(population));
        if self.is_unknown() {
            return row;
        }
        Row {
            count: self.lack().is_empty().then_some(tally.operations),
            per_call: self.per_call(tally),
            raw: Some(tally.records),
            observed: self.memory.observed(self.scope),
            margin: self
                .lack()
                .is_empty()
                .then(|| self.memory.mix(self.scope).margin(tally).round()),
            ..row
        }
    }

    fn latency(&self, level: Level) -> Row {
        let mix = self.memory.mix(self.scope);
        let loads = mix.at(level);
        let unit = Unit::Scaled { name: "cycles".to_owned(), scale: 1.0 };
        let mut row = Row {
            unit,
            ..self.estimate(format!("latency-{}", level.name()), &loads.timed, &mix.all)
        };
        if !self.is_unknown() {
            (row.count, row.per_call, row.margin) =
                (loads.mean_latency(), None, loads.latency_margin());
            row.status.set(Status::FEW_SAMPLES, loads.too_few_for_a_mean());
        }
        row
    }
}

pub fn memory(block: &TargetStats) -> Vec<Row> {
    let views = block.memory.iter().flat_map(|memory| MemoryView::both(block, memory));
    views.flat_map(|view| view.rows()).collect()
}
