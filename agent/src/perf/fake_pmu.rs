//! Takes the place of `perf_event_open` for counters in host tests, by the rules of Linux's perf core
//! and of its x86 driver. Each thread has a host of its own.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io::{self, Stdin},
    os::fd::{AsFd, BorrowedFd},
};

use agent_common::Reading;
use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_attr;

use crate::{base::Cpu, event::generic};

/// The raw codes of Intel's `slots`, which has a fixed counter, and of its metrics, which need none.
const SLOTS: u64 = 0x400;
const METRICS: std::ops::RangeInclusive<u64> = 0x8000..=0x8700;

#[derive(Default)]
pub struct FakeHost {
    /// The general counters of each CPU.
    pub counters: usize,
    /// How many of those another user has pinned, as the NMI watchdog does one.
    pub pinned_by_others: usize,
    /// How often a call had to interrupt the event's CPU.
    pub interrupts: usize,
    groups: BTreeMap<(Cpu, usize), Group>,
    opened: usize,
}

struct Group {
    is_pinned: bool,
    is_led_by_slots: bool,
    state: GroupState,
    /// The general counters that the leader and the members take.
    counters: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum GroupState {
    Off,
    On,
    /// It is pinned, and has found no room.
    Error,
}

thread_local! {
    pub static HOST: RefCell<FakeHost> = RefCell::default();
}

impl FakeHost {
    pub fn install(counters: usize, pinned_by_others: usize) {
        HOST.set(Self { counters, pinned_by_others, ..Self::default() });
    }

    /// The counters of a CPU that no pinned group holds.
    fn free(&self, cpu: Cpu) -> usize {
        let here = self.groups.range((cpu, 0)..=(cpu, usize::MAX)).map(|(_, group)| group);
        let pinned = here.filter(|group| group.is_pinned && group.state == GroupState::On);
        self.counters - self.pinned_by_others - pinned.map(|group| group.counters).sum::<usize>()
    }
}

pub struct FakeEvent {
    group: (Cpu, usize),
    leads: bool,
    counters: usize,
    /// Any descriptor will do.
    stdin: Stdin,
}

impl FakeEvent {
    pub fn open(
        attr: perf_event_attr,
        cpu: Option<Cpu>,
        leader: Option<&Self>,
    ) -> Result<Self, Errno> {
        let is_raw = attr.type_ == generic::RAW;
        let (is_slots, is_metric) =
            (is_raw && attr.config == SLOTS, is_raw && METRICS.contains(&attr.config));
        let counters = usize::from(attr.type_ != generic::SOFTWARE && !is_slots && !is_metric);
        HOST.with_borrow_mut(|host| {
            host.opened += 1;
            let key =
                leader.map_or((cpu.ok_or(Errno::EINVAL)?, host.opened), |leader| leader.group);
            let state = if attr.disabled() == 1 { GroupState::Off } else { GroupState::On };
            let new = Group {
                is_pinned: attr.pinned() == 1,
                is_led_by_slots: is_slots,
                state,
                counters: 0,
            };
            let group = host.groups.get(&key).unwrap_or(&new);
            // A group is checked against a PMU on which nothing else runs.
            let is_refused = group.counters + counters > host.counters
                || is_metric && !group.is_led_by_slots
                || leader.is_some() && new.is_pinned;
            if is_refused {
                return Err(Errno::EINVAL);
            }
            host.groups.entry(key).or_insert(new).counters += counters;
            Ok(Self { group: key, leads: leader.is_none(), counters, stdin: io::stdin() })
        })
    }

    #[expect(clippy::unnecessary_wraps, reason = "the real one can fail")]
    pub fn enable(&self) -> Result<(), Errno> {
        self.switch(|group, free| match group.state {
            GroupState::On => GroupState::On,
            _ if group.is_pinned && group.counters > free => GroupState::Error,
            _ => GroupState::On,
        });
        Ok(())
    }

    #[expect(clippy::unnecessary_wraps, reason = "the real one can fail")]
    pub fn disable(&self) -> Result<(), Errno> {
        self.switch(
            |group, _| if group.state == GroupState::On { GroupState::Off } else { group.state },
        );
        Ok(())
    }

    /// The count is 1 if the kernel would give the event any time on the PMU as things stand.
    #[expect(clippy::unnecessary_wraps, reason = "the real one can fail")]
    pub fn read(&self) -> io::Result<Option<Reading>> {
        Ok(HOST.with_borrow(|host| {
            let group = &host.groups[&self.group];
            let has_room = group.is_pinned || group.counters <= host.free(self.group.0);
            let count = (group.state == GroupState::On && has_room).into();
            (group.state != GroupState::Error).then(|| Reading { count, ..Reading::default() })
        }))
    }

    fn switch(&self, next: impl Fn(&Group, usize) -> GroupState) {
        HOST.with_borrow_mut(|host| {
            let free = host.free(self.group.0);
            let group = host.groups.get_mut(&self.group).expect("the leader is open");
            let state = next(group, free);
            host.interrupts += usize::from(std::mem::replace(&mut group.state, state) != state);
        });
    }
}

impl Drop for FakeEvent {
    fn drop(&mut self) {
        HOST.with_borrow_mut(|host| {
            if self.leads {
                host.groups.remove(&self.group);
            } else if let Some(group) = host.groups.get_mut(&self.group) {
                group.counters -= self.counters;
            }
        });
    }
}

impl AsFd for FakeEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stdin.as_fd()
    }
}
