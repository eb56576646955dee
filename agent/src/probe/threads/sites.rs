//! Gives each instruction one uprobe, however many targets start or end there.
//!
//! Two uprobes on one instruction run in no set order, which would close frames out of turn.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use agent_common::threads::{Epilogue, Role, Site};
use anyhow::{Context, Result};

use crate::{
    base::{Address, Slot},
    probe::Hook,
    symbol::{Binary, RealInode},
    targets::{Exits, ExtraProbe, UserFunction, UserPoint},
};

/// One uprobe.
#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub binary: &'a Arc<Binary>,
    /// The target that the uprobe belongs to, and that target's kind of hook.
    pub slot: Slot,
    pub hook: Hook,
    pub offset: u64,
    pub role: Role,
    /// See [`Site::skipped`].
    pub skipped: u8,
    pub epilogue: Epilogue,
    /// `Some` at a span's point: the file offset of its USDT semaphore, or 0.
    pub semaphore: Option<u64>,
    /// The kind of hook that a hit is charged as when it ends no call.
    pub stray_hook: Hook,
}

/// The uprobes for `functions`, in order of file and target, with the return probes last.
pub fn points<'a>(functions: &[(Slot, &'a UserFunction)]) -> Result<Vec<Point<'a>>> {
    let (mut points, mut on_return) = (BTreeMap::<(RealInode, Address), Point>::new(), Vec::new());
    let point = |(slot, function): (Slot, &UserFunction),
                 binary: &'a Arc<Binary>,
                 address,
                 role,
                 stray_hook| {
        let offset = binary.offset_of(address).context("its code is not in its file")?;
        let is_own = Arc::ptr_eq(binary, &function.binary);
        let early = function.early_exits.iter().find(|early| is_own && early.address == address);
        anyhow::Ok(Point {
            binary,
            slot,
            hook: Hook::of_user(function),
            skipped: early.map_or(function.skipped, |early| early.operand),
            epilogue: early.map_or(Epilogue::NONE, |early| early.epilogue),
            semaphore: None,
            offset,
            role,
            stray_hook,
        })
    };
    let implementations = functions.iter().flat_map(|&(slot, target)| {
        target.implementations().map(move |function| (slot, function, Hook::of_user(target)))
    });
    for (slot, function, hook) in implementations {
        let binary = &function.binary;
        let go = if function.is_go { Role::GO } else { Role::empty() };
        let entry = function.entry;
        let mut own = vec![if function.entry_repeats() {
            (entry.address, Role::ENTRY | Role::REPEATS, Hook::stray(entry.is_emulated))
        } else {
            (entry.address, Role::ENTRY, hook)
        }];
        let exit = |&at: &Address| match function.jumps.iter().find(|jump| jump.address == at) {
            Some(jump) => (at, Role::JUMP, Hook::stray(jump.is_emulated)),
            None if function.early_exits.iter().any(|early| early.address == at) => {
                (at, Role::EXIT, Hook::SteppedStray)
            }
            None if function.owns(at) => (at, Role::EXIT, hook),
            None => (at, Role::EXIT, Hook::STRAY_RETURN),
        };
        match &function.exits {
            Exits::Instructions(exits) => own.extend(exits.iter().map(exit)),
            Exits::Span(_) => own.clear(),
            Exits::ReturnAddress => {
                let role = Role::EXIT | Role::RETURNED;
                on_return.push(point((slot, function), binary, function.start, role, hook)?);
            }
        }
        for (address, role, stray_hook) in own {
            let new = point((slot, function), binary, address, role | go, stray_hook)?;
            let new = Point { hook, ..new };
            let old = points.entry((binary.real_inode(), address)).or_insert(new);
            let shared = if old.slot == slot { Role::empty() } else { Role::SHARED };
            let owner = if role.contains(Role::ENTRY) { new } else { *old };
            // A thread that hits it outside a call pays for the one trap alone.
            let stray_hook = old.stray_hook.max(stray_hook);
            *old = Point { role: old.role | new.role | shared, stray_hook, ..owner };
        }
    }
    for &(slot, function) in functions {
        for &ExtraProbe { ref binary, spot, role } in &function.extra_probes {
            let stray_hook = Hook::stray(spot.is_emulated);
            let new = point((slot, function), binary, spot.address, role, stray_hook)?;
            let old = points.entry((binary.real_inode(), spot.address)).or_insert(new);
            // A return site has another mark than an exit on the same instruction would.
            if role != Role::RETURN_SITE {
                old.role |= role;
            }
        }
    }
    for &(slot, function) in functions {
        for &UserPoint { ref binary, passed, semaphore, .. } in function.span_points() {
            let hook = Hook::of_point(passed);
            let new = point((slot, function), binary, passed.address(), Role::empty(), hook)?;
            let old = points.entry((binary.real_inode(), passed.address()));
            let old = old.or_insert(Point { hook, ..new });
            old.semaphore = old.semaphore.max(Some(semaphore));
        }
    }
    let mut points: Vec<_> = points.into_values().collect();
    points.sort_by_key(|point| (point.binary.real_inode(), point.slot));
    points.extend(on_return);
    Ok(points)
}

/// Spreads uprobes over as few events as can tell them apart: see [`Site::index`].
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
