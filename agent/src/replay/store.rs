//! The amounts that all threads have counted.

use std::{
    hash::{BuildHasher, Hash},
    sync::Mutex,
};

use hashbrown::DefaultHashBuilder;
use indexmap::IndexSet;

use super::{
    Query,
    amounts::PackedCounts,
    category_counts::CategoryCounts,
    detail::{DetailKeyIndex, DetailKeys, RecordedDetails},
    inclusive::InclusiveStore,
    lock::lock,
    query::{GroupIndex, GroupKey},
    site::CodeSite,
};
use crate::{
    model::{Addresses, Category, CategoryCount},
    profile::Sample,
};

/// With this many shards, threads seldom wait for a lock, and the tables do not all grow at once.
const SHARDS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key<A> {
    pub group: GroupIndex,
    pub site: CodeSite,
    pub category: Category,
    pub addresses: A,
}

/// A [`Key`]'s optional part: [`Detailed`], [`Addresses`], or `()` to keep the usual key small.
pub trait Extra: Copy + Default + Ord + Hash + Send + Sync + Into<Addresses> {
    /// `None` if the query refuses the sample. Only a type that stores the result calls `detail_key`.
    fn of(
        sample: &Sample<'_>,
        query: &Query,
        detail_key: impl FnOnce() -> Option<DetailKeyIndex>,
    ) -> Option<Self>;

    fn detail_key(self) -> Option<DetailKeyIndex> {
        None
    }

    /// Replaces the detail key by the index shared by all detail keys with the same names.
    fn merged(self, _: &RecordedDetails) -> Self {
        self
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Detailed(DetailKeyIndex, Addresses);

impl From<Detailed> for Addresses {
    fn from(detailed: Detailed) -> Self {
        detailed.1
    }
}

impl Extra for Detailed {
    fn of(
        sample: &Sample<'_>,
        query: &Query,
        detail_key: impl FnOnce() -> Option<DetailKeyIndex>,
    ) -> Option<Self> {
        Some(Self(detail_key()?, query.addresses_of(sample)))
    }

    fn detail_key(self) -> Option<DetailKeyIndex> {
        Some(self.0)
    }

    fn merged(self, details: &RecordedDetails) -> Self {
        Self(details.merged(self.0), self.1)
    }
}

impl Extra for () {
    #[inline]
    fn of(_: &Sample<'_>, _: &Query, _: impl FnOnce() -> Option<DetailKeyIndex>) -> Option<Self> {
        Some(())
    }
}

impl Extra for Addresses {
    #[inline]
    fn of(
        sample: &Sample<'_>,
        query: &Query,
        _: impl FnOnce() -> Option<DetailKeyIndex>,
    ) -> Option<Self> {
        Some(query.addresses_of(sample))
    }
}

pub struct Store<A> {
    pub detail_keys: DetailKeys,
    pub inclusive: InclusiveStore,
    groups: Mutex<IndexSet<GroupKey, DefaultHashBuilder>>,
    shards: [Mutex<PackedCounts<Key<A>>>; SHARDS],
    hasher: DefaultHashBuilder,
}

impl<A: Extra> Store<A> {
    pub fn new() -> Self {
        let groups = Mutex::new([GroupKey::default()].into_iter().collect());
        let (detail_keys, inclusive, shards, hasher) = Default::default();
        Self { detail_keys, inclusive, groups, shards, hasher }
    }

    pub fn index_of(&self, group: GroupKey) -> GroupIndex {
        GroupIndex(lock(&self.groups).insert_full(group).0 as u32)
    }

    pub fn add(&self, amounts: impl Iterator<Item = (Key<A>, CategoryCount)>) {
        let mut sorted: [Vec<_>; SHARDS] = Default::default();
        for (key, amount) in amounts {
            sorted[self.hasher.hash_one(key.site) as usize % SHARDS].push((key, amount));
        }
        for (shard, amounts) in self.shards.iter().zip(sorted) {
            let mut shard = lock(shard);
            for (key, amount) in amounts {
                shard.add(key, amount);
            }
        }
    }

    /// Adds samples that were counted by category alone.
    pub fn add_census(&self, category_counts: CategoryCounts) {
        let (group, site, addresses) = (GroupIndex::default(), CodeSite::UNMAPPED, A::default());
        let amounts = category_counts.amounts();
        self.add(
            amounts.map(|(category, amount)| (Key { group, site, category, addresses }, amount)),
        );
    }

    /// The groups by index, the detail keys, and the amounts in shards. No site is in two shards.
    pub fn into_parts(self) -> (Vec<GroupKey>, DetailKeys, Vec<PackedCounts<Key<A>>>) {
        let shards = self.shards.iter().map(|shard| std::mem::take(&mut *lock(shard)));
        (lock(&self.groups).drain(..).collect(), self.detail_keys, shards.collect())
    }
}
