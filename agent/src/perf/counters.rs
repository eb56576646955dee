//! The selected events on each CPU.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::fd::{AsFd, BorrowedFd},
};

use agent_common::{MAX_EVENTS, Reading};
use anyhow::{Result, ensure};

use super::packing::{CounterSharing, GroupPacker, PackedCounters};
use crate::{
    base::{Cpu, CpuSet},
    event::{Event, EventId},
    profile::{MuxGroup, Places},
};

/// The counters of each CPU, in the order in which the probes read them.
pub struct CpuCounters {
    cpus: BTreeMap<Cpu, PackedCounters>,
    width: usize,
    /// The order of the events, if it is the same on every CPU.
    order: Option<BTreeSet<EventId>>,
    pub sharing: CounterSharing,
}

impl CpuCounters {
    /// Opens pinned groups that the agent rotates, for calls that stay on their CPU and are far
    /// shorter than a group's turn. No group runs until [`Self::take_turn`].
    pub fn taking_turns(events: &[Event], cpus: &CpuSet) -> Result<Self> {
        let mut all = Self::open(events, cpus, CounterSharing::Pinned)?;
        all.cpus.iter_mut().try_for_each(|(&cpu, packed)| packed.fill(cpu, all.width))?;
        Ok(all)
    }

    /// Gives each event the same index on every CPU, for calls that may migrate. An event stands
    /// still on a core of another PMU. Such a call may also outlast a turn, so the kernel
    /// multiplexes events that do not fit, and each call learns for how long they ran.
    pub fn aligned(events: &[Event], cpus: &CpuSet) -> Result<Self> {
        let mut all = Self::open(events, cpus, CounterSharing::Pinned)?;
        if all.turns() > 1 || !all.starved().is_empty() {
            drop(all);
            all = Self::open(events, cpus, CounterSharing::Multiplexed)?;
        }
        let opened: BTreeSet<_> =
            all.cpus().flat_map(|cpu| all.places(cpu).events).flatten().collect();
        ensure!(
            opened.len() <= MAX_EVENTS,
            "a call that can move is read for at most {MAX_EVENTS} events, on all kinds of core together; count fewer"
        );
        all.cpus.iter_mut().try_for_each(|(&cpu, packed)| packed.align(cpu, events, &opened))?;
        (all.width, all.order) = (opened.len(), Some(opened));
        Ok(all)
    }

    fn open(events: &[Event], cpus: &CpuSet, sharing: CounterSharing) -> Result<Self> {
        let cpus = cpus.iter().map(|cpu| Ok((cpu, GroupPacker::pack(cpu, events, sharing)?)));
        let cpus: BTreeMap<_, _> = cpus.collect::<Result<_>>()?;
        let width = cpus.values().map(|packed| packed.counters.len()).max().unwrap_or(0);
        Ok(Self { cpus, width, order: None, sharing })
    }

    /// Gives a CPU new counters, like those of `twin`. No turn runs until [`Self::take_turn`].
    pub fn reopen(&mut self, cpu: Cpu, twin: Cpu, events: &[Event]) -> Result<()> {
        if let Some(old) = self.cpus.get(&cpu) {
            old.stop();
        }
        let mut packed = GroupPacker::pack(cpu, events, self.sharing)?;
        match &self.order {
            Some(order) => packed.align(cpu, events, order)?,
            None => packed.fill(cpu, self.width)?,
        }
        ensure!(
            packed.places() == self.places(twin),
            "its free counters are not those of the start; stop other profilers, or start again"
        );
        self.cpus.insert(cpu, packed);
        Ok(())
    }

    /// The most turns that any CPU has.
    pub fn turns(&self) -> usize {
        self.cpus.values().map(|packed| packed.turns).fold(1, usize::max)
    }

    /// Stops the groups of the other turns, and then starts those of this one. A pinned group that
    /// has lost its counters to another user tries again.
    pub fn take_turn(&self, turn: MuxGroup) -> Result<()> {
        for PackedCounters { counters, turns, .. } in self.cpus.values() {
            let leaders = counters.iter().filter(|counter| counter.leads);
            let (starting, stopping): (Vec<_>, Vec<_>) =
                leaders.partition(|leader| leader.turn.is_none_or(|own| own == turn.among(*turns)));
            stopping.iter().try_for_each(|leader| leader.descriptor.disable())?;
            starting.iter().try_for_each(|leader| leader.descriptor.enable())?;
        }
        Ok(())
    }

    /// The events for which other users of the PMU have left no counter on some CPU.
    pub fn starved(&self) -> BTreeSet<EventId> {
        self.cpus.values().flat_map(|packed| &packed.starved).copied().collect()
    }

    /// How many counters each CPU has.
    pub fn width(&self) -> usize {
        self.width
    }

    pub fn cpus(&self) -> impl Iterator<Item = Cpu> + '_ {
        self.cpus.keys().copied()
    }

    pub fn places(&self, cpu: Cpu) -> Places {
        self.cpus[&cpu].places()
    }

    /// A bit for each counter that holds a `wanted` event, on any CPU.
    pub fn mask(&self, wanted: impl Fn(EventId) -> bool) -> u32 {
        self.cpus().fold(0, |mask, cpu| mask | self.places(cpu).mask(&wanted))
    }

    pub fn descriptors(&self, cpu: Cpu) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cpus[&cpu].counters.iter().map(|counter| counter.descriptor.as_fd())
    }

    /// Reads a CPU's counters from user space.
    pub fn read(&self, cpu: Cpu) -> Result<Vec<Option<Reading>>> {
        self.cpus[&cpu].counters.iter().map(|counter| Ok(counter.descriptor.read()?)).collect()
    }
}

impl Drop for CpuCounters {
    fn drop(&mut self) {
        self.cpus.values().for_each(PackedCounters::stop);
    }
}
