//! One sampled operation, whatever its source. A new source of samples adds a constructor here.

use super::packed_sample::{NO_THREAD, PackedSample};
use crate::{
    base::{Address, Cpu, EventIndex, Level, Process, Thread, Ticks, Time},
    model::{Category, CategoryCount, Timed},
    perfdata::{Mode, SampleRecord},
    spe::{Events, Kind, Kinds, Record},
};

/// `Clock` is the type of its times: a recording's nanoseconds, or the timer's ticks in a live run.
///
/// Hot loops never store one. They inline its constructor, so that unused fields are not decoded.
pub struct Sample<'a, Clock = Time> {
    pub time: Option<Clock>,
    /// The time for task and mapping lookups: the sample's own if `is_dated`, or else the latest
    /// that precedes it in the file.
    pub moment: Clock,
    pub is_dated: bool,
    pub cpu: Option<Cpu>,
    /// The thread and process that the sample itself carries, before any lookup.
    pub thread: Option<Thread>,
    pub process: Option<Process>,
    pub pc: Option<Address>,
    pub mode: Mode,
    pub data_address: Option<Address>,
    pub physical_address: Option<u64>,
    pub branch_target: Option<Address>,
    pub kind: Kind,
    pub events: Events,
    /// The latency in cycles.
    pub latency: Option<u64>,
    /// The event whose counter overflowed, and how many events that stands for. `None` for SPE.
    pub overflow: Option<(EventIndex, u64)>,
    pub source: Source<'a>,
}

/// The record that a sample was made from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Spe(&'a Record),
    Sample(&'a SampleRecord<'a>),
}

impl<'a, Clock: Copy + Default> Sample<'a, Clock> {
    /// `time` is the record's timestamp on the caller's clock.
    #[expect(clippy::inline_always, reason = "see `Sample`")]
    #[inline(always)]
    pub fn of_spe(record: &'a Record, kinds: &Kinds, time: Option<Clock>) -> Self {
        Self {
            time,
            moment: time.unwrap_or_default(),
            is_dated: time.is_some(),
            cpu: None,
            thread: record.thread,
            process: None,
            pc: record.pc,
            mode: Mode::of_address(record.pc.unwrap_or_default()),
            data_address: record.data_address,
            physical_address: record.physical_address,
            branch_target: record.branch_target.filter(|_| record.has_retired()),
            kind: kinds.of(record),
            events: record.events,
            latency: record.total_latency.map(u64::from),
            overflow: None,
            source: Source::Spe(record),
        }
    }

    #[expect(clippy::inline_always, reason = "see `Sample`")]
    #[inline(always)]
    pub fn timed(&self) -> Timed {
        match self.source {
            Source::Spe(record) => Timed::of_spe(
                self.kind.is_load(),
                [record.total_latency, record.issue_latency, record.translation_latency],
            ),
            Source::Sample(_) => Timed::of_weight(self.kind.is_load(), self.latency),
        }
    }

    #[expect(clippy::inline_always, reason = "see `Sample`")]
    #[inline(always)]
    pub fn category(&self) -> Category {
        let category = Category::new(self.kind, self.events, self.timed().timing);
        self.overflow.map_or(category, |(event, _)| category.sampled_by(event))
    }

    #[expect(clippy::inline_always, reason = "see `Sample`")]
    #[inline(always)]
    pub fn amount(&self) -> CategoryCount {
        let period = self.overflow.map_or(0, |(_, period)| period);
        CategoryCount { period, ..self.timed().into() }
    }

    /// What the caches of other cores answered, as far as the source tells.
    pub fn snoop(&self) -> Option<&'static str> {
        match self.source {
            Source::Spe(_) => (self.kind.level() == Some(Level::Peer)).then_some("peer"),
            Source::Sample(record) => record.data_source?.snoop(),
        }
    }

    pub fn is_locked(&self) -> Option<bool> {
        match self.source {
            Source::Spe(record) => self.kind.touches_memory().then(|| record.is_atomic()),
            Source::Sample(record) => record.data_source?.lock(),
        }
    }

    /// The address space of an address that the sample has besides its PC.
    pub fn mode_of(&self, address: Address) -> Mode {
        if self.mode == Mode::Foreign { self.mode } else { Mode::of_address(address) }
    }

    /// The kind, whether the operation is atomic, and its latency, as evidence of contention.
    pub fn access(&self) -> (Kind, bool, Option<u64>) {
        match self.source {
            Source::Spe(record) => (self.kind, record.is_atomic(), self.latency),
            Source::Sample(record) => {
                let Some(source) = record.data_source else { return (self.kind, false, None) };
                // A peer or remote load whose snoop shows no contention counts as any other miss.
                let is_far = matches!(self.kind.level(), Some(Level::Peer | Level::Remote));
                let is_quiet = is_far && !source.is_contended();
                let kind = if is_quiet { Kind::load(Level::Dram) } else { self.kind };
                (kind, source.is_locked(), self.latency)
            }
        }
    }
}

