//! Fits events on one CPU's counters.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::group::{Counter, CounterGroup, SchedulingUnit};
use crate::{
    base::Cpu,
    event::{Event, EventId, Modifiers},
    profile::Places,
};

/// How events that need a hardware counter get one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CounterSharing {
    /// Events go in as few pinned groups as hold them, and the agent runs the groups in turns. The
    /// kernel never multiplexes those.
    Pinned,
    /// The kernel multiplexes them as it sees fit.
    Multiplexed,
}

pub struct GroupPacker {
    cpu: Cpu,
    sharing: CounterSharing,
    always_on: Vec<Counter>,
    /// The group of each turn. Only the last is running.
    turns: Vec<CounterGroup>,
    /// Whether the last turn wants the PMU to itself.
    is_exclusive: bool,
    /// Events for which other users of the PMU have left no counter.
    starved: Vec<EventId>,
}

/// One CPU's counters, all of whose turns are stopped.
pub struct PackedCounters {
    pub counters: Vec<Counter>,
    pub turns: usize,
    pub starved: Vec<EventId>,
}

impl PackedCounters {
    /// Adds dummy events until there are `width` counters.
    pub fn fill(&mut self, cpu: Cpu, width: usize) -> Result<()> {
        while self.counters.len() < width {
            self.counters.push(Counter::filler(cpu, None)?);
        }
        Ok(())
    }

    /// Arranges the counters as in `order`, with a dummy event for each that this CPU lacks.
    pub fn align(&mut self, cpu: Cpu, events: &[Event], order: &BTreeSet<EventId>) -> Result<()> {
        let mut here: BTreeMap<_, _> =
            self.counters.drain(..).map(|counter| (counter.event, counter)).collect();
        for &id in order {
            let foreign = Some(id).filter(|id| !events[id.0].cpus.contains(cpu));
            self.counters
                .push(here.remove(&Some(id)).map_or_else(|| Counter::filler(cpu, foreign), Ok)?);
        }
        Ok(())
    }

    pub fn places(&self) -> Places {
        let Self { counters, turns, starved } = self;
        let running_in = |turn| {
            let running = counters.iter().map(|counter| counter.turn.is_none_or(|own| own == turn));
            running.enumerate().fold(0, |mask, (place, runs)| mask | u32::from(runs) << place)
        };
        Places {
            events: counters.iter().map(|counter| counter.event).collect(),
            turns: (0..(*turns).max(1)).map(running_in).collect(),
            starved: starved.clone(),
        }
    }

    /// Disables all groups. The probes' map keeps the events open until the kernel frees it, some
    /// time after the run, and until then they would keep their counters from others.
    pub fn stop(&self) {
        for leader in self.counters.iter().filter(|counter| counter.leads) {
            // An event that cannot be disabled is closed with the map.
            let _ = leader.descriptor.disable();
        }
    }
}

impl GroupPacker {
    /// Leaves out the events that the CPU does not support.
    pub fn pack(cpu: Cpu, events: &[Event], sharing: CounterSharing) -> Result<PackedCounters> {
        let (always_on, turns, starved) = Default::default();
        let mut packer = Self { cpu, sharing, always_on, turns, is_exclusive: false, starved };
        let events = (0..).map(EventId).zip(events);
        let mut here: Vec<_> = events.filter(|(_, event)| event.cpus.contains(cpu)).collect();
        // A metric's group can take in events that were named far apart.
        here.sort_by_key(|(id, event)| event.group.unwrap_or(id.0));
        let mut units: Vec<_> =
            here.chunk_by(|(_, a), (_, b)| a.group.is_some() && a.group == b.group).collect();
        // The turns must fit beside what is always on, and `slots` must lead its turn.
        units.sort_by_key(|unit| (!has(unit, Modifiers::PINNED), !unit[0].1.is_slots()));
        units.into_iter().try_for_each(|unit| packer.place(unit))?;

        let Self { always_on: mut counters, turns, starved, .. } = packer;
        if let Some(last) = turns.last() {
            last.stop()?;
        }
        let count = turns.len();
        for (turn, group) in turns.into_iter().enumerate() {
            counters
                .extend(group.counters.into_iter().map(|one| Counter { turn: Some(turn), ..one }));
        }
        Ok(PackedCounters { counters, turns: count, starved })
    }

    fn place(&mut self, unit: &SchedulingUnit<'_>) -> Result<()> {
        let takes_turns = self.sharing == CounterSharing::Pinned
            && !has(unit, Modifiers::PINNED)
            && unit.iter().any(|(_, event)| event.can_be_multiplexed());
        if if takes_turns { self.place_in_turn(unit)? } else { self.place_alone(unit)? } {
            return Ok(());
        }
        match unit {
            [(id, _)] => self.starved.push(*id),
            _ if has(unit, Modifiers::WEAK) => {
                unit.chunks(1).try_for_each(|one| self.place(one))?;
            }
            _ => bail!(
                "the group that starts with {} does not fit on the free counters of CPU {}: \
                 split it, or add :W to let it be multiplexed",
                unit[0].1.label,
                self.cpu
            ),
        }
        Ok(())
    }

    fn place_alone(&mut self, unit: &SchedulingUnit<'_>) -> Result<bool> {
        // Only a pinned event fails to be read once its CPU has been offline. Others stand still.
        let needs_no_counter = !unit.iter().any(|(_, event)| event.can_be_multiplexed());
        let is_pinned = needs_no_counter || has(unit, Modifiers::PINNED);
        // The kernel would open a group that leaves the NMI watchdog no counter, and never run it.
        if !is_pinned && unit.len() > 1 && !CounterGroup::new(self.cpu, true).add(unit)? {
            return Ok(false);
        }
        let mut group = CounterGroup::new(self.cpu, is_pinned);
        let fits = group.add(unit)?;
        self.always_on.extend(group.counters);
        Ok(fits)
    }

    fn place_in_turn(&mut self, unit: &SchedulingUnit<'_>) -> Result<bool> {
        let is_exclusive = has(unit, Modifiers::EXCLUSIVE);
        if let Some(last) = self.turns.last_mut() {
            if !is_exclusive && !self.is_exclusive && last.add(unit)? {
                return Ok(true);
            }
            last.stop()?;
        }
        let mut group = CounterGroup::new(self.cpu, true);
        let fits = group.add(unit)?;
        if !group.counters.is_empty() {
            self.turns.push(group);
            self.is_exclusive = is_exclusive;
        }
        Ok(fits)
    }
}

/// Whether events can be on the counters at the same time. A failure to try shows again later.
pub fn fit_together(events: &[&Event]) -> bool {
    let narrowest =
        events.iter().filter(|it| it.can_be_multiplexed()).min_by_key(|it| it.cpus.len());
    let Some(cpu) = narrowest.and_then(|event| event.cpus.iter().next()) else { return true };
    let here = events.iter().copied().filter(|event| event.cpus.contains(cpu));
    let unit: Vec<_> = (0..).map(EventId).zip(here).collect();
    CounterGroup::new(cpu, true).add(&unit).unwrap_or(true)
}

fn has(unit: &SchedulingUnit<'_>, modifier: Modifiers) -> bool {
    unit.iter().any(|(_, event)| event.modifiers.contains(modifier))
}
