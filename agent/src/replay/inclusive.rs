//! Counts each sample for every function on its stack, for `--children`. No stack is kept, so the
//! memory grows with the functions alone.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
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
    functions: HashMap<CodeSite, u32>,
    amounts: HashMap<InclusiveKey, CategoryCount>,
    /// The current sample's functions, kept here to reuse the allocation.
    stack: Vec<u32>,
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
        self.stack.clear();
        let (category, amount) = (sample.category(), sample.amount());
        for site in stack_of(context, locator, &mut self.sites, sample) {
            let position = || lock(&store.names).insert_full(site.frame_name(context)).0 as u32;
            let function = *self.functions.entry(site).or_insert_with(position);
            if !self.stack.contains(&function) {
                let key = InclusiveKey { group, function, category, is_own: self.stack.is_empty() };
                *self.amounts.entry(key).or_default() += amount;
                self.stack.push(function);
            }
        }
    }

    pub fn finish(self, store: &InclusiveStore) {
        lock(&store.amounts).push(self.amounts);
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
