//! Counts all that some tasks do, without probes, as `perf stat` does by default.

use std::fs::File;

use anyhow::Result;
use nix::errno::Errno;

use super::{group::event_attributes, perf_event::PerfEvent};
use crate::{
    base::{Process, Thread},
    event::{Event, Resolver, Unit},
    model::Total,
};

const EVENTS: &str =
    "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses";

pub enum TotalScope<'a> {
    /// The next program that this thread starts, and its descendants.
    Command,
    /// These threads, and whether those that they start count too.
    Threads(Vec<Thread>, bool),
    Cgroups(Vec<&'a File>),
    Everyone,
}

pub struct TotalCounters {
    events: Vec<(Event, Option<Vec<PerfEvent>>)>,
    /// With several kinds of core, an event is off while its task runs on another kind.
    is_hybrid: bool,
}

impl TotalCounters {
    pub const FILES_OF_A_THREAD: usize = 12;

    pub fn start(resolver: &Resolver<'_>, scope: &TotalScope<'_>) -> Result<Self> {
        let is_by_task = matches!(scope, TotalScope::Command | TotalScope::Threads(..));
        let clock = if is_by_task { "task-clock" } else { "cpu-clock" };
        let events = resolver.resolve(&[clock, EVENTS])?.events.into_iter();
        let events = events.map(|event| {
            let counters = open(&event, scope).ok();
            (event, counters)
        });
        Ok(Self { events: events.collect(), is_hybrid: resolver.pmus.cores().count() > 1 })
    }

    pub fn read(&self) -> Vec<Total> {
        let total = |(event, counters): &(Event, Option<Vec<PerfEvent>>)| {
            let readings = counters
                .as_ref()
                .and_then(|all| all.iter().map(|it| it.read().ok()?).collect::<Option<Vec<_>>>());
            let mut is_estimate = false;
            let counts = readings.map(|all| {
                let counts = all.into_iter().map(|it| match it.running {
                    _ if it.running >= it.enabled || self.is_hybrid => Some(it.count as f64),
                    0 => None,
                    running => {
                        is_estimate = true;
                        Some(it.count as f64 * it.enabled as f64 / running as f64)
                    }
                });
                counts.sum()
            });
            Total {
                label: event.label.clone(),
                count: counts.flatten(),
                is_time: event.unit == Unit::Clock,
                is_estimate,
            }
        };
        self.events.iter().map(total).collect()
    }
}

fn open(event: &Event, scope: &TotalScope<'_>) -> Result<Vec<PerfEvent>, Errno> {
    let mut attr = event_attributes(event);
    match scope {
        TotalScope::Command => {
            attr.set_disabled(1);
            attr.set_inherit(1);
            attr.set_enable_on_exec(1);
            Ok(vec![PerfEvent::open(attr, None, None)?])
        }
        TotalScope::Threads(threads, has_heirs) => {
            attr.set_inherit((*has_heirs).into());
            let opened = threads.iter().map(|thread| PerfEvent::open_in(attr, Process(thread.0)));
            opened.filter(|opened| !matches!(opened, Err(Errno::ESRCH))).collect()
        }
        TotalScope::Cgroups(cgroups) => {
            let pairs =
                cgroups.iter().flat_map(|cgroup| event.cpus.iter().map(move |cpu| (cgroup, cpu)));
            pairs.map(|(cgroup, cpu)| PerfEvent::open_in_cgroup(attr, cgroup, cpu)).collect()
        }
        TotalScope::Everyone => {
            event.cpus.iter().map(|cpu| PerfEvent::open(attr, Some(cpu), None)).collect()
        }
    }
}
