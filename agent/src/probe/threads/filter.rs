//! Tells the probes whose calls to count.

use std::os::fd::AsFd;

use agent_common::threads::{Gate, TaskId};
use anyhow::{Context, Result};
use aya::maps::{Array, CgroupArray, HashMap, MapData};

use crate::{base::Slot, probe::object::Unlinked, targets::Filter};

/// How many threads a command and its descendants can have at once.
const COMMAND_THREADS: u32 = 32_768;
/// Room for the agent's own threads, which stay in the map for as long as they live.
const AGENT_THREADS: u32 = 64;

/// Each slot's gate, which says whose calls count. All start closed, so no call is half counted.
pub struct Gates {
    gates: std::sync::Mutex<Array<MapData, Gate>>,
    overflow: Array<MapData, u32>,
}

impl Gates {
    pub(super) fn new(object: &mut Unlinked, filter: &Filter, slots: u32) -> Result<Self> {
        let room = filter.ids().count().max(1) as u32;
        let mut ids: HashMap<_, TaskId, u8> = object.create("IDS", room)?.try_into()?;
        filter.ids().try_for_each(|id| ids.insert(id, 1, 0))?;
        let room = filter.cgroups.len().max(1) as u32;
        let mut cgroups: CgroupArray<_> = object.create("CGROUPS", room)?.try_into()?;
        for (index, cgroup) in (0..).zip(&filter.cgroups) {
            cgroups.set(index, cgroup.directory.as_fd(), 0).context("cannot filter by cgroup")?;
        }
        object.create("KIN", AGENT_THREADS + if filter.command { COMMAND_THREADS } else { 0 })?;
        Ok(Self {
            gates: Array::try_from(object.create("GATES", slots)?)?.into(),
            overflow: object.create("KIN_FULL", 1)?.try_into()?,
        })
    }

    pub fn set(&self, slot: Slot, gate: Gate) -> Result<()> {
        let mut gates = self.gates.lock().expect("nothing panics under this lock");
        gates.set(slot.0, gate, 0).context("cannot steer the probes")
    }

    /// Whether some of the command's threads are unknown to the filter.
    pub fn has_overflowed(&self) -> Result<bool> {
        Ok(self.overflow.get(&0, 0)? != 0)
    }
}
