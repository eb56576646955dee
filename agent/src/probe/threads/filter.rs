//! Tells the probes whose calls to count.

use std::os::fd::AsRawFd;

use agent_common::threads::Gate;
use anyhow::{Context, Result};

use crate::{
    base::Slot,
    sys::bpf::{Array, Unlinked},
    targets::ThreadFilter,
};

/// How many threads a command and its descendants can have at once.
const COMMAND_THREADS: u32 = 32_768;
/// Room for the agent's own threads, which stay in the map for as long as they live.
const AGENT_THREADS: u32 = 64;

/// Each slot's gate, which says whose calls count. All start closed, so no call is half counted.
pub struct Gates {
    gates: Array<Gate>,
    overflow: Array<u32>,
}

impl Gates {
    pub(super) fn new(object: &mut Unlinked, filter: &ThreadFilter, slots: u32) -> Result<Self> {
        let room = filter.ids().count().max(1) as u32;
        let ids = object.create("IDS", room)?;
        filter.ids().try_for_each(|id| ids.set(&id, &[1u8]))?;
        let room = filter.cgroups.len().max(1) as u32;
        let cgroups = object.create("CGROUPS", room)?;
        for (index, cgroup) in (0u32..).zip(&filter.cgroups) {
            cgroups
                .set(&index, &[cgroup.directory.as_raw_fd()])
                .context("cannot filter by cgroup")?;
        }
        object.create("KIN", AGENT_THREADS + if filter.command { COMMAND_THREADS } else { 0 })?;
        Ok(Self { gates: object.array("GATES", slots)?, overflow: object.array("KIN_FULL", 1)? })
    }

    pub fn set(&self, slot: Slot, gate: Gate) -> Result<()> {
        self.gates.set(slot.0, gate).context("cannot steer the probes")
    }

    /// Whether some of the command's threads are unknown to the filter.
    pub fn has_overflowed(&self) -> Result<bool> {
        Ok(self.overflow.get(0)? != 0)
    }
}
