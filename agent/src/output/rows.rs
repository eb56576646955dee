//! A block's figures as rows, which is all that the formats need to know of them.

use std::ops::Range;

use super::{cachelines, histogram::HistogramView};
use crate::{
    event::{EventId, Selected, Selection, Unit},
    profile::{
        Bias, Block, Count, Coverage, Memory, Ratio, Scope, Status, Tally, drill::Key, ratio, share,
    },
    spe::Level,
};

const IN_FLIGHT: &str = "calls-in-flight";

pub struct Row {
    pub event: String,
    pub scope: Scope,
    /// Nothing if it is unknown, and then `status` says why.
    pub count: Option<f64>,
    pub unit: Unit,
    pub per_call: Option<f64>,
    pub raw: Option<u64>,
    pub running_ns: u64,
    /// The share of the time that a counter ran.
    pub running: Option<f64>,
    /// The share of the calls that were measured.
    pub observed: Option<f64>,
    /// Whether the others were left out to save time.
    pub is_thinned: bool,
    pub margin: Option<f64>,
    pub ratio: Option<Ratio>,
    /// What was taken out of each call.
    pub removed: Option<Bias>,
    /// The values that a histogram's bucket holds.
    pub bucket: Option<Range<f64>>,
    /// The part of the target that it is about, under `--by`.
    pub part: Option<(Key, String)>,
    pub cacheline: Option<cachelines::Row>,
    pub status: Status,
}

