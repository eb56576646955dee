//! Tells the probes whose calls to count.

use std::{collections::HashSet, os::fd::AsRawFd};

use agent_common::threads::Gate;
use anyhow::{Context, Result};

use crate::{
    base::Slot,
    sys::bpf::{Array, Map, Unlinked},
    targets::ThreadFilter,
};

/// How many threads a command and its descendants can have at once.
const COMMAND_THREADS: u32 = 32_768;
/// Room for the agent's own threads, which stay in the map for as long as they live.
const AGENT_THREADS: u32 = 64;

/// Each slot's gate, which says whose calls count. All start closed, so no call is half counted.
pub struct Gates {
    by_slot: Array<Gate>,
    overflow: Array<u32>,
    ids: Map,
}

impl Gates {
    pub(super) fn new(object: &mut Unlinked, filter: &ThreadFilter, slots: u32) -> Result<Self> {
        let kin = if filter.command || filter.is_tree { COMMAND_THREADS } else { 0 };
        let room = if filter.is_tree { kin } else { filter.ids().count().max(1) as u32 };
        let ids = object.create("IDS", room)?;
        let room = filter.cgroups.len().max(1) as u32;
        let cgroups = object.create("CGROUPS", room)?;
        for (index, cgroup) in (0u32..).zip(&filter.cgroups) {
            cgroups
                .set(&index, &[cgroup.directory.as_raw_fd()])
                .context("cannot filter by cgroup")?;
        }
        object.create("KIN", AGENT_THREADS + kin)?;
        Ok(Self {
            by_slot: object.array("GATES", slots)?,
            overflow: object.array("KIN_FULL", 1)?,
            ids,
        })
    }

    /// Lists the filter's processes and threads. Forks must be followed by now: a tree is searched
    /// until it has no process that its parent's listing came too late for.
    pub(super) fn list(&self, filter: &ThreadFilter) -> Result<()> {
        const MOST_SEARCHES: usize = 4;
        let mut listed = HashSet::new();
        for _ in 0..MOST_SEARCHES {
            let new: Vec<_> = filter.ids().filter(|&id| listed.insert(id)).collect();
            new.iter()
                .try_for_each(|id| self.ids.set(id, &[1u8]))
                .context("cannot filter by process")?;
            if new.is_empty() {
                break;
            }
        }
        Ok(())
    }

    pub fn set(&self, slot: Slot, gate: Gate) -> Result<()> {
        self.by_slot.set(slot.0, gate).context("cannot steer the probes")
    }

    /// Whether some of the command's threads are unknown to the filter.
    pub fn has_overflowed(&self) -> Result<bool> {
        Ok(self.overflow.get(0)? != 0)
    }
}
