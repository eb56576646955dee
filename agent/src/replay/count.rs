//! Counts a recording's hits under the keys that a query sorts by.

use std::{
    hash::Hash,
    ops::{Range, RangeInclusive},
    sync::Mutex,
};

use anyhow::Result;
use hashbrown::{DefaultHashBuilder, HashMap};
use indexmap::IndexSet;

use super::{
    Crew, Findings, Outcome, Recording, Stage,
    locator::{Locator, Site},
    query::{Addresses, Group, Query},
    replay,
    survey::Extent,
    table::Table,
    versions::ALWAYS,
    walker::{Hit, Visitor, Walker},
};
use crate::{
    datafile::Time,
    profile::{Amount, Category},
};

/// A thread hands its amounts on when it has this many, so that threads do not multiply the heap.
const MOST_OWN_KEYS: usize = 7 << 13;

/// `A` is [`Addresses`] or, to keep the usual key small, nothing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key<A> {
    pub group: u32,
    pub site: Site,
    pub category: Category,
    pub addresses: A,
}

pub trait Extra: Copy + Default + Ord + Hash + Send + Sync + Into<Addresses> {
    fn of(hit: &Hit<'_>, query: &Query) -> Self;
}

impl Extra for () {
    #[inline]
    fn of(_: &Hit<'_>, _: &Query) {}
}

impl Extra for Addresses {
    #[inline]
    fn of(hit: &Hit<'_>, query: &Query) -> Self {
        query.addresses_of(hit)
    }
}

pub type Groups = IndexSet<Group, DefaultHashBuilder>;

/// Also gives the times of the first and the last sample, if the query asks for them.
pub fn count(
    recording: Recording<'_>,
    query: &Query,
) -> Result<(Table, Outcome, Option<RangeInclusive<Time>>)> {
    if query.has_addresses() {
        count_by::<Addresses>(recording, query)
    } else {
        count_by::<()>(recording, query)
    }
}

fn count_by<A: Extra>(
    recording: Recording<'_>,
    query: &Query,
) -> Result<(Table, Outcome, Option<RangeInclusive<Time>>)> {
    let catalog = recording.catalog;
    let shared = Shared {
        query,
        groups: Mutex::new([Group::default()].into_iter().collect()),
        amounts: Mutex::default(),
    };
    let (crew, is_by_category) = (Crew::<Worker<A>>::new(), query.is_by_category_alone());
    let (header, trouble, scene) = replay(recording, query.needs_scene(), |stage, batch| {
        Ok(crew.map(batch, |Worker { walker, census, counter }, piece| {
            if is_by_category {
                walker.walk(stage.header, piece, census.get_or_insert_default());
                return None;
            }
            let counter = counter.get_or_insert_default();
            counter.locator.begin(stage);
            walker.walk(
                stage.header,
                piece,
                &mut Counting { stage, shared: &shared, depth: query.depth(), own: counter },
            );
            counter.locator.reached(piece)
        }))
    })?;

    let (mut findings, mut extents) = (Findings::default(), Vec::new());
    for Worker { walker, census, counter } in crew.disband() {
        findings += walker.findings;
        let key =
            |category| Key { group: 0, site: Site::UNMAPPED, category, addresses: A::default() };
        shared.take_in(
            census.into_iter().flat_map(Census::amounts).map(|(category, it)| (key(category), it)),
        );
        if let Some(counter) = counter {
            findings += counter.locator.findings;
            extents.push(counter.extent);
            shared.take_in(counter.amounts.into_iter());
        }
    }
    let stage = Stage { header: &header, scene: &scene, catalog };
    let table = Table::new(
        stage,
        query,
        &shared.groups.into_inner()?,
        shared.amounts.into_inner().map_err(|_| anyhow::anyhow!("a thread has panicked"))?,
    )?;
    Ok((table, Outcome { header, trouble, findings }, Extent::of_all(extents.into_iter())))
}

struct Shared<'a, A> {
    query: &'a Query,
    groups: Mutex<Groups>,
    amounts: Mutex<HashMap<Key<A>, Amount>>,
}

impl<A: Extra> Shared<'_, A> {
    fn take_in(&self, more: impl Iterator<Item = (Key<A>, Amount)>) {
        let mut amounts = self.amounts.lock().expect("no thread has panicked");
        more.for_each(|(key, amount)| *amounts.entry(key).or_default() += amount);
    }
}

