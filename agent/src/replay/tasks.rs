//! Each thread's process and name through time, and when a process gets a new address space. Pure.
//!
//! An exit ends nothing: a task is sampled for a while after its record, which may also never come.
//! It only tells that the next mention of the process id is of another process.

use std::ops::Range;

use hashbrown::{DefaultHashBuilder, HashMap};
use indexmap::IndexSet;

use super::program::RecordedSpaces;
use crate::{
    base::{Cpu, Process, Thread, Time},
    perfdata::Task,
    symbol::{ALWAYS, SpaceIndex, Versions},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Comm(u32);

#[derive(Clone, Copy)]
pub struct TaskIdentity {
    pub process: Process,
    pub comm: Option<Comm>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Who {
    pub comm: Option<Comm>,
    pub process: Option<Process>,
    pub thread: Option<Thread>,
    pub cpu: Option<Cpu>,
}

pub struct Tasks {
    threads: HashMap<Thread, ThreadHistory>,
    live_threads: HashMap<Process, u32>,
    comms: IndexSet<String, DefaultHashBuilder>,
}

#[derive(Default)]
struct ThreadHistory {
    identities: Versions<TaskIdentity>,
    is_alive: bool,
}

impl Default for Tasks {
    fn default() -> Self {
        let mut tasks = Self {
            threads: HashMap::new(),
            live_threads: HashMap::new(),
            comms: IndexSet::default(),
        };
        // No record names the idle task.
        tasks.rename(ALWAYS.start, Task { process: Process(0), thread: Thread(0) }, b"swapper");
        tasks
    }
}

impl Tasks {
    /// Notes the process of a thread that no other record may mention.
    pub fn notice(&mut self, Task { process, thread }: Task) {
        let history = self.threads.entry(thread).or_default();
        if history.identities.len() == 0 {
            history.identities.set(ALWAYS.start, TaskIdentity { process, comm: None });
        }
    }

    pub fn rename(&mut self, time: Time, task: Task, name: &[u8]) {
        let comm =
            Comm(self.comms.insert_full(String::from_utf8_lossy(name).into_owned()).0 as u32);
        self.identify(time, task, Some(comm));
    }

    pub fn fork(
        &mut self,
        time: Time,
        parent: Task,
        child: Task,
        inherits: bool,
        spaces: &mut RecordedSpaces,
    ) {
        self.exit(child);
        self.identify(time, child, self.identity(parent.thread, time).0.and_then(|it| it.comm));
        if child.process.0 == child.thread.0 && child.process != parent.process {
            let inherited = spaces.of(parent.process, time).0.filter(|_| inherits);
            // perf's synthesized fork of an existing task may come after that task's mappings.
            if inherits || spaces.latest_of(child.process).is_none() {
                spaces.begin(child.process, time, inherited);
            }
        }
        self.enliven(child);
    }

    pub fn exit(&mut self, Task { thread, .. }: Task) {
        if let Some(history) = self.threads.get_mut(&thread).filter(|history| history.is_alive)
            && let Some((_, identity)) = history.identities.last()
        {
            history.is_alive = false;
            let live_threads = self.live_threads.entry(identity.process).or_default();
            *live_threads = live_threads.saturating_sub(1);
        }
    }

    /// Notes that a task has done something, and gives its address space.
    pub fn act(&mut self, time: Time, task: Task, spaces: &mut RecordedSpaces) -> SpaceIndex {
        self.notice(task);
        let has_ended = self.live_threads.get(&task.process).is_none_or(|&count| count == 0);
        let is_reborn = has_ended && task.process.0 == task.thread.0;
        let known = spaces.of(task.process, time).0.filter(|_| !is_reborn);
        let space = known.unwrap_or_else(|| spaces.begin(task.process, time, None));
        self.enliven(task);
        space
    }

    fn identify(&mut self, time: Time, task: Task, comm: Option<Comm>) {
        let identity = TaskIdentity { process: task.process, comm };
        self.threads.entry(task.thread).or_default().identities.set(time, identity);
    }

    fn enliven(&mut self, task: Task) {
        if !std::mem::replace(&mut self.threads.entry(task.thread).or_default().is_alive, true) {
            *self.live_threads.entry(task.process).or_default() += 1;
        }
    }

    /// The thread's process and comm at `time`, and the times for which that answer holds.
    pub fn identity(&self, thread: Thread, time: Time) -> (Option<TaskIdentity>, Range<Time>) {
        self.threads.get(&thread).map_or((None, ALWAYS), |history| history.identities.at(time))
    }

    pub fn name(&self, comm: Comm) -> &str {
        &self.comms[comm.0 as usize]
    }
}
