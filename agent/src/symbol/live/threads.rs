//! From a thread to its process.

use hashbrown::HashMap;

use crate::{
    base::{Process, Thread},
    sys::proc,
};

/// Past this many, those that have ended are got rid of by starting afresh.
const MOST: usize = 1 << 16;

pub struct Threads {
    processes: HashMap<Thread, Option<Process>>,
    /// Samples have the host's ids, which are other tasks' in another PID namespace.
    ids_agree: bool,
}

impl Default for Threads {
    fn default() -> Self {
        Self { processes: HashMap::new(), ids_agree: Process::ids_are_the_hosts() }
    }
}

impl Threads {
    pub fn add(&mut self, thread: Thread, process: Process) {
        self.make_room();
        self.processes.insert(thread, Some(process));
    }

    pub fn process_of(&mut self, thread: Thread) -> Option<Process> {
        self.make_room();
        let process = self.processes.entry(thread);
        process.or_insert_with(|| proc::process_of(thread.0).ok()).filter(|_| self.ids_agree)
    }

    fn make_room(&mut self) {
        if self.processes.len() >= MOST {
            self.processes.clear();
        }
    }
}