#[derive(Default)]
struct Worker<A> {
    walker: Walker,
    census: Option<Census>,
    counter: Option<Counter<A>>,
}

/// For a query that tells hits apart by nothing but their category.
struct Census {
    /// The count and the cycles. It is large, but few of its pages are ever touched.
    records: Box<[[u64; 2]; Category::OF_SPE]>,
    seen: Vec<Category>,
    samples: HashMap<Category, Amount>,
}

impl Default for Census {
    fn default() -> Self {
        Self { records: bytemuck::zeroed_box(), seen: Vec::new(), samples: HashMap::new() }
    }
}

impl Census {
    fn amounts(self) -> impl Iterator<Item = (Category, Amount)> {
        let records = self.seen.into_iter().map(move |category| {
            let [count, cycles] = self.records[category.index()];
            (category, Amount { count, cycles, period: 0 })
        });
        records.chain(self.samples)
    }
}

impl Visitor for Census {
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    fn visit(&mut self, hit: &Hit<'_>) {
        let Some([count, cycles]) = self.records.get_mut(hit.category.index()) else {
            return *self.samples.entry(hit.category).or_default() += hit.amount;
        };
        if *count == 0 {
            std::hint::cold_path();
            self.seen.push(hit.category);
        }
        *count += 1;
        *cycles += hit.amount.cycles;
    }
}

#[derive(Default)]
struct Counter<A> {
    locator: Locator,
    extent: Extent,
    amounts: HashMap<Key<A>, Amount>,
    groups: HashMap<Group, u32>,
    /// The last hit's group, and the stay and the times for which it holds.
    group: u32,
    stay: u64,
    interval: Range<Time>,
}

struct Counting<'a, A> {
    stage: Stage<'a>,
    shared: &'a Shared<'a, A>,
    depth: super::locator::Depth,
    own: &'a mut Counter<A>,
}

impl<A: Extra> Visitor for Counting<'_, A> {
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    fn visit(&mut self, hit: &Hit<'_>) {
        let query = self.shared.query;
        self.own.extent.include(hit.time);
        let Some((site, _)) = self.own.locator.locate(self.stage, &query.filter, self.depth, hit)
        else {
            return;
        };
        let time = hit.time.unwrap_or(Time::MAX);
        if self.own.stay != self.own.locator.stays
            || query.intervals.is_some() && !self.own.interval.contains(&time)
        {
            self.regroup(hit.time);
        }
        let key = Key {
            group: self.own.group,
            site,
            category: hit.category,
            addresses: A::of(hit, query),
        };
        match self.own.amounts.get_mut(&key) {
            Some(amount) => *amount += hit.amount,
            None => self.insert(key, hit.amount),
        }
    }
}

impl<A: Extra> Counting<'_, A> {
    #[cold]
    fn regroup(&mut self, time: Option<Time>) {
        let (own, query) = (&mut *self.own, self.shared.query);
        let interval = query.intervals.zip(time).map(|(intervals, time)| intervals.around(time));
        let group = query.group_of(own.locator.who(), interval.as_ref().map(|it| it.start));
        own.group = *own.groups.entry(group).or_insert_with(|| {
            self.shared.groups.lock().expect("no thread has panicked").insert_full(group).0 as u32
        });
        (own.stay, own.interval) = (own.locator.stays, interval.unwrap_or(ALWAYS.end..ALWAYS.end));
    }

    #[cold]
    fn insert(&mut self, key: Key<A>, amount: Amount) {
        if self.own.amounts.len() >= MOST_OWN_KEYS {
            self.shared.take_in(self.own.amounts.drain());
        }
        self.own.amounts.insert(key, amount);
    }
}
