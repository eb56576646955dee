//! Splits the user functions' uprobes into sets that can be detached independently.

use std::collections::{BTreeMap, BTreeSet};

use agent_common::threads::Role;
use anyhow::Result;

use crate::{
    base::Slot,
    probe::{Hook, Point, Probes, points},
    symbol::RealInode,
    targets::UserFunction,
};

#[derive(Default)]
pub struct UprobeSets(Vec<Set>);

pub struct Set {
    uprobes: BTreeSet<UprobeKey>,
    /// The targets that need any of these uprobes.
    users: BTreeSet<Slot>,
    /// `None` while the set is detached.
    pub probes: Option<Probes>,
}

/// A file, an offset in it, and whether the probe is on the return.
type UprobePoint = (RealInode, u64, bool);
/// A uprobe as the probes know it: its place, its target, its role bits, its hooks and its semaphore.
type UprobeKey = (UprobePoint, Slot, u16, [Hook; 2], Option<u64>);

impl UprobeSets {
    /// Makes at most `most` sets for the functions that are new, and one for what they share.
    ///
    /// Returns the probes to detach first, and the targets that lose some of theirs for a moment.
    pub fn arrange(
        &mut self,
        functions: &[(Slot, &UserFunction)],
        most: usize,
    ) -> Result<(Vec<Probes>, BTreeSet<Slot>)> {
        let mut users = BTreeMap::<UprobePoint, BTreeSet<Slot>>::new();
        for &function in functions {
            for point in points(&[function])? {
                users.entry(uprobe(&point).0).or_default().insert(function.0);
            }
        }
        let users_of = |uprobes: &BTreeSet<UprobeKey>| -> BTreeSet<Slot> {
            uprobes.iter().filter_map(|it| users.get(&it.0)).flatten().copied().collect()
        };
        let mut wanted: BTreeSet<_> = points(functions)?.iter().map(uprobe).collect();
        let (mut outdated, mut disturbed) = (Vec::new(), BTreeSet::new());
        // Where each set makes a thread's context switches dearer, only one is calibrated.
        let is_outdated =
            |set: &mut Set| !set.uprobes.is_subset(&wanted) || most == 1 && set.uprobes != wanted;
        for set in self.0.extract_if(.., is_outdated) {
            disturbed.extend(set.users.iter().filter(|_| set.probes.is_some()));
            outdated.extend(set.probes);
        }
        for set in &mut self.0 {
            wanted.retain(|uprobe| !set.uprobes.contains(uprobe));
            set.users = users_of(&set.uprobes);
        }
        let mut new = BTreeMap::<_, BTreeSet<_>>::new();
        for uprobe in wanted {
            let is_own = most == 1 || users[&uprobe.0].len() == 1;
            new.entry(is_own.then(|| uprobe.1.index() % most)).or_default().insert(uprobe);
        }
        let set = |uprobes| Set { users: users_of(&uprobes), uprobes, probes: None };
        self.0.extend(new.into_values().map(set));
        Ok((outdated, disturbed))
    }

    /// The detached sets that a target in `probed` needs.
    pub fn lacking(&mut self, probed: &BTreeSet<Slot>) -> Vec<&mut Set> {
        let is_lacking = |set: &&mut Set| set.probes.is_none() && !set.users.is_disjoint(probed);
        self.0.iter_mut().filter(is_lacking).collect()
    }

    /// The probes that none of these targets needs.
    pub fn take_all_but(&mut self, probed: &BTreeSet<Slot>) -> Vec<Probes> {
        let unneeded = self.0.iter_mut().filter(|set| set.users.is_disjoint(probed));
        unneeded.filter_map(|set| set.probes.take()).collect()
    }

    pub fn has_probes(&self) -> bool {
        self.0.iter().any(|set| set.probes.is_some())
    }

    pub fn has_set_of(&self, slot: Slot) -> bool {
        self.0.iter().any(|set| set.users.iter().eq([&slot]))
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
