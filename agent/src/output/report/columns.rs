//! The figures that a report for people shows of each row.

use crate::{
    base::{EventIndex, Level},
    model::{Counts, Header, Rank, RecordingProfile, SpeEvent},
    output::table::Number,
};

const WIDEST_TITLE: usize = 24;

#[derive(Clone, Copy)]
pub enum ReportColumn {
    Share(Rank),
    Records,
    Samples(EventIndex),
    Event(SpeEvent),
    Loads,
    Level(Level),
    Latency,
}

/// The columns for which the recording has data, with their titles.
pub fn columns(table: &RecordingProfile, header: &Header) -> Vec<(ReportColumn, String)> {
    let total = &table.total;
    let mut columns = Vec::new();
    let mut add = |column, title: &str| columns.push((column, title.to_owned()));
    let ranked_by = if let Rank::Event(event) = table.rank { Some(event) } else { None };
    let is_drilled = table.keys.iter().any(|key| key.is_drilled());
    match table.rank {
        Rank::Latency => add(ReportColumn::Share(Rank::Latency), "misses"),
        Rank::Stall => add(ReportColumn::Share(Rank::Stall), "stall"),
        _ => {}
    }
    if let Some(event) = ranked_by {
        add(ReportColumn::Share(table.rank), "share");
        add(ReportColumn::Event(event), event.name);
    } else if total.records > 0 {
        add(ReportColumn::Share(Rank::Records), "share");
    }
    if total.records > 0 {
        add(ReportColumn::Records, "records");
    }
    for &event in total.sampled.keys() {
        add(ReportColumn::Share(Rank::Sampled(event)), &abridged(header.events.name(event)));
        add(ReportColumn::Samples(event), "samples");
    }
    if total.memory.load_records() > 0 {
        add(ReportColumn::Loads, "loads");
        let levels = total.memory.levels();
        levels.for_each(|level| add(ReportColumn::Level(level), level.name()));
        add(ReportColumn::Latency, "latency");
    }
    if is_drilled && table.rank != Rank::Stall && total.memory.stall().cycles > 0.0 {
        add(ReportColumn::Share(Rank::Stall), "stall");
    }
    for event in [SpeEvent::TLB_MISS, SpeEvent::BRANCH_MISS] {
        if (total.records > 0 || total.of_event(event) > 0) && ranked_by != Some(event) {
            add(ReportColumn::Event(event), event.name);
        }
    }
    columns
}

/// Cuts the middle of a long event name, since names differ mostly at their ends. The summary has
/// the whole name.
fn abridged(name: &str) -> String {
    let letters: Vec<_> = name.chars().collect();
    if letters.len() <= WIDEST_TITLE {
        return name.to_owned();
    }
    let (start, end) =
        (&letters[..WIDEST_TITLE * 2 / 3], &letters[letters.len() - WIDEST_TITLE / 4..]);
    start.iter().chain(&['.', '.']).chain(end).collect()
}

impl ReportColumn {
    pub fn of(self, counts: &Counts, total: &Counts) -> Number {
        match self {
            Self::Share(rank) => Number::Share(rank.of(counts), rank.of(total)),
            Self::Records => Number::unless_zero(counts.records),
            Self::Samples(event) => {
                counts.sampled.get(&event).map_or(Number::None, |it| Number::Count(it.count))
            }
            Self::Event(event) => Number::unless_zero(counts.of_event(event)),
            Self::Loads => Number::unless_zero(counts.memory.load_records()),
            Self::Level(level) => {
                Number::Share(counts.memory.records_at(level), counts.memory.load_records())
            }
            Self::Latency => counts
                .memory
                .mean_latency()
                .map_or(Number::None, |mean| Number::Count((mean + 0.5) as u64)),
        }
    }
}
