//! Counts each sample for every function on its stack, for `--children`. No stack is kept, so the
//! memory grows with the functions alone.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex},
};

use hashbrown::HashMap;
use indexmap::IndexSet;

use super::{
    ReplayContext, detail::stack_of, locator::Locator, lock::lock, query::GroupIndex,
    site::CodeSite, sites::Sites,
};
use crate::{
    model::{Category, CategoryCount, InclusiveRow, Rank},
    profile::Sample,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct InclusiveKey {
    group: GroupIndex,
    /// A position in the names. Functions of one name are one, so that a sample counts once for them.
    function: u32,
    category: Category,
    is_own: bool,
}

/// What all threads have counted.
#[derive(Default)]
pub struct InclusiveStore {
    names: Mutex<IndexSet<Arc<str>>>,
    amounts: Mutex<Vec<HashMap<InclusiveKey, CategoryCount>>>,
}

#[derive(Default)]
pub struct InclusiveCounter {
    sites: Sites,
    /// Each site's position in the names, and so in `recent`.
    functions: HashMap<CodeSite, u32>,
    recent: Vec<RecentAmounts>,
    amounts: HashMap<InclusiveKey, CategoryCount>,
    /// How many samples have been added.
    samples: u64,
}

/// What a function has had since its group or category last changed. Those change seldom, so this
/// spares most frames a look-up in the large table.
#[derive(Clone, Copy, Default)]
struct RecentAmounts {
    key: Option<(GroupIndex, Category)>,
    /// The number of the last sample that had the function, which counts for it only once.
    last_sample: u64,
    /// As a caller, and as the sample's own function.
    amounts: [CategoryCount; 2],
}

impl InclusiveCounter {
    /// Counts the sample that `locator` admitted last.
    pub fn add(
        &mut self,
        context: ReplayContext<'_>,
        store: &InclusiveStore,
        locator: &mut Locator,
        (sample, group): (&Sample<'_>, GroupIndex),
    ) {
        self.samples += 1;
        let (key, amount, mut is_own) = (Some((group, sample.category())), sample.amount(), true);
        stack_of(context, locator, &mut self.sites, sample).for_each(|site| {
            let function = *self.functions.entry(site).or_insert_with(|| {
                let position = lock(&store.names).insert_full(site.frame_name(context)).0;
                self.recent.resize(self.recent.len().max(position + 1), RecentAmounts::default());
                position as u32
            });
            let recent = &mut self.recent[function as usize];
            if mem::replace(&mut recent.last_sample, self.samples) != self.samples {
                if recent.key != key {
                    recent.move_to(&mut self.amounts, function);
                    recent.key = key;
                }
                recent.amounts[usize::from(mem::take(&mut is_own))] += amount;
            }
        });
    }

    pub fn finish(mut self, store: &InclusiveStore) {
        for (function, recent) in (0..).zip(&mut self.recent) {
            recent.move_to(&mut self.amounts, function);
        }
        lock(&store.amounts).push(self.amounts);
    }
}

impl RecentAmounts {
    fn move_to(&mut self, all: &mut HashMap<InclusiveKey, CategoryCount>, function: u32) {
        let Some((group, category)) = self.key else { return };
        for (amount, is_own) in mem::take(&mut self.amounts).into_iter().zip([false, true]) {
            if amount.count > 0 {
                *all.entry(InclusiveKey { group, function, category, is_own }).or_default() +=
                    amount;
            }
        }
    }
}

impl InclusiveStore {
    /// The rows, highest first. `tasks` has the index in the name tables of each group.
    pub fn rows(&self, rank: Rank, tasks: &[u32]) -> Vec<InclusiveRow> {
        let (names, mut rows) = (lock(&self.names), BTreeMap::new());
        for (key, &amount) in lock(&self.amounts).iter().flatten() {
            let (task, function) = (tasks[key.group.0 as usize], &names[key.function as usize]);
            let weight = rank.weight(key.category, amount);
            for part in (0..=usize::from(key.is_own)).filter(|_| weight > 0) {
                let empty = || InclusiveRow {
                    task,
                    function: function.clone(),
                    weights: [0; 2],
                    samples: [0; 2],
                };
                let row = rows.entry((task, function)).or_insert_with(empty);
                row.weights[part] = row.weights[part].saturating_add(weight);
                row.samples[part] += amount.count;
            }
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| (Reverse(row.weights[0]), row.weights[1]));
        rows
    }
}
