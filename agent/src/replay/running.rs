//! Which thread ran on each CPU, and when. Pure.

use std::ops::Range;

use hashbrown::HashMap;

use crate::{
    base::{Cpu, Thread, Time},
    perfdata::{Switch, Task},
    symbol::{ALWAYS, Versions},
};

/// Up to this many switches are all kept, which also serves a recording whose SPE times go back.
const MOST_SWITCHES: usize = 1 << 16;

#[derive(Default)]
pub struct Running {
    cpus: HashMap<Cpu, Occupancy>,
    /// Whether switches were recorded. If not, only the threads that SPE started for are known.
    pub has_switches: bool,
}

#[derive(Default)]
struct Occupancy {
    threads: Versions<Option<Thread>>,
    /// When the last thread left, in a recording that does not see the next.
    left: Option<Time>,
}

impl Running {
    pub fn apply(&mut self, time: Time, cpu: Cpu, switch: Switch) {
        let Occupancy { threads, left } = self.cpus.entry(cpu).or_default();
        self.has_switches |= !matches!(switch, Switch::Started(_));
        let thread = |task: Option<Task>| task.map(|task| task.thread);
        let (from, to, start) = match switch {
            Switch::Between { from, to } => (thread(from), thread(to), time),
            // SPE runs on for a moment after a task's switch out, and starts a moment before its
            // switch in. So a record in between belongs to the nearer.
            Switch::In(Task { thread, .. }) => (
                Some(thread),
                Some(thread),
                left.map_or(time, |left| Time(left.0.midpoint(time.0.saturating_add(1)))),
            ),
            Switch::Out(Task { thread, .. }) | Switch::Started(Task { thread, .. }) => {
                (Some(thread), Some(thread), time)
            }
        };
        *left = matches!(switch, Switch::Out(_)).then_some(time);
        if threads.len() == 0 {
            threads.set(ALWAYS.start, from);
        }
        if threads.last().is_some_and(|(since, last)| last != to || since > start) {
            threads.set(start, to);
        }
    }

    /// The thread on `cpu`, or `None` if no switch was recorded there, and when that answer holds.
    #[expect(
        clippy::option_option,
        reason = "a switch may lead to a thread that has no id any more"
    )]
    pub fn at(&self, cpu: Cpu, time: Time) -> (Option<Option<Thread>>, Range<Time>) {
        self.cpus.get(&cpu).map_or((None, ALWAYS), |occupancy| occupancy.threads.at(time))
    }

    /// Drops old switches. A ring's records come in order, so none needs what precedes its last.
    pub fn forget(&mut self, reached: impl Iterator<Item = (Cpu, Time)>) {
        if self.cpus.values().map(|occupancy| occupancy.threads.len()).sum::<usize>()
            > MOST_SWITCHES
        {
            for (cpu, time) in reached.collect::<HashMap<_, _>>() {
                _ = self.cpus.entry(cpu).or_default().threads.forget_before(time);
            }
        }
    }
}
