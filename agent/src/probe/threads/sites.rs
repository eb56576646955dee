//! Gives each instruction one uprobe, however many targets start or end there.
//!
//! Two uprobes on one instruction run in no set order, which would close frames out of turn.

use std::collections::BTreeMap;

use agent_common::threads::Role;

use crate::{
    spe::{Address, Thread},
    symbol::RealInode,
    target::{Exits, Slot, UserFunction},
};

#[derive(Default)]
pub struct UserSites {
    sites: BTreeMap<(RealInode, Address), (Slot, Role)>,
    /// A thread of each process that gets uprobes. If there are none, all processes do.
    pub anchors: Vec<Thread>,
}

impl UserSites {
    pub fn of<'a>(
        functions: impl IntoIterator<Item = (Slot, &'a UserFunction)>,
        anchors: Vec<Thread>,
    ) -> Self {
        let mut sites = Self { sites: BTreeMap::new(), anchors };
        for (slot, function) in functions {
            let (file, entry) = (function.binary.real_inode(), function.entry);
            let go = if function.is_go { Role::GO } else { Role::empty() };
            let repeats = if entry.repeats { Role::REPEATS } else { Role::empty() };
            sites.add(file, entry.address, slot, Role::ENTRY | repeats | go);
            if let Exits::Instructions(exits) = &function.exits {
                for &exit in exits {
                    sites.add(file, exit, slot, Role::EXIT | go);
                }
            }
        }
        sites
    }

    fn add(&mut self, file: RealInode, address: Address, slot: Slot, role: Role) {
        let (owner, roles) = self.sites.entry((file, address)).or_insert((slot, role));
        *roles |= if *owner == slot { role } else { role | Role::SHARED };
        if role.contains(Role::ENTRY) {
            *owner = slot;
        }
    }

    /// The sites that `slot` is to attach.
    pub(super) fn owned_by(&self, slot: Slot) -> impl Iterator<Item = (Address, Role)> {
        let owned = self.sites.iter().filter(move |(_, (owner, _))| *owner == slot);
        owned.map(|(&(_, address), &(_, role))| (address, role))
    }
}