impl<'a> Sample<'a> {
    /// `written` is the last time before the record in its file.
    #[inline]
    pub fn of_overflow(record: &'a SampleRecord<'a>, event: EventIndex, written: Time) -> Self {
        let (kind, events) = record
            .data_source
            .map_or((Kind::OTHER, Events::empty()), |source| (source.kind(), source.events()));
        Self {
            time: record.stamp.time,
            moment: record.stamp.time.unwrap_or(written),
            is_dated: record.stamp.time.is_some(),
            cpu: record.stamp.cpu,
            thread: record.stamp.thread,
            process: record.stamp.process,
            pc: record.pc,
            mode: record.mode_of(record.pc.unwrap_or_default()),
            data_address: record.data_address,
            physical_address: record.physical_address,
            branch_target: None,
            kind,
            events,
            latency: record.weight,
            overflow: Some((event, record.period.unwrap_or(1))),
            source: Source::Sample(record),
        }
    }

    /// For a live run whose samples are stamped by the probes' clock, so that a tick is a nanosecond.
    pub fn in_ticks(self) -> Sample<'a, Ticks> {
        Sample {
            time: self.time.map(|time| Ticks(time.0)),
            moment: Ticks(self.moment.0),
            is_dated: self.is_dated,
            cpu: self.cpu,
            thread: self.thread,
            process: self.process,
            pc: self.pc,
            mode: self.mode,
            data_address: self.data_address,
            physical_address: self.physical_address,
            branch_target: self.branch_target,
            kind: self.kind,
            events: self.events,
            latency: self.latency,
            overflow: self.overflow,
            source: self.source,
        }
    }

    /// A sample for each entry of the record's branch stack.
    pub fn of_branch_stack(
        record: &'a SampleRecord<'a>,
        event: EventIndex,
        written: Time,
    ) -> impl Iterator<Item = Self> {
        record.branches().map(move |(from, to, was_mispredicted)| Self {
            pc: Some(from),
            mode: record.mode_of(from),
            branch_target: Some(to),
            kind: Kind::BRANCH,
            events: if was_mispredicted { Events::MISPREDICTED } else { Events::empty() },
            latency: None,
            ..Self::of_overflow(record, event, written)
        })
    }
}

impl PackedSample {
    /// `None` for a sample without a PC or a timestamp.
    #[expect(clippy::inline_always, reason = "the decoder then skips the fields not used here")]
    #[inline(always)]
    pub fn of(sample: &Sample<'_, Ticks>) -> Option<Self> {
        let packed =
            Self::new(sample.pc?, sample.time?, sample.kind, sample.timed(), sample.events);
        Some(packed.on(sample.thread.unwrap_or(NO_THREAD)))
    }

    #[expect(clippy::inline_always, reason = "see `of`")]
    #[inline(always)]
    pub fn of_spe(record: &Record, kinds: &Kinds) -> Option<Self> {
        Self::of(&Sample::of_spe(record, kinds, record.time))
    }
}

#[test]
fn only_what_is_no_load_or_store_can_be_a_branch_miss_live_or_recorded() {
    use crate::model::SpeEvent;

    for (kind, events, expected) in [
        (Kind::OTHER, Events::MISPREDICTED, true),
        (Kind::OTHER, Events::empty(), false),
        (Kind::load(Level::Dram), Events::MISPREDICTED, false),
        (Kind::STORE, Events::MISPREDICTED, false),
    ] {
        let live = PackedSample::new(Address(0), Ticks(0), kind, Timed::default(), events)
            .was_mispredicted();
        let recorded =
            Category::new(kind, events, Timed::default().timing).is(SpeEvent::BRANCH_MISS);
        assert_eq!((live, recorded), (expected, expected), "{kind:?}");
    }
}
