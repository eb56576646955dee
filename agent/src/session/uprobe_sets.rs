//! Splits the user functions' uprobes into sets that can be detached independently.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use agent_common::threads::Role;
use anyhow::Result;

use crate::{
    base::Slot,
    probe::{Hook, Point, Probes, SETS_SPLIT_BELOW, points},
    symbol::RealInode,
    targets::UserFunction,
};

#[derive(Default)]
pub struct UprobeSets {
    sets: Vec<Set>,
    /// The targets that need each uprobe.
    users: BTreeMap<UprobePoint, BTreeSet<Slot>>,
}

pub struct Set {
    uprobes: BTreeSet<UprobeKey>,
    /// The targets that need any of these uprobes.
    users: BTreeSet<Slot>,
    /// `None` while the set is detached.
    pub probes: Option<Probes>,
}

/// The probes to detach first, and the targets that lose some of theirs for a moment.
#[derive(Default)]
pub struct Removed {
    pub probes: Vec<Probes>,
    pub disturbed: BTreeSet<Slot>,
}

impl Removed {
    fn take_from(&mut self, set: &mut Set) {
        self.disturbed.extend(set.users.iter().filter(|_| set.probes.is_some()));
        self.probes.extend(set.probes.take());
    }
}

/// A file, an offset in it, and whether the probe is on the return.
type UprobePoint = (RealInode, u64, bool);
/// A uprobe as the probes know it: its place, its target, its role bits, its hooks and its semaphore.
type UprobeKey = (UprobePoint, Slot, u16, [Hook; 2], Option<u64>);

impl UprobeSets {
    /// Makes at most `most` sets for the functions that are new, and one for what they share.
    pub fn arrange(&mut self, functions: &[(Slot, &UserFunction)], most: usize) -> Result<Removed> {
        self.users.clear();
        for &function in functions {
            for point in points(&[function])? {
                self.users.entry(uprobe(&point).0).or_default().insert(function.0);
            }
        }
        let mut wanted: BTreeSet<_> = points(functions)?.iter().map(uprobe).collect();
        let mut removed = Removed::default();
        for mut set in mem::take(&mut self.sets) {
            if set.uprobes.is_subset(&wanted) {
                wanted.retain(|uprobe| !set.uprobes.contains(uprobe));
                self.sets.push(Set { probes: set.probes, ..self.set_of(set.uprobes) });
            } else {
                removed.take_from(&mut set);
            }
        }
        let mut new = BTreeMap::<_, BTreeSet<_>>::new();
        for uprobe in wanted {
            let is_own = most == 1 || self.users[&uprobe.0].len() == 1;
            new.entry(is_own.then(|| uprobe.1.index() % most)).or_default().insert(uprobe);
        }
        for uprobes in new.into_values() {
            self.sets.push(self.set_of(uprobes));
        }
        Ok(removed)
    }

    /// Splits the sets that hold uprobes which no target in `probed` needs, so that those can stay
    /// out while the others are attached again.
    pub fn split(&mut self, probed: &BTreeSet<Slot>) -> Removed {
        let mut removed = Removed::default();
        for mut set in mem::take(&mut self.sets) {
            let is_needed = |uprobe: &UprobeKey| !self.users[&uprobe.0].is_disjoint(probed);
            // The uprobes that targets share are few, and not worth a gap.
            let is_spare = |it: &UprobeKey| !is_needed(it) && self.users[&it.0].len() == 1;
            if set.uprobes.iter().any(is_spare) && set.uprobes.iter().any(is_needed) {
                removed.take_from(&mut set);
                let (needed, others) = set.uprobes.into_iter().partition(is_needed);
                self.sets.extend([self.set_of(needed), self.set_of(others)]);
            } else {
                self.sets.push(set);
            }
        }
        removed
    }

    fn set_of(&self, uprobes: BTreeSet<UprobeKey>) -> Set {
        let users = uprobes.iter().filter_map(|it| self.users.get(&it.0)).flatten().copied();
        Set { users: users.collect(), uprobes, probes: None }
    }

    /// The detached sets that a target in `probed` needs.
    pub fn lacking(&mut self, probed: &BTreeSet<Slot>) -> Vec<&mut Set> {
        let is_lacking = |set: &&mut Set| set.probes.is_none() && !set.users.is_disjoint(probed);
        self.sets.iter_mut().filter(is_lacking).collect()
    }

    /// The probes that none of these targets needs.
    pub fn take_all_but(&mut self, probed: &BTreeSet<Slot>) -> Vec<Probes> {
        let unneeded = self.sets.iter_mut().filter(|set| set.users.is_disjoint(probed));
        unneeded.filter_map(|set| set.probes.take()).collect()
    }

    pub fn has_probes(&self) -> bool {
        self.sets.iter().any(|set| set.probes.is_some())
    }

    /// Whether the target has a set to itself, or can get one from [`Self::split`].
    pub fn can_go_alone(&self, slot: Slot) -> bool {
        let is_sole = |users: &BTreeSet<Slot>| users.iter().eq([&slot]);
        self.sets.iter().any(|set| is_sole(&set.users))
            || self.sets.len() < SETS_SPLIT_BELOW && self.users.values().any(is_sole)
    }
}

impl Set {
    pub fn among<'a>(&self, points: &[Point<'a>]) -> Vec<Point<'a>> {
        points.iter().filter(|point| self.uprobes.contains(&uprobe(point))).copied().collect()
    }
}

fn uprobe(point: &Point<'_>) -> UprobeKey {
    let place = (point.binary.real_inode(), point.offset, point.role.contains(Role::RETURNED));
    (place, point.slot, point.role.bits(), [point.hook, point.stray_hook], point.semaphore)
}
