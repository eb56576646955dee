//! Counts a recording's samples under the keys that a query sorts by.

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use hashbrown::HashMap;
use rayon::prelude::*;

use super::{
    Counted, Machine, Recording, ReplayContext, WorkerPool,
    amounts::PackedCounts,
    category_counts::CategoryCounts,
    contend::contend,
    depth::Depth,
    detail::{DetailKeyFinder, require_chains},
    each_piece,
    inclusive::InclusiveCounter,
    locator::Locator,
    piece::WorkItem,
    query::{GroupIndex, GroupKey, Query},
    replay,
    site::{CodeSite, DsoOffset},
    sites::Sites,
    store::{Detailed, Extra, Key, Store},
    survey::TimeRange,
    walker::{Reached, Visitor, Walker},
};
use crate::{
    base::Time,
    model::{
        Addresses, Category, CategoryCount, Dimension, Outcome, RecordingProfile, SampleFindings,
    },
    perfdata::{Header, Trouble},
    profile::{Sample, Source},
};

/// A thread flushes to the shared store at this many keys, so threads do not multiply the heap.
const MOST_OWN_KEYS: usize = 7 << 12;
/// The look-ups of this many samples are made in a row, so that their cache misses overlap.
const QUEUE_LENGTH: usize = 256;

pub fn count(recording: Recording<'_>, query: &Query) -> Result<Counted> {
    if query.has(Dimension::Cacheline) {
        return contend(recording, query).and_then(|counted| checked(counted, query));
    }
    let (loader, counter) = (recording.loader, counter_for(query));
    let (header, trouble, mut machine) = replay(recording, query.machine(), |context, batch| {
        check_header(query, context.header)?;
        Ok(each_piece(batch, |piece| counter.count(context, query, piece)))
    })?;
    machine.keep_only_names();
    let tallied =
        counter.finish(ReplayContext { header: &header, machine: &machine, loader }, query)?;
    tallied.counted(query, (header, trouble), &machine)
}

/// Fails as soon as a recording shows that it lacks what the query needs.
pub(super) fn check_header(query: &Query, header: &Header) -> Result<()> {
    require_chains(query, header.events.have_chains())?;
    query.require_branches(header)
}

fn checked(counted: Counted, query: &Query) -> Result<Counted> {
    let SampleFindings { chained, unchained, .. } = counted.outcome.findings;
    require_chains(query, chained > 0 || unchained == 0).map(|()| counted)
}

