//! A report's rows: named, merged where their names are the same, and ranked.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use anyhow::Result;
use hashbrown::HashMap;
use rayon::prelude::*;

use super::{
    Query, Rank, SortKey, Stage,
    count::{Extra, Groups, Key},
    locator::Site,
    query::{Addresses, Group},
};
use crate::{
    datafile::Time,
    profile::{Amount, Category, Counts, Kind, Tlb},
    symbol::Unknown,
};

pub const UNKNOWN: &str = "[unknown]";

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
    groups: Vec<(Group, String)>,
    names: Vec<String>,
}

/// Indexes are in the order of what they stand for, so that ties are ranked the same in every run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Label<A> {
    group: u32,
    file: u32,
    function: u32,
    kind: Option<Kind>,
    tlb: Option<Tlb>,
    addresses: A,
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
    pub(super) fn new<A: Extra>(
        stage: Stage<'_>,
        query: &Query,
        groups: &Groups,
        amounts: HashMap<Key<A>, Amount>,
    ) -> Result<Self> {
        let (names, named) = name_sites(stage, query, amounts.keys().map(|key| key.site));
        let (groups, group_order) = name_groups(stage, groups);
        let (mut by_category, mut unnamed) =
            (HashMap::<_, Amount>::new(), HashMap::<_, u64>::new());
        let label = |(Key { group, site, category, addresses }, amount): (Key<A>, Amount)| {
            *by_category.entry(category).or_default() += amount;
            let unknown = site.function.err().filter(|_| query.has(SortKey::Sym));
            if let Some(reason) = unknown {
                *unnamed.entry((reason, site.file)).or_default() += amount.count;
            }
            let [file, function] = named[&site];
            let kind = query.has(SortKey::Mem).then(|| category.kind());
            let tlb = query.has(SortKey::Tlb).then(|| category.tlb());
            let group = group_order[group as usize];
            (Label { group, file, function, kind, tlb, addresses }, unknown, category, amount)
        };
        let mut parts: Vec<_> = amounts.into_iter().map(label).collect();
        parts.par_sort_unstable_by_key(|part| part.0);

        let mut total = Counts::default();
        by_category.into_iter().for_each(|(category, amount)| total.add(category, amount));
        let rank = Rank::choose(query.event.as_deref(), &total, stage.header)?;
        let mut end = 0;
        let line = |parts: &[(Label<A>, Option<Unknown>, Category, Amount)]| {
            let Label { group, file, function, kind, tlb, addresses } = parts[0].0;
            let addresses = query.has_addresses().then(|| Box::new(addresses.into()));
            end += parts.len() as u32;
            Stored {
                label: Label { group, file, function, kind, tlb, addresses },
                unknown: parts
                    .iter()
                    .max_by_key(|part| (part.3.count, part.1))
                    .and_then(|part| part.1),
                amounts: end - parts.len() as u32..end,
                weight: parts
                    .iter()
                    .map(|part| rank.weight(part.2, part.3))
                    .fold(0, u64::saturating_add),
                hits: parts.iter().map(|part| part.3.count).sum(),
            }
        };
        let mut lines: Vec<_> = parts.chunk_by(|a, b| a.0 == b.0).map(line).collect();
        let amounts =
            parts.into_iter().map(|(_, _, category, amount)| (category, amount)).collect();
        lines.par_sort_unstable_by_key(|line| {
            let interval = groups[line.label.group as usize].0.interval;
            (interval, Reverse((line.weight, line.hits)), line.amounts.start)
        });

        let mut table = Self {
            keys: query.keys.clone(),
            rank,
            total,
            unnamed: BTreeMap::new(),
            unverified: stage.scene.files.unverified().map(str::to_owned).collect(),
            lines,
            amounts,
            groups,
            names,
        };
        for ((reason, file), count) in unnamed {
            let file = file.map_or(UNKNOWN, |file| stage.scene.files.name(file));
            *table.unnamed.entry((reason, file.to_owned())).or_default() += count;
        }
        Ok(table)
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

/// All names in order, and for each site the indexes of its file's and its function's.
fn name_sites(
    stage: Stage<'_>,
    query: &Query,
    sites: impl Iterator<Item = Site>,
) -> (Vec<String>, HashMap<Site, [u32; 2]>) {
    let mut named: HashMap<_, _> = sites.map(|site| (site, [0; 2])).collect();
    let mut files = BTreeMap::from([(UNKNOWN, 0)]);
    let file_name = |site: &Site| {
        site.file
            .filter(|_| query.has(SortKey::Dso))
            .map_or(UNKNOWN, |file| stage.scene.files.name(file))
    };
    files.extend(named.keys().map(|site| (file_name(site), 0)));
    (0..).zip(files.values_mut()).for_each(|(index, value)| *value = index);
    let mut names: Vec<_> = files.keys().map(|&name| name.to_owned()).collect();

    let function_name = |site: Site| match (site.file, site.function) {
        (Some(file), Ok(function)) if query.has(SortKey::Sym) => {
            (stage.functions(file).name(function), site)
        }
        _ => (UNKNOWN.to_owned(), site),
    };
    let sites: Vec<_> = named.keys().copied().collect();
    let mut functions: Vec<_> = sites.into_par_iter().map(function_name).collect();
    functions.par_sort_unstable();
    for (name, site) in functions {
        if names.len() == files.len() || names.last() != Some(&name) {
            names.push(name);
        }
        named.insert(site, [files[file_name(&site)], names.len() as u32 - 1]);
    }
    (names, named)
}

/// The groups in order with their comms, and where each has gone.
fn name_groups(stage: Stage<'_>, groups: &Groups) -> (Vec<(Group, String)>, Vec<u32>) {
    let comm = |group: &Group| group.who.comm.map_or(UNKNOWN, |comm| stage.scene.tasks.name(comm));
    let mut sorted: Vec<_> = groups.iter().map(|group| (*group, comm(group).to_owned())).collect();
    sorted.sort_unstable();
    let order =
        groups.iter().map(|group| sorted.partition_point(|(it, _)| it < group) as u32).collect();
    (sorted, order)
}

impl<'a> Line<'a> {
    pub fn value(self, key: SortKey) -> Value<'a> {
        let (table, label) = (self.0, &self.1.label);
        let (Group { who, .. }, comm) = &table.groups[label.group as usize];
        let addresses = label.addresses.as_deref();
        match key {
            SortKey::Comm => Value::Text(comm),
            SortKey::Pid => Value::Number(who.process.map(|process| process.0)),
            SortKey::Tid => Value::Number(who.thread.map(|thread| thread.0)),
            SortKey::Cpu => Value::Number(who.cpu.map(|cpu| cpu.0)),
            SortKey::Dso => Value::Text(&table.names[label.file as usize]),
            SortKey::Sym => Value::Text(&table.names[label.function as usize]),
            SortKey::Mem => Value::Text(label.kind.map_or(UNKNOWN, Kind::name)),
            SortKey::Tlb => Value::Text(label.tlb.map_or(UNKNOWN, Tlb::name)),
            SortKey::Pc => Value::Address(addresses.and_then(|it| Some(it.pc?.0))),
            SortKey::Daddr => Value::Address(addresses.and_then(|it| Some(it.data?.0))),
            SortKey::Paddr => Value::Address(addresses.and_then(|it| it.physical)),
        }
    }

    /// Its start.
    pub fn interval(self) -> Option<Time> {
        self.0.groups[self.1.label.group as usize].0.interval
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
