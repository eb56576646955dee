//! Opens events, alone and in groups.

use anyhow::Result;
use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_attr;

#[cfg(test)]
use super::fake_pmu::FakeEvent as PerfEvent;
#[cfg(not(test))]
use super::perf_event::PerfEvent;
use super::perf_event::{attributes, attributes_of, explain};
use crate::{
    base::Cpu,
    event::{Event, EventCode, EventId, Modifiers, generic},
};

/// Errors that mean that the host lacks an event, which is no reason to stop.
pub(super) const UNSUPPORTED: [Errno; 5] =
    [Errno::ENOENT, Errno::EINVAL, Errno::EOPNOTSUPP, Errno::ENOSYS, Errno::ENXIO];

/// Events that the user wants scheduled together, or one event.
pub type SchedulingUnit<'a> = [(EventId, &'a Event)];

pub struct Counter {
    /// `None` for a filler, a dummy event that gives every CPU the same number of counters.
    pub event: Option<EventId>,
    pub descriptor: PerfEvent,
    /// The turn in which the counter runs, or `None` if it is always on.
    pub turn: Option<usize>,
    pub leads: bool,
}

impl Counter {
    pub fn filler(cpu: Cpu, event: Option<EventId>) -> Result<Self> {
        Ok(Self { event, descriptor: open_dummy(cpu, PerfEvent::open)?, turn: None, leads: true })
    }
}

/// Opens an event that counts nothing.
pub fn open_dummy<E>(
    cpu: Cpu,
    open: impl Fn(perf_event_attr, Option<Cpu>, Option<&E>) -> Result<E, Errno>,
) -> Result<E> {
    open(attributes_of(EventCode::DUMMY), Some(cpu), None)
        .map_err(|errno| explain(errno, "the dummy event", cpu))
}

/// Counters that the kernel schedules together. The first leads.
pub struct CounterGroup {
    pub counters: Vec<Counter>,
    cpu: Cpu,
    is_pinned: bool,
}

impl CounterGroup {
    pub fn new(cpu: Cpu, is_pinned: bool) -> Self {
        Self { counters: Vec::new(), cpu, is_pinned }
    }

    /// Adds the events of `unit` that the CPU supports, and leaves the group running. Adds none,
    /// and returns false, if they do not fit beside the others.
    pub fn add(&mut self, unit: &SchedulingUnit<'_>) -> Result<bool> {
        let before = self.counters.len();
        self.stop()?;
        let fits = self.open(unit)? && self.start()?;
        if !fits {
            self.counters.truncate(before);
            self.start()?;
        }
        Ok(fits)
    }

    pub fn stop(&self) -> Result<()> {
        Ok(self.leader().map_or(Ok(()), PerfEvent::disable)?)
    }

    fn open(&mut self, unit: &SchedulingUnit<'_>) -> Result<bool> {
        for (nth, &(id, event)) in unit.iter().enumerate() {
            let leads = self.counters.is_empty();
            match self.open_event(event, self.leader())? {
                Some(descriptor) => {
                    self.counters.push(Counter { event: Some(id), descriptor, turn: None, leads });
                }
                None if !leads && self.would_open_apart(event, unit[..nth].first())? => {
                    return Ok(false);
                }
                None => {}
            }
        }
        Ok(true)
    }

    /// Whether an event opens outside this group: alone, or else behind the `first` of its unit.
    /// Intel's top-down metrics open only in a group that `slots` leads.
    fn would_open_apart(&self, event: &Event, first: Option<&(EventId, &Event)>) -> Result<bool> {
        if self.open_event(event, None)?.is_some() {
            return Ok(true);
        }
        let leader = first.map(|(_, first)| self.open_event(first, None)).transpose()?.flatten();
        leader.map_or(Ok(false), |leader| Ok(self.open_event(event, Some(&leader))?.is_some()))
    }

    /// A group opens if it would fit on an idle PMU. Only running a pinned one shows whether it
    /// fits beside what others have pinned, such as the NMI watchdog.
    fn start(&self) -> Result<bool> {
        let Some(leader) = self.leader() else { return Ok(true) };
        leader.enable()?;
        Ok(!self.is_pinned || leader.read()?.is_some())
    }

    fn leader(&self) -> Option<&PerfEvent> {
        self.counters.first().map(|leader| &leader.descriptor)
    }

    fn open_event(&self, event: &Event, leader: Option<&PerfEvent>) -> Result<Option<PerfEvent>> {
        let (cpu, mut attr) = (self.cpu, event_attributes(event));
        if leader.is_none() {
            attr.set_disabled(1);
            attr.set_pinned(self.is_pinned.into());
            attr.set_exclusive(event.modifiers.contains(Modifiers::EXCLUSIVE).into());
        }
        let mut result = PerfEvent::open(attr, Some(cpu), leader);
        let names_pmu =
            [generic::HARDWARE, generic::CACHE].contains(&event.kind) && attr.config >> 32 != 0;
        if names_pmu && matches!(result, Err(Errno::ENOENT)) {
            // Before Linux 6.6, Arm's PMUs are chosen by the CPU alone.
            attr.config &= u64::from(u32::MAX);
            result = PerfEvent::open(attr, Some(cpu), leader);
        }
        let guests_excluded_by_default =
            !event.modifiers.intersects(Modifiers::GUEST | Modifiers::HOST);
        if guests_excluded_by_default && matches!(result, Err(Errno::EINVAL | Errno::EOPNOTSUPP)) {
            // Some PMUs can exclude nothing.
            attr.set_exclude_guest(0);
            result = PerfEvent::open(attr, Some(cpu), leader);
        }
        match result {
            Ok(descriptor) => Ok(Some(descriptor)),
            Err(errno) if UNSUPPORTED.contains(&errno) => Ok(None),
            Err(errno) => Err(explain(errno, &event.label, cpu)),
        }
    }
}

/// Whether this thread could count a generic event. `None` on other errors, such as no permission.
pub fn is_supported(kind: u32, config: u64) -> Option<bool> {
    let mut attr = attributes_of(EventCode { kind, config });
    attr.set_disabled(1);
    attr.set_exclude_kernel(1);
    match super::perf_event::PerfEvent::open(attr, None, None) {
        Ok(_) => Some(true),
        Err(errno) => UNSUPPORTED.contains(&errno).then_some(false),
    }
}

pub(super) fn event_attributes(event: &Event) -> perf_event_attr {
    let modifiers = event.modifiers;
    let has = |modifier| modifiers.contains(modifier);
    let mut attr = attributes(event.kind, event.config);
    attr.set_exclude_user(modifiers.excludes(Modifiers::USER).into());
    attr.set_exclude_kernel(modifiers.excludes(Modifiers::KERNEL).into());
    attr.set_exclude_hv(modifiers.excludes(Modifiers::HYPERVISOR).into());
    attr.set_exclude_guest((!has(Modifiers::GUEST)).into());
    attr.set_exclude_host((has(Modifiers::GUEST) && !has(Modifiers::HOST)).into());
    attr.set_exclude_idle(has(Modifiers::NOT_IDLE).into());
    attr
}