impl Row {
    pub fn unknown(event: impl Into<String>, scope: Scope, status: Status) -> Self {
        Self {
            event: event.into(),
            scope,
            count: None,
            unit: Unit::Count,
            per_call: None,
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

/// Gives nothing for an event that does not exist on the block's CPU.
pub fn selected(selection: &Selection, block: &Block, selected: Selected) -> Option<Row> {
    let calls = |name, count: u64| {
        let raw = Some(count).filter(|_| !block.is_unseen() && block.stretch().is_some());
        Row {
            count: raw.map(|count| count as f64),
            raw,
            ..Row::unknown(name, Scope::Total, block.status())
        }
    };
    match selected {
        Selected::Calls => {
            let row = calls("calls", block.calls);
            let count = row.count.and(block.all_calls()).map(|calls| calls as f64);
            let observed = block.coverage.map(Coverage::share);
            let margin = count.and(Some(block.calls_margin as f64)).filter(|&margin| margin > 0.0);
            Some(Row { count, observed, margin, is_thinned: block.was_detached(), ..row })
        }
        Selected::LostCalls => Some(calls("lost-calls", block.lost)),
        Selected::CallsInFlight => Some(match block.in_flight {
            Some(count) => calls(IN_FLIGHT, count),
            None => Row::unknown(IN_FLIGHT, Scope::Total, Status::NOT_SUPPORTED),
        }),
        Selected::Event(id) => event(selection, block, id, Scope::Total),
    }
}

/// The rows of the events that are counters. Those of `self` are there once targets have nested.
pub fn events(selection: &Selection, block: &Block, scope: Scope) -> Vec<Row> {
    let ids = block.counts.keys().filter(|_| scope == Scope::Total || block.shows_own);
    ids.filter_map(|&id| event(selection, block, id, scope)).collect()
}

fn event(selection: &Selection, block: &Block, id: EventId, scope: Scope) -> Option<Row> {
    let counts = if scope == Scope::Own { &block.own_counts } else { &block.counts };
    let (event, count) = (&selection.events[id.0], counts.get(&id)?);
    let is_pending = block.is_running && !count.has_calls();
    let status = block.status() | count.status() | Status::IN_FLIGHT.when(is_pending);
    let mut row = Row { unit: event.unit.clone(), ..Row::unknown(&event.label, scope, status) };
    if !status.contains(Status::NOT_SUPPORTED) || count.per_call().is_some() {
        (row.running_ns, row.running) = (count.raw.running, Some(count.running()));
        // A lost call's events can be in those of a recursive call around it.
        let kept = 1.0 - share(block.lost as f64, count.due()).unwrap_or(0.0).min(1.0);
        row.observed =
            count.observed().map(|share| share.min(kept) / block.stretch().unwrap_or(1.0));
        row.is_thinned = count.is_sampled() || block.was_detached();
    }
    let value =
        count.value().filter(|_| !block.is_unseen() && !block.lacks_events() && !is_pending);
    if let Some((value, stretch)) = value.zip(block.stretch()) {
        let scale = event.unit.scale();
        row.count = Some((value * stretch).round() * scale);
        // It would say nothing of the time in which the probes were detached.
        row.margin =
            count.margin().filter(|_| !block.was_detached()).map(|margin| margin.round() * scale);
        if let Some(doubt) =
            share(block.calls_margin as f64, block.calls as f64).filter(|&it| it > 0.0)
        {
            *row.margin.get_or_insert(0.0) += (doubt * value * stretch).round() * scale;
        }
        row.removed = count.removed().map(|removed| removed.times(scale));
        row.per_call = count.per_call().map(|per_call| per_call * scale);
        row.raw = Some(count.raw.count);
        let others = counts.iter().map(|(id, count)| (&selection.events[id.0], count));
        row.ratio = ratio(event, count, others);
    }
    Some(row)
}

/// For each of [`events`], what interrupts took during the calls, if that was taken out of it.
pub fn interrupts(selection: &Selection, block: &Block) -> Vec<Option<Row>> {
    let of = |(&id, count): (&EventId, &Count)| {
        let whole = event(selection, block, id, Scope::Total)?;
        let ((all, each), scale) = (count.interrupts(), whole.unit.scale());
        let is_shown = block.shows_interrupts && selection.events[id.0].can_count_interrupts();
        is_shown.then(|| Row {
            count: whole.count.and(block.stretch()).map(|stretch| (all * stretch).round() * scale),
            per_call: whole.per_call.and(each).map(|each| each * scale),
            unit: whole.unit,
            observed: whole.observed,
            is_thinned: whole.is_thinned,
            ..Row::unknown(
                whole.event + ":interrupts",
                Scope::Total,
                whole.status - Status::BELOW_NOISE,
            )
        })
    };
    block.counts.iter().map(of).collect()
}

/// One scope of a block's SPE figures.
pub struct MemoryView<'a> {
    pub block: &'a Block,
    pub memory: &'a Memory,
    pub scope: Scope,
}

impl<'a> MemoryView<'a> {
    pub fn both(block: &'a Block, memory: &'a Memory) -> [Self; 2] {
        [Scope::Own, Scope::Total].map(|scope| Self { block, memory, scope })
    }

    /// Callees are found through the probes, so they share the probes' blind spots.
    fn needs_probes(&self) -> bool {
        self.memory.needs.scope(self.scope)
    }

    pub fn is_unknown(&self) -> bool {
        let ran_without_spe = self.memory.status.contains(Status::PARTLY_SAMPLED);
        self.needs_probes() && (self.block.is_unseen() || self.block.lacks_events())
            || ran_without_spe && self.memory.calls == 0
    }

    /// The status of a figure that is a part of `population`.
    pub fn status(&self, population: &Tally) -> Status {
        let probes = self.block.status().when(self.needs_probes());
        if self.is_unknown() {
            return probes | self.memory.status;
        }
        let idle = !self.block.may_lack_calls() && self.block.calls == 0 && population.records == 0;
        let few = !idle && self.memory.too_few(self.scope, population);
        probes | self.memory.status | Status::FEW_SAMPLES.when(few)
    }

    /// Nothing if the probes may have missed calls that SPE has sampled.
    pub fn per_call(&self, tally: &Tally) -> Option<f64> {
        share(tally.operations, self.memory.calls as f64).filter(|_| !self.block.may_lack_calls())
    }

    fn rows(&self) -> Vec<Row> {
        let mix = self.memory.mix(self.scope);
        let loads = mix.loads(|_| true).all;
        let by_level = Level::ALL.map(|level| {
            self.estimate(format!("mem-{}", level.name()), &mix.at(level).all, &loads)
        });
        let latencies = Level::ALL.map(|level| self.latency(level));
        let others = [
            ("spe-stores", &mix.stores),
            ("spe-tlb-misses", &mix.tlb_misses),
            ("spe-branch-misses", &mix.branch_misses),
        ]
        .map(|(name, tally)| self.estimate(name.to_owned(), tally, &mix.all));
        by_level.into_iter().chain(latencies).chain(others).collect()
    }

    pub fn estimate(&self, name: String, tally: &Tally, population: &Tally) -> Row {
        let row = Row::unknown(name, self.scope, self.status(population));
        if self.is_unknown() {
            return row;
        }
        Row {
            count: Some(tally.operations),
            per_call: self.per_call(tally),
            raw: Some(tally.records),
            observed: self.memory.observed(self.scope),
            margin: Some(self.memory.mix(self.scope).margin(tally).round()),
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

pub fn histogram(selection: &Selection, block: &Block) -> Vec<Row> {
    HistogramView::of(selection, block).map(|view| view.rows()).unwrap_or_default()
}

pub fn memory(block: &Block) -> Vec<Row> {
    let views = block.memory.iter().flat_map(|memory| MemoryView::both(block, memory));
    views.flat_map(|view| view.rows()).collect()
}
