//! A report's rows: named, merged where their names are the same, and ranked.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use anyhow::Result;
use hashbrown::HashMap;
use rayon::prelude::*;

use super::{
    Query, Rank, SortKey, Stage,
    names::{self, Glossary, UNKNOWN},
    query::{Addresses, Group},
    store::{Extra, Key, Store},
};
use crate::{
    datafile::Time,
    profile::{Amount, Category, Counts, Kind, Tlb},
    symbol::Unknown,
};

pub struct Table {
    pub keys: Vec<SortKey>,
    pub rank: Rank,
    pub total: Counts,
    /// How many hits have no function, by the reason and the file.
    pub unnamed: BTreeMap<(Unknown, String), u64>,
    /// The files that gave names although no build id vouches for them.
    pub unverified: Vec<String>,
    /// By interval, and then best first.
    lines: Vec<Stored>,
    /// [`Counts`] are large, and are made of these when needed.
    amounts: Vec<(Category, Amount)>,
    glossary: Glossary,
}

/// What makes a row. The numbers are indexes in the glossary.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Label<A> {
    function: u32,
    file: u32,
    group: u32,
    kind: Option<Kind>,
    tlb: Option<Tlb>,
    addresses: A,
}

/// One category of one site, in a row.
struct Part<A> {
    label: Label<A>,
    unknown: Option<Unknown>,
    category: Category,
    amount: Amount,
}

struct Stored {
    label: Label<Option<Box<Addresses>>>,
    unknown: Option<Unknown>,
    amounts: Range<u32>,
    weight: u64,
    hits: u64,
}

/// A row, as a format sees it.
#[derive(Clone, Copy)]
pub struct Line<'a>(&'a Table, &'a Stored);

pub enum Value<'a> {
    Text(&'a str),
    Number(Option<u32>),
    Address(Option<u64>),
}

impl Table {
    pub(super) fn new<A: Extra>(stage: Stage<'_>, query: &Query, store: Store<A>) -> Result<Self> {
        let (groups, shards) = store.into_parts();
        let sites =
            shards.par_iter().map(|shard| shard.keys().map(|key| (key.site, [0; 2])).collect());
        let (glossary, indexes) = names::compile(stage, query, &groups, sites.collect());

        let (mut by_category, mut unnamed) = (HashMap::<_, Amount>::new(), BTreeMap::new());
        let mut parts = Vec::with_capacity(shards.iter().map(HashMap::len).sum());
        for (shard, sites) in shards.into_iter().zip(indexes.sites) {
            for (Key { group, site, category, addresses }, amount) in shard {
                *by_category.entry(category).or_default() += amount;
                let unknown = site.function().err().filter(|_| query.has(SortKey::Sym));
                if let Some(reason) = unknown {
                    let file = site.file().map_or(UNKNOWN, |file| stage.scene.files.name(file));
                    *unnamed.entry((reason, file)).or_default() += amount.count;
                }
                let ([file, function], group) = (sites[&site], indexes.groups[group.0 as usize]);
                let kind = query.has(SortKey::Mem).then(|| category.kind());
                let tlb = query.has(SortKey::Tlb).then(|| category.tlb());
                let label = Label { function, file, group, kind, tlb, addresses };
                parts.push(Part { label, unknown, category, amount });
            }
        }
        parts.par_sort_unstable_by_key(|part| part.label);

        let mut total = Counts::default();
        by_category.into_iter().for_each(|(category, amount)| total.add(category, amount));
        let rank = Rank::choose(query.event.as_deref(), &total, stage.header)?;
        let rows = parts.chunk_by(|a, b| a.label == b.label).scan(0, |start, parts| {
            let amounts = *start..*start + parts.len() as u32;
            *start = amounts.end;
            Some(Stored::new(parts, amounts, rank, query))
        });
        let mut lines: Vec<_> = rows.collect();
        lines.par_sort_unstable_by_key(|line| {
            let interval = glossary.groups[line.label.group as usize].0.interval;
            (interval, Reverse((line.weight, line.hits)), line.amounts.start)
        });
        Ok(Self {
            keys: query.keys.clone(),
            rank,
            total,
            unnamed: unnamed
                .into_iter()
                .map(|((why, file), count)| ((why, file.to_owned()), count))
                .collect(),
            unverified: stage.scene.files.unverified().map(str::to_owned).collect(),
            lines,
            amounts: parts.into_iter().map(|part| (part.category, part.amount)).collect(),
            glossary,
        })
    }

    /// The rows of each interval. Without intervals, all rows at once.
    pub fn intervals(&self) -> impl Iterator<Item = Vec<Line<'_>>> {
        let same_interval =
            |a: &Stored, b: &Stored| Line(self, a).interval() == Line(self, b).interval();
        self.lines
            .chunk_by(same_interval)
            .map(|lines| lines.iter().map(|it| Line(self, it)).collect())
    }
}

impl Stored {
    fn new<A: Extra>(parts: &[Part<A>], amounts: Range<u32>, rank: Rank, query: &Query) -> Self {
        let Label { function, file, group, kind, tlb, addresses } = parts[0].label;
        let addresses = query.has_addresses().then(|| Box::new(addresses.into()));
        let largest = parts.iter().max_by_key(|part| (part.amount.count, part.unknown));
        let weights = parts.iter().map(|part| rank.weight(part.category, part.amount));
        Self {
            label: Label { function, file, group, kind, tlb, addresses },
            unknown: largest.and_then(|part| part.unknown),
            amounts,
            weight: weights.fold(0, u64::saturating_add),
            hits: parts.iter().map(|part| part.amount.count).sum(),
        }
    }
}

impl<'a> Line<'a> {
    pub fn value(self, key: SortKey) -> Value<'a> {
        let (table, label) = (self.0, &self.1.label);
        let (Group { who, .. }, comm) = &table.glossary.groups[label.group as usize];
        let addresses = label.addresses.as_deref();
        match key {
            SortKey::Comm => Value::Text(comm),
            SortKey::Pid => Value::Number(who.process.map(|process| process.0)),
            SortKey::Tid => Value::Number(who.thread.map(|thread| thread.0)),
            SortKey::Cpu => Value::Number(who.cpu.map(|cpu| cpu.0)),
            SortKey::Dso => Value::Text(&table.glossary.files[label.file as usize]),
            SortKey::Sym => Value::Text(&table.glossary.functions[label.function as usize]),
            SortKey::Mem => Value::Text(label.kind.map_or(UNKNOWN, Kind::name)),
            SortKey::Tlb => Value::Text(label.tlb.map_or(UNKNOWN, Tlb::name)),
            SortKey::Pc => Value::Address(addresses.and_then(|it| Some(it.pc?.0))),
            SortKey::Daddr => Value::Address(addresses.and_then(|it| Some(it.data?.0))),
            SortKey::Paddr => Value::Address(addresses.and_then(|it| it.physical)),
        }
    }

    /// Its start.
    pub fn interval(self) -> Option<Time> {
        self.0.glossary.groups[self.1.label.group as usize].0.interval
    }

    /// Why its function is not known, for most of its hits.
    pub fn unknown(self) -> Option<Unknown> {
        self.1.unknown
    }

    /// What it is ranked by.
    pub fn weight(self) -> u64 {
        self.1.weight
    }

    pub fn counts(self) -> Counts {
        let mut counts = Counts::default();
        self.add_to(&mut counts);
        counts
    }

    pub fn add_to(self, counts: &mut Counts) {
        let Range { start, end } = self.1.amounts;
        let amounts = &self.0.amounts[start as usize..end as usize];
        amounts.iter().for_each(|&(category, amount)| counts.add(category, amount));
    }
}
