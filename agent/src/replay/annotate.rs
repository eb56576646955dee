//! Lays the samples of the highest functions beside their instructions.

use std::{cmp::Reverse, collections::BTreeMap};

use hashbrown::HashMap;

use super::{
    Query, ReplayContext,
    amounts::PackedCounts,
    detail::DetailKeys,
    mapping::DsoIndex,
    site::CodeSite,
    store::{Extra, Key},
};
use crate::{
    model::{Annotation, Category, CategoryCount, Counts, Rank},
    symbol::{CodeReader, FunctionIndex, Sources},
};

/// What each function has at each place.
pub struct SampledPlaces(HashMap<CodeSite, Vec<(u64, Category, CategoryCount)>>);

impl SampledPlaces {
    pub fn of<A: Extra>(shards: &[PackedCounts<Key<A>>], detail_keys: &DetailKeys) -> Self {
        let (detail_keys, mut sites) = (detail_keys.all(), HashMap::<_, Vec<_>>::new());
        for (key, amount) in shards.iter().flat_map(PackedCounts::iter) {
            let code = key.addresses.detail_key().and_then(|it| detail_keys[it.0 as usize].code);
            sites
                .entry(key.site)
                .or_default()
                .extend(code.map(|it| (it.place, key.category, amount)));
        }
        Self(sites)
    }

    pub fn annotate(
        self,
        context: ReplayContext<'_>,
        query: &Query,
        rank: Rank,
    ) -> Vec<Annotation> {
        let named = self.0.into_iter().filter_map(|(site, all)| Some((site.function().ok()?, all)));
        let mut functions: Vec<_> = named.collect();
        functions.sort_by_cached_key(|((file, function), all)| {
            let weights = all.iter().map(|&(_, category, amount)| rank.weight(category, amount));
            (Reverse((weights.fold(0, u64::saturating_add), all.len())), file.0, function.0)
        });
        functions.truncate(query.annotated);
        let each = functions.into_iter().map(|(function, sampled)| {
            let (mut total, mut by_place) = (Counts::default(), BTreeMap::<_, Box<Counts>>::new());
            for (place, category, amount) in sampled {
                total.add(category, amount);
                by_place.entry(place).or_default().add(category, amount);
            }
            annotation(context, query, function, total, by_place)
        });
        each.collect()
    }
}

fn annotation(
    mut context: ReplayContext<'_>,
    query: &Query,
    (file, function): (DsoIndex, FunctionIndex),
    total: Counts,
    by_place: BTreeMap<u64, Box<Counts>>,
) -> Annotation {
    let functions = context.functions(file);
    let sampled = by_place.keys().next().copied().unwrap_or_default();
    let start = sampled.wrapping_sub(functions.offset(function, sampled));
    let counts: BTreeMap<_, _> =
        by_place.into_iter().map(|(place, counts)| (place.wrapping_sub(start), counts)).collect();
    let sources = (query.quotes_source)
        .then(|| Sources { search: context.loader.search.clone(), must_be_public: false });
    Annotation {
        function: functions.name(function),
        dso: context.machine.files.name(file).to_owned(),
        total,
        listing: context
            .listing((file, start), counts.keys().copied(), sources)
            .unwrap_or_default(),
        counts,
    }
}