/// Counts for one query. Several can share one reading of a recording.
pub(super) trait QueryCounter: Sync {
    fn count(&self, context: ReplayContext<'_>, query: &Query, piece: &WorkItem) -> Reached;
    fn finish(self: Box<Self>, context: ReplayContext<'_>, query: &Query) -> Result<Tallied>;
}

pub(super) struct Tallied {
    pub table: RecordingProfile,
    findings: SampleFindings,
    pub extent: Option<RangeInclusive<Time>>,
}

impl Tallied {
    pub fn counted(
        self,
        query: &Query,
        (header, trouble): (Header, Trouble),
        machine: &Machine,
    ) -> Result<Counted> {
        let Self { table, findings, extent } = self;
        let outcome = Outcome { header, trouble, findings, unverified: machine.files.unverified() };
        checked(Counted { table, outcome, extent }, query)
    }
}

/// The counter with the smallest keys that the query allows.
pub(super) fn counter_for(query: &Query) -> Box<dyn QueryCounter> {
    if query.has_details() {
        Box::new(KeyedCounter::<Detailed>(Store::new(), WorkerPool::new()))
    } else if query.has_addresses() {
        Box::new(KeyedCounter::<Addresses>(Store::new(), WorkerPool::new()))
    } else {
        Box::new(KeyedCounter::<()>(Store::new(), WorkerPool::new()))
    }
}

struct KeyedCounter<A>(Store<A>, WorkerPool<CountWorker<A>>);

impl<A: Extra> QueryCounter for KeyedCounter<A> {
    fn count(&self, context: ReplayContext<'_>, query: &Query, piece: &WorkItem) -> Reached {
        self.1.with_own(|worker| worker.count(context, query, &self.0, piece))
    }

    fn finish(self: Box<Self>, context: ReplayContext<'_>, query: &Query) -> Result<Tallied> {
        let Self(store, pool) = *self;
        let workers: Vec<_> = pool.into_workers().collect();
        let (findings, extents): (Vec<_>, Vec<_>) =
            workers.into_par_iter().map(|it| it.finish(&store)).unzip();
        let mut findings: SampleFindings = findings.into_iter().sum();
        findings.lacks_threads &= query.needs_machine();
        let table = RecordingProfile::new(context, query, store)?;
        Ok(Tallied { table, findings, extent: TimeRange::of_all(extents.into_iter()) })
    }
}

#[derive(Default)]
struct CountWorker<A> {
    walker: Walker,
    category_counts: Option<CategoryCounts>,
    counter: Option<SampleCounter<A>>,
}

impl<A: Extra> CountWorker<A> {
    fn count(
        &mut self,
        context: ReplayContext<'_>,
        query: &Query,
        store: &Store<A>,
        piece: &WorkItem,
    ) -> Reached {
        if query.is_by_category_alone() {
            self.walker.walk(context.header, piece, self.category_counts.get_or_insert_default());
            return None;
        }
        let own = self.counter.get_or_insert_default();
        own.locator.begin(context, piece);
        let mut counting = CountingPass { context, query, store, depth: query.depth(), own };
        self.walker.walk(context.header, piece, &mut counting);
        counting.work_off();
        own.locator.reached(piece)
    }

    fn finish(self, store: &Store<A>) -> (SampleFindings, TimeRange) {
        if let Some(category_counts) = self.category_counts {
            store.add_census(category_counts);
        }
        let Some(counter) = self.counter else {
            return (self.walker.findings, TimeRange::default());
        };
        store.add(counter.amounts.iter());
        if let Some(inclusive) = counter.inclusive {
            inclusive.finish(&store.inclusive);
        }
        (self.walker.findings + counter.locator.findings, counter.extent)
    }
}

#[derive(Default)]
struct SampleCounter<A> {
    locator: Locator,
    extent: TimeRange,
    groups: HashMap<GroupKey, GroupIndex>,
    /// The last sample's group, and the value of `Locator::cached_tasks` and the times it holds for.
    group: GroupIndex,
    cached_task: u64,
    interval: Option<Range<Time>>,
    queue: Vec<Queued<A>>,
    sites: Sites,
    finder: Option<Box<DetailKeyFinder>>,
    inclusive: Option<Box<InclusiveCounter>>,
    found: Vec<Option<CodeSite>>,
    amounts: PackedCounts<Key<A>>,
}

struct Queued<A> {
    spot: DsoOffset,
    group: GroupIndex,
    category: Category,
    addresses: A,
    amount: CategoryCount,
}

struct CountingPass<'a, A> {
    context: ReplayContext<'a>,
    query: &'a Query,
    store: &'a Store<A>,
    depth: Depth,
    own: &'a mut SampleCounter<A>,
}

impl<A: Extra> Visitor for CountingPass<'_, A> {
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    fn visit(&mut self, sample: &Sample<'_>) {
        let Self { context, query, .. } = *self;
        if query.wants_extent {
            self.own.extent.include(sample.time);
        }
        if !self.own.locator.admit(context, &query.filter, sample) {
            return;
        }
        let is_in_interval = || match (&self.own.interval, sample.time) {
            (Some(interval), Some(time)) => interval.contains(&time),
            (interval, time) => interval.is_none() && time.is_none(),
        };
        if self.own.cached_task != self.own.locator.cached_tasks
            || query.intervals.is_some() && !is_in_interval()
        {
            self.regroup(sample.time);
        }
        let spot = match sample.pc {
            Some(pc) if self.depth >= Depth::File => {
                self.own.locator.spot(context, sample, pc, sample.mode)
            }
            _ => DsoOffset::UNMAPPED,
        };
        let SampleCounter { finder, locator, .. } = self.own;
        let detail_key = || {
            finder.get_or_insert_default().find(
                context,
                query,
                &self.store.detail_keys,
                locator,
                sample,
            )
        };
        let Some(addresses) = A::of(sample, query, detail_key) else { return };
        if query.has_children {
            self.add_inclusive(sample, spot);
        }
        let group = self.own.group;
        self.own.queue.push(Queued {
            spot,
            group,
            category: sample.category(),
            addresses,
            amount: sample.amount(),
        });
        if self.own.queue.len() == QUEUE_LENGTH {
            self.work_off();
        }
    }

    fn wants_branches(&self) -> bool {
        self.query.is_by_branch()
    }
}

impl<A: Extra> CountingPass<'_, A> {
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    fn add_inclusive(&mut self, sample: &Sample<'_>, spot: DsoOffset) {
        let SampleCounter { inclusive, locator, sites, group, .. } = self.own;
        // SPE's records have no chain, and their loop stays free of this code.
        let Source::Sample(record) = sample.source else { return locator.findings.unchained += 1 };
        *if record.has_chain() {
            &mut locator.findings.chained
        } else {
            &mut locator.findings.unchained
        } += 1;
        if sites.find(self.context, &self.query.filter, self.depth, spot).is_some() {
            inclusive.get_or_insert_default().add(
                self.context,
                &self.store.inclusive,
                locator,
                (sample, *group),
            );
        }
    }

    #[cold]
    fn regroup(&mut self, time: Option<Time>) {
        let (own, query) = (&mut *self.own, self.query);
        own.interval = query.intervals.zip(time).map(|(intervals, time)| intervals.around(time));
        let group = query.group_of(own.locator.who(), own.interval.as_ref().map(|it| it.start));
        own.group = *own.groups.entry(group).or_insert_with(|| self.store.index_of(group));
        own.cached_task = own.locator.cached_tasks;
    }

    #[inline(never)]
    fn work_off(&mut self) {
        let SampleCounter { queue, sites, found, amounts, locator, .. } = self.own;
        let find = |queued: &Queued<A>| {
            sites.find(self.context, &self.query.filter, self.depth, queued.spot)
        };
        found.clear();
        found.extend(queue.iter().map(find));
        if amounts.len() + queue.len() > MOST_OWN_KEYS {
            self.store.add(amounts.iter());
            amounts.clear();
        }
        for (&Queued { group, category, addresses, amount, .. }, &site) in queue.iter().zip(&*found)
        {
            match site {
                Some(site) => amounts.add(Key { group, site, category, addresses }, amount),
                None => locator.findings.filtered_out += 1,
            }
        }
        queue.clear();
    }
}
