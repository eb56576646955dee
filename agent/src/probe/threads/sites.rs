//! Gives each instruction one uprobe, however many targets start or end there.
//!
//! Two uprobes on one instruction run in no set order, which would close frames out of turn.

use std::collections::{BTreeMap, HashMap};

use agent_common::threads::{Role, Site};
use anyhow::{Context, Result};

use crate::{
    probe::Hook,
    spe::Address,
    symbol::RealInode,
    target::{Exits, Slot, UserFunction},
};

/// One uprobe.
#[derive(Clone, Copy)]
pub struct Point<'a> {
    /// The target that it belongs to.
    pub function: &'a UserFunction,
    pub slot: Slot,
    pub offset: u64,
    pub role: Role,
    /// The kind of hook that it is when it ends no call.
    pub stray_hook: Hook,
}

/// In the order of their files and targets, with the return probes last.
pub fn points<'a>(functions: &[(Slot, &'a UserFunction)]) -> Result<Vec<Point<'a>>> {
    let (mut points, mut on_return) = (BTreeMap::<(RealInode, Address), Point>::new(), Vec::new());
    for &(slot, function) in functions {
        let hook = Hook::of_user(function);
        let point = |address, role| {
            let offset =
                function.binary.offset_of(address).context("its code is not in its file")?;
            let is_own = function.owns(address) || hook == Hook::Uretprobe;
            let stray_hook = if is_own { hook } else { Hook::StrayUprobe };
            anyhow::Ok(Point { function, slot, offset, role, stray_hook })
        };
        let go = if function.is_go { Role::GO } else { Role::empty() };
        let repeats = if function.entry.repeats { Role::REPEATS } else { Role::empty() };
        let mut own = vec![(function.entry.address, Role::ENTRY | repeats | go)];
        match &function.exits {
            Exits::Instructions(exits) => own.extend(exits.iter().map(|&at| (at, Role::EXIT | go))),
            Exits::ReturnAddress => {
                on_return.push(point(function.start, Role::EXIT | Role::RETURNED)?);
            }
        }
        for (address, role) in own {
            let new = point(address, role)?;
            let old = points.entry((function.binary.real_inode(), address)).or_insert(new);
            let shared = if old.slot == slot { Role::empty() } else { Role::SHARED };
            let owner = if role.contains(Role::ENTRY) { new } else { *old };
            *old = Point { role: old.role | role | shared, ..owner };
        }
    }
    let mut points: Vec<_> = points.into_values().collect();
    points.sort_by_key(|point| (point.function.binary.real_inode(), point.slot));
    points.extend(on_return);
    Ok(points)
}

/// Deals uprobes out to as few events as can tell them apart: see [`Site::index`].
pub fn rows<T>(uprobes: impl IntoIterator<Item = T>, offset: impl Fn(&T) -> u64) -> Vec<Vec<T>> {
    let (mut rows, mut taken) = (Vec::<Vec<T>>::new(), HashMap::<u32, usize>::new());
    for uprobe in uprobes {
        let row = taken.entry(Site::index(0, offset(&uprobe))).or_default();
        rows.resize_with(rows.len().max(*row + 1), Vec::new);
        rows[*row].push(uprobe);
        *row += 1;
    }
    rows
}

#[cfg(test)]
mod tests {
    #[test]
    fn uprobes_at_the_same_place_in_their_pages_get_different_events() {
        let rows = super::rows([0x10, 0x14, 0x1010, 0x2014, 0x7010, 0x7018], |&offset| offset);
        assert_eq!(rows, [vec![0x10, 0x14, 0x7018], vec![0x1010, 0x2014], vec![0x7010]]);
    }
}
