//! The amounts that all threads have counted.

use std::{
    hash::{BuildHasher, Hash},
    sync::{Mutex, MutexGuard},
};

use hashbrown::DefaultHashBuilder;
use indexmap::IndexSet;

use super::{
    Query,
    amounts::Amounts,
    query::{Addresses, Group},
    sites::Site,
    walker::Hit,
};
use crate::profile::{Amount, Category};

/// Threads then seldom wait for one another, and the tables do not all grow at once.
const SHARDS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key<A> {
    pub group: GroupIndex,
    pub site: Site,
    pub category: Category,
    pub addresses: A,
}

/// The default is that of the default group.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct GroupIndex(pub u32);

/// [`Addresses`] or, to keep the usual key small, nothing.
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

pub struct Store<A> {
    groups: Mutex<IndexSet<Group, DefaultHashBuilder>>,
    shards: [Mutex<Amounts<Key<A>>>; SHARDS],
    hasher: DefaultHashBuilder,
}

impl<A: Extra> Store<A> {
    pub fn new() -> Self {
        let groups = Mutex::new([Group::default()].into_iter().collect());
        Self { groups, shards: Default::default(), hasher: DefaultHashBuilder::default() }
    }

    pub fn index_of(&self, group: Group) -> GroupIndex {
        GroupIndex(lock(&self.groups).insert_full(group).0 as u32)
    }

    pub fn add(&self, amounts: impl Iterator<Item = (Key<A>, Amount)>) {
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

    /// The groups by their indexes, and the amounts in shards. No site is in two of those.
    pub fn into_parts(self) -> (Vec<Group>, Vec<Amounts<Key<A>>>) {
        let shards = self.shards.iter().map(|shard| std::mem::take(&mut *lock(shard)));
        (lock(&self.groups).drain(..).collect(), shards.collect())
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no thread has panicked")
}
