//! Makes a report's rows: names them, merges those whose names are the same, and ranks them.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use anyhow::Result;
use rayon::prelude::*;

use super::{
    Query, ReplayContext,
    amounts::PackedCounts,
    annotate::SampledPlaces,
    detail::RecordedDetails,
    names,
    store::{Extra, Key, Store},
};
use crate::model::{
    Category, Counts, Dimension, Large, NameTables, Named, PackedCount, PackedRow, Rank,
    RecordingProfile, UNKNOWN,
};

/// One category of one site. The numbers are indexes in the name tables.
struct SiteCategory<A> {
    group: u32,
    named: Named,
    addresses: A,
    category: Category,
    amount: PackedCount,
}

impl<A: Extra> SiteCategory<A> {
    /// A sort key that is equal for the parts of one row.
    fn label(&self, [by_function, by_kind, by_tlb]: [bool; 3]) -> impl Ord + Send + use<A> {
        let function = if by_function { self.named.function.order() } else { 0 };
        let (kind, tlb) =
            (by_kind.then(|| self.category.kind()), by_tlb.then(|| self.category.tlb()));
        (self.group, self.named.file, function, kind, tlb, self.addresses)
    }
}

impl RecordingProfile {
    pub(super) fn new<A: Extra>(
        context: ReplayContext<'_>,
        query: &Query,
        mut store: Store<A>,
    ) -> Result<Self> {
        let inclusive = std::mem::take(&mut store.inclusive);
        let (groups, detail_keys, shards) = store.into_parts();
        let with_detail_keys =
            shards.iter().filter(|_| query.has_details()).flat_map(PackedCounts::iter);
        let samples = with_detail_keys
            .filter_map(|(key, amount)| Some((key.addresses.detail_key()?, amount.count)));
        let (details, gaps) = RecordedDetails::name(context, query, &detail_keys, samples);
        let places = (query.annotated > 0).then(|| SampledPlaces::of(&shards, &detail_keys));
        drop(detail_keys);
        let sites = shards.par_iter().map(|shard| shard.iter().map(|(key, _)| key.site).collect());
        let (name_tables, indexes) = names::compile(context, query, &groups, sites.collect());

        let (mut by_category, mut unnamed) = (PackedCounts::default(), BTreeMap::new());
        let (mut parts, mut large) =
            (Vec::with_capacity(shards.iter().map(PackedCounts::len).sum()), Large::default());
        let mut cycles_by_group = vec![[0; 2]; groups.len()];
        for (shard, sites) in shards.into_iter().zip(indexes.sites) {
            for (Key { group, site, category, addresses }, amount) in shard.iter() {
                by_category.add(category, amount);
                if let Some(reason) = site.function().err().filter(|_| query.has(Dimension::Sym)) {
                    let file = site.file().map_or(UNKNOWN, |file| context.machine.files.name(file));
                    *unnamed.entry((reason, file)).or_default() += amount.count;
                }
                let (group, named) = (indexes.groups[group.0 as usize], sites[&site]);
                let addresses = addresses.merged(&details);
                let cycles = Rank::OF_CYCLES.map(|rank| rank.weight(category, amount));
                add_cycles(&mut cycles_by_group[group as usize], cycles);
                parts.push(SiteCategory {
                    group,
                    named,
                    addresses,
                    category,
                    amount: large.pack(amount),
                });
            }
        }
        let by = [Dimension::Sym, Dimension::Mem, Dimension::Tlb].map(|key| query.has(key));
        parts.par_sort_unstable_by_key(|part| part.label(by));

        let mut total = Counts::default();
        by_category.iter().for_each(|(category, amount)| total.add(category, amount));
        let mut cycles = BTreeMap::new();
        for (task, of_group) in name_tables.tasks.iter().zip(cycles_by_group) {
            add_cycles(cycles.entry(task.interval).or_default(), of_group);
        }
        cycles.retain(|_, _| total.memory.mean_latency().is_some());
        let rank = Rank::choose(query, &total, context.header)?;
        let rows = parts.chunk_by(|a, b| a.label(by) == b.label(by)).scan(0, |start, parts| {
            let amounts = *start..*start + parts.len() as u32;
            *start = amounts.end;
            Some(PackedRow::new(parts, amounts, &large, rank, query))
        });
        let mut lines: Vec<_> = rows.collect();
        lines.par_sort_unstable_by_key(|line| {
            let interval = name_tables.tasks[line.task as usize].interval;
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
            gaps,
            cachelines: None,
            inclusive: inclusive.rows(rank, &indexes.groups),
            annotations: places.map_or_else(Vec::new, |it| it.annotate(context, query, rank)),

            lines,
            amounts: parts.into_iter().map(|part| (part.category, part.amount)).collect(),
            large,
            name_tables: NameTables { details: details.sorted, ..name_tables },
            cycles,
        })
    }
}

/// Saturates, because a file can claim any latency.
fn add_cycles(sums: &mut [u64; 2], more: [u64; 2]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
}

impl PackedRow {
    fn new<A: Extra>(
        parts: &[SiteCategory<A>],
        amounts: Range<u32>,
        large: &Large,
        rank: Rank,
        query: &Query,
    ) -> Self {
        let count = |part: &SiteCategory<A>| large.unpack(part.amount).count;
        let largest = parts.iter().max_by_key(|part| (count(part), part.named.function.get()));
        let SiteCategory { group, named, addresses, .. } = *largest.unwrap_or(&parts[0]);
        let weights =
            parts.iter().map(|part| rank.weight(part.category, large.unpack(part.amount)));
        Self {
            task: group,
            named,
            addresses: query.has_addresses().then(|| Box::new(addresses.into())),
            detail: addresses.detail_key().unwrap_or_default().0,
            amounts,
            weight: weights.fold(0, u64::saturating_add),
            hits: parts.iter().map(count).sum(),
        }
    }
}
