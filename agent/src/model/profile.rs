//! Measures by dimension: the table that all results are kept in.

use std::{
    collections::{BTreeMap, btree_map},
    ops::{AddAssign, Deref, DerefMut},
};

use serde::{Deserialize, Serialize};

/// A row of measures `M` for each key `K`, which holds the values of one or more dimensions. Rows
/// of the same key add up. `M` can hold further profiles, as a target does for its callers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound(
    serialize = "K: Serialize, M: Serialize",
    deserialize = "K: Ord + Deserialize<'de>, M: Deserialize<'de>"
))]
pub struct Profile<K, M>(#[serde(with = "super::list")] BTreeMap<K, M>);

impl<K: Ord, M: Default + AddAssign> Profile<K, M> {
    pub fn add(&mut self, key: K, measures: M) {
        *self.0.entry(key).or_default() += measures;
    }

    /// Adds up the rows to which `key_of` gives the same key.
    pub fn group_by<G: Ord>(&self, mut key_of: impl FnMut(&K) -> G) -> Profile<G, M>
    where
        M: Clone,
    {
        self.iter().map(|(key, measures)| (key_of(key), measures.clone())).collect()
    }
}

impl<K: Ord, M: Default + AddAssign> AddAssign for Profile<K, M> {
    fn add_assign(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, measures)| self.add(key, measures));
    }
}

impl<K: Ord, M: Default + AddAssign> FromIterator<(K, M)> for Profile<K, M> {
    fn from_iter<I: IntoIterator<Item = (K, M)>>(rows: I) -> Self {
        let mut profile = Self::default();
        rows.into_iter().for_each(|(key, measures)| profile.add(key, measures));
        profile
    }
}

impl<K, M> Default for Profile<K, M> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K, M> Deref for Profile<K, M> {
    type Target = BTreeMap<K, M>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K, M> DerefMut for Profile<K, M> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<K, M> IntoIterator for Profile<K, M> {
    type Item = (K, M);
    type IntoIter = btree_map::IntoIter<K, M>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, K, M> IntoIterator for &'a Profile<K, M> {
    type Item = (&'a K, &'a M);
    type IntoIter = btree_map::Iter<'a, K, M>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}
