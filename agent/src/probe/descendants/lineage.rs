//! Which tasks descend from the agent, and whether any can have been without its uprobes. Pure.
//!
//! Where tasks swap their inherited events, each process is *anchored*: the agent opens an event of
//! its own on one of its threads. That thread then swaps no more, nor do its later children. Until
//! then the process is exposed, and loses its uprobes if a task that it can swap with ends.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{
    base::{Monotonic, Process, Thread},
    perfdata::{Sideband, Task},
};

/// Identifies tasks that can swap events with each other, by the fork time and id of the first.
type Family = (Monotonic, Thread);

/// How many ended processes are remembered. One that has lost its events is found out soon.
const ENDED_KEPT: usize = 256;

pub struct Lineage {
    agent: Task,
    processes: BTreeMap<Process, Descendant>,
    /// The processes that were not anchored at the time of the last record.
    exposed: BTreeSet<Process>,
    ended: VecDeque<Process>,
}

struct Descendant {
    threads: BTreeMap<Thread, Family>,
    anchor: Thread,
    anchored: Option<Monotonic>,
}

/// What a record asks of the agent.
#[derive(Debug, PartialEq, Eq)]
pub enum News {
    Born(Task),
    /// The anchor thread of a process has ended, and this thread is the next anchor.
    Outlived(Task),
    /// The last thread of a process has ended, or has lost its events.
    Ended(Task),
    /// A process has exited after `Ended`, so it had only lost its events, and ran on without them.
    EndedAgain,
    /// A task has ended that could have had an exposed process's event.
    Doubt,
}

impl Lineage {
    pub fn new(agent: Task) -> Self {
        let (processes, exposed, ended) = Default::default();
        Self { agent, processes, exposed, ended }
    }

    pub fn anchors(&self) -> impl Iterator<Item = Task> {
        self.processes.iter().map(|(&process, member)| Task { process, thread: member.anchor })
    }

    pub fn threads(&self) -> impl Iterator<Item = Thread> {
        self.processes.values().flat_map(|member| member.threads.keys().copied())
    }

    pub fn has(&self, process: Process) -> bool {
        self.processes.contains_key(&process)
    }

    pub fn set_anchored(&mut self, process: Process, now: Monotonic) {
        if let Some(member) = self.processes.get_mut(&process) {
            member.anchored.get_or_insert(now);
        }
    }

    /// Takes the records of the whole host, in order.
    pub fn advance(&mut self, time: Monotonic, record: &Sideband) -> Vec<News> {
        let processes = &self.processes;
        self.exposed.retain(|process| processes.get(process).is_some_and(|it| it.is_exposed(time)));
        match *record {
            Sideband::Fork { parent, child, .. } => Vec::from_iter(self.fork(time, parent, child)),
            Sideband::Exit(task) => self.exit(task),
            Sideband::Comm { task, by_exec: true, .. } => Vec::from_iter(self.exec(task)),
            _ => Vec::new(),
        }
    }

    /// Adds a task, and returns whether its process is new.
    pub fn adopt(&mut self, task: Task, family: Family) -> bool {
        let is_new = !self.has(task.process);
        let new = || Descendant { threads: BTreeMap::new(), anchor: task.thread, anchored: None };
        self.processes.entry(task.process).or_insert_with(new).threads.insert(task.thread, family);
        self.exposed.extend(is_new.then_some(task.process));
        is_new
    }

    fn fork(&mut self, time: Monotonic, parent: Task, child: Task) -> Option<News> {
        self.ended.retain(|&process| process != child.process);
        let own = (time, child.thread);
        let family = if parent == self.agent {
            (child.process != parent.process).then_some(own)?
        } else {
            let member = self.processes.get(&parent.process)?;
            let is_anchored = member.anchor == parent.thread && !member.is_exposed(time);
            member.threads.get(&parent.thread).copied().filter(|_| !is_anchored).unwrap_or(own)
        };
        self.adopt(child, family).then_some(News::Born(child))
    }

    fn exit(&mut self, Task { process, thread }: Task) -> Vec<News> {
        let Some(member) = self.processes.get_mut(&process) else {
            return Vec::from_iter(self.ended.contains(&process).then_some(News::EndedAgain));
        };
        let (family, mut news) = (member.threads.remove(&thread), Vec::new());
        match member.threads.keys().next() {
            None => {
                self.processes.remove(&process);
                self.ended.push_front(process);
                self.ended.truncate(ENDED_KEPT);
                news.push(News::Ended(Task { process, thread }));
            }
            Some(&next) if member.anchor == thread => {
                member.anchor = next;
                news.push(News::Outlived(Task { process, thread: next }));
            }
            Some(_) => {}
        }
        let mut exposed = self.exposed.iter().filter_map(|process| self.processes.get(process));
        let is_at_risk = exposed.any(|other| other.threads.get(&other.anchor) == family.as_ref());
        news.extend(is_at_risk.then_some(News::Doubt));
        news
    }

