//! Keeps uprobes in a command and its descendants, and in no other process.
//!
//! They inherit the events of the agent's main thread. This module tracks them all the same,
//! because newly opened events reach only later children, and because [`lineage`] needs anchors.

mod lineage;

use std::{
    collections::BTreeMap,
    mem, process,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::Result;
use lineage::{Lineage, News};

use super::listener::Listener;
use crate::{
    base::{Cpu, CpuSet, Monotonic, Process, Thread},
    perf::{self, Heirs, ProbeEvent, SidebandRings, Stamped, Subjects, UprobeEvent},
    perfdata::Task,
    sys::{open_files, sched},
};

/// The longest time that a fork takes, in nanoseconds. A fork that is under way while the parent
/// gets events gives the child none.
const LONGEST_FORK: u64 = 100_000_000;

pub struct Descendants {
    listener: Listener,
    state: Arc<Mutex<DescendantState>>,
}

/// A guard whose drop takes the uprobes from the descendants.
pub struct Tie {
    state: Arc<Mutex<DescendantState>>,
    key: usize,
}

struct DescendantState {
    rings: SidebandRings,
    /// Records that may have overtaken earlier ones in other rings.
    early: Vec<Stamped>,
    lineage: Lineage,
    /// The events of each [`Tie`], by its key.
    opened: BTreeMap<usize, Opened>,
    /// Processes that are forked up to this time need events of their own.
    late_until: Monotonic,
    has_gap: bool,
}

#[derive(Default)]
struct Opened {
    events: Vec<UprobeEvent>,
    inherited: Vec<ProbeEvent>,
    anchors: BTreeMap<Process, Vec<ProbeEvent>>,
}

impl Descendants {
    /// The thread that is to start the command.
    pub fn root() -> Task {
        Task { process: Process(process::id()), thread: Thread(process::id()) }
    }

    /// Follows the agent's later children, and also the `trees` of processes that run already.
    pub fn follow(online: &CpuSet, trees: &[Process]) -> Result<Self> {
        let state = Arc::new(Mutex::new(DescendantState {
            rings: SidebandRings::open(online, Subjects::Tasks)?,
            early: Vec::new(),
            lineage: Lineage::new(Self::root()),
            opened: BTreeMap::new(),
            late_until: Monotonic(0),
            has_gap: false,
        }));
        lock(&state).adopt_trees(trees.iter().copied(), perf::now());
        let (shared, needs_anchors) = (Arc::clone(&state), !UprobeEvent::stays_with_heirs());
        // Without the privilege, processes stay exposed for longer.
        let hurry = move || _ = needs_anchors.then(sched::insist_on_preempting);
        let listener = Listener::start(hurry, move || lock(&shared).catch_up())?;
        lock(&state).rings.events().try_for_each(|event| listener.listen_to(event))?;
        Ok(Self { listener, state })
    }

    /// Resumes tracking on a CPU that has come online.
    pub fn reopen(&self, cpu: Cpu) -> Result<()> {
        Ok(self.listener.listen_to(lock(&self.state).rings.reopen(cpu)?)?)
    }

    /// Takes events that the [root](Self::root) has opened for its children to inherit, and opens
    /// them for the descendants that are already alive.
    pub fn tie(&self, events: Vec<UprobeEvent>) -> Tie {
        let mut state = lock(&self.state);
        state.catch_up();
        let mut opened = Opened { events, ..Opened::default() };
        let threads: Vec<_> = state.lineage.threads().collect();
        for &thread in &threads {
            state.has_gap |= !opened.bequeath(thread);
        }
        for anchor in state.lineage.anchors().collect::<Vec<_>>() {
            state.has_gap |= !opened.anchor(anchor);
            state.lineage.set_anchored(anchor.process, perf::now());
        }
        let key = state.opened.last_key_value().map_or(0, |(last, _)| last + 1);
        state.opened.insert(key, opened);
        if !threads.is_empty() {
            state.late_until = Monotonic(perf::now().0 + LONGEST_FORK);
        }
        Tie { state: Arc::clone(&self.state), key }
    }

    /// Whether a process can have been without its uprobes since the last call.
    pub fn take_gap(&self) -> bool {
        let mut state = lock(&self.state);
        state.catch_up();
        mem::take(&mut state.has_gap)
    }

    pub fn alive(&self) -> Vec<Process> {
        let mut state = lock(&self.state);
        state.catch_up();
        state.lineage.anchors().map(|task| task.process).collect()
    }
}

impl Drop for Tie {
    fn drop(&mut self) {
        // Closing is slow, and so is done without the lock.
        let opened = lock(&self.state).opened.remove(&self.key);
        drop(opened);
    }
}

impl DescendantState {
    fn catch_up(&mut self) {
        loop {
            let now = perf::now();
            let mut records = mem::take(&mut self.early);
            records.extend(self.rings.drain());
            records.sort_by_key(|(time, _)| *time);
            self.early = records.split_off(records.partition_point(|(time, _)| *time <= now));
            for (time, record) in records {
                match record {
                    Some(record) => {
                        for news in self.lineage.advance(time, &record) {
                            self.heed(&news, time);
                        }
                    }
                    None => self.find_missed(time),
                }
            }
            if self.early.is_empty() {
                return;
            }
        }
    }

    fn heed(&mut self, news: &News, time: Monotonic) {
        match *news {
            News::Born(task) => {
                // By now the command has inherited the limit that it was meant to have.
                _ = open_files::allow(i32::MAX as usize);
                if time <= self.late_until {
                    self.bequeath(task.thread);
                }
                self.anchor(task);
            }
            News::Outlived(task) => self.anchor(task),
            News::Ended(task) if task.thread.is_running() => {
                // It has only lost its events, as a program does that gains privileges by `exec`.
                self.has_gap |= !self.opened.is_empty();
                self.lineage.adopt(task, (time, task.thread));
                self.bequeath(task.thread);
                self.anchor(task);
            }
            News::Ended(task) => {
                self.opened.values_mut().for_each(|it| _ = it.anchors.remove(&task.process));
            }
            News::EndedAgain => self.has_gap |= !self.opened.is_empty(),
            News::Doubt => {
                self.has_gap |= !self.opened.is_empty() && !UprobeEvent::stays_with_heirs();
            }
        }
    }

    /// After lost records, `/proc` shows the processes whose parents are still there.
    fn find_missed(&mut self, time: Monotonic) {
        let parents = self.lineage.anchors().map(|anchor| anchor.process);
        let children = parents.chain([Descendants::root().process]).flat_map(Process::children);
        self.adopt_trees(children.collect::<Vec<_>>().into_iter(), time);
    }

    fn adopt_trees(&mut self, roots: impl Iterator<Item = Process>, time: Monotonic) {
        let roots: Vec<_> = roots.filter(|&root| !self.lineage.has(root)).collect();
        for process in roots.into_iter().flat_map(Process::tree) {
            for thread in process.threads().into_iter().flatten() {
                let task = Task { process, thread };
                if self.lineage.adopt(task, (time, thread)) {
                    self.heed(&News::Born(task), time);
                }
            }
            self.heed(&News::Doubt, time);
        }
    }

    fn bequeath(&mut self, thread: Thread) {
        self.opened.values_mut().for_each(|opened| self.has_gap |= !opened.bequeath(thread));
    }

    fn anchor(&mut self, task: Task) {
        self.opened.values_mut().for_each(|opened| self.has_gap |= !opened.anchor(task));
        self.lineage.set_anchored(task.process, perf::now());
    }
}

/// Each method returns false if a running thread is left without the events.
impl Opened {
    fn bequeath(&mut self, thread: Thread) -> bool {
        let open = |event: &UprobeEvent| event.open_inherited(thread, Heirs::ThreadsAndProcesses);
        let opened = self.events.iter().map(open).collect::<Result<Vec<_>>>();
        opened.map(|opened| self.inherited.extend(opened)).is_ok() || !thread.is_running()
    }

    fn anchor(&mut self, Task { process, thread }: Task) -> bool {
        if UprobeEvent::stays_with_heirs() {
            return true;
        }
        let opened = self.events.iter().map(|it| it.open(Some(thread))).collect::<Result<Vec<_>>>();
        let is_whole = opened.is_ok() || !thread.is_running();
        self.anchors.insert(process, opened.unwrap_or_default());
        is_whole
    }
}

fn lock(state: &Mutex<DescendantState>) -> MutexGuard<'_, DescendantState> {
    state.lock().expect("nothing panics under this lock")
}