    /// The thread that has called `exec` is now the only one, and has the leader's id.
    fn exec(&mut self, task: Task) -> Option<News> {
        let member = self.processes.get_mut(&task.process)?;
        member.threads = [(task.thread, *member.threads.values().next()?)].into();
        let has_moved = std::mem::replace(&mut member.anchor, task.thread) != task.thread;
        has_moved.then_some(News::Outlived(task))
    }
}

impl Descendant {
    fn is_exposed(&self, time: Monotonic) -> bool {
        self.anchored.is_none_or(|anchored| anchored > time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(process: u32, thread: u32) -> Task {
        Task { process: Process(process), thread: Thread(thread) }
    }

    fn fork(lineage: &mut Lineage, time: u64, parent: Task, child: Task) -> Vec<News> {
        lineage.advance(Monotonic(time), &Sideband::Fork { parent, child, inherits: true })
    }

    fn exit(lineage: &mut Lineage, time: u64, task: Task) -> Vec<News> {
        lineage.advance(Monotonic(time), &Sideband::Exit(task))
    }

    /// The agent is process 1, and its command is process 2, which it anchors at time 20.
    fn started() -> Lineage {
        let mut lineage = Lineage::new(task(1, 1));
        assert_eq!(fork(&mut lineage, 10, task(1, 1), task(2, 2)), [News::Born(task(2, 2))]);
        lineage.set_anchored(Process(2), Monotonic(20));
        lineage
    }

    #[test]
    fn orphans_are_followed_and_strangers_and_the_agents_threads_are_not() {
        let mut lineage = started();
        fork(&mut lineage, 30, task(1, 1), task(1, 9));
        fork(&mut lineage, 31, task(7, 7), task(8, 8));
        fork(&mut lineage, 32, task(2, 2), task(3, 3));
        assert_eq!(exit(&mut lineage, 33, task(2, 2)), [News::Ended(task(2, 2))]);
        fork(&mut lineage, 34, task(3, 3), task(3, 4));
        assert!(lineage.threads().eq([Thread(3), Thread(4)]));
    }

    #[test]
    fn only_an_end_before_the_anchoring_is_doubtful() {
        for (born, ended, is_doubtful) in [(12, 15, true), (12, 25, false), (22, 23, false)] {
            let mut lineage = started();
            fork(&mut lineage, born, task(2, 2), task(3, 3));
            let news = exit(&mut lineage, ended, task(3, 3));
            assert_eq!(news.contains(&News::Doubt), is_doubtful, "{born} to {ended}");
        }
    }

    #[test]
    fn the_children_of_an_anchor_do_not_endanger_each_other() {
        let mut lineage = started();
        fork(&mut lineage, 30, task(2, 2), task(3, 3));
        fork(&mut lineage, 31, task(2, 2), task(4, 4));
        assert_eq!(exit(&mut lineage, 32, task(3, 3)), [News::Ended(task(3, 3))]);
    }

    #[test]
    fn a_process_that_ends_twice_had_lost_its_events_unless_its_id_was_reused() {
        let mut lineage = started();
        exit(&mut lineage, 30, task(2, 2));
        assert_eq!(exit(&mut lineage, 31, task(2, 2)), [News::EndedAgain]);
        fork(&mut lineage, 32, task(7, 7), task(2, 2));
        assert_eq!(exit(&mut lineage, 33, task(2, 2)), []);
    }

    #[test]
    fn a_thread_that_calls_exec_takes_the_first_ones_place() {
        let exec = Sideband::Comm { task: task(2, 2), name: [].into(), by_exec: true };
        let mut lineage = started();
        fork(&mut lineage, 30, task(2, 2), task(2, 5));
        assert_eq!(exit(&mut lineage, 31, task(2, 2)), [News::Outlived(task(2, 5))]);
        assert_eq!(lineage.advance(Monotonic(32), &exec), [News::Outlived(task(2, 2))]);
        assert!(lineage.threads().eq([Thread(2)]));
    }
}
