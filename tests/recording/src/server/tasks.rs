//! The server's processes: services that run throughout, and short jobs that they fork.

use std::rc::Rc;

use fastrand::Rng;

use super::software::{Software, Space, skewed};
use crate::{Sideband, Task};

/// How many times a job runs. It has its parent's name and code in the first of these turns.
const JOB_TURNS: u32 = 6;

#[derive(Clone)]
pub struct Thread {
    pub task: Task,
    pub name: Rc<str>,
    pub space: Rc<Space>,
    /// Only a job has a limit.
    pub turns_left: Option<u32>,
}

impl Thread {
    pub fn idle() -> Self {
        Self { task: Task::IDLE, name: "swapper".into(), space: Rc::default(), turns_left: None }
    }

    pub fn start(task: Task, software: &Software, random: &mut Rng) -> Self {
        let space = software.load(random);
        let name = software.images[space[0].0].file_name().into();
        Self { task, name, space: space.into(), turns_left: None }
    }

    pub fn fork(&self, child: Task) -> Self {
        Self { task: child, turns_left: Some(JOB_TURNS), ..self.clone() }
    }

    pub fn is_due_to_exec(&self) -> bool {
        self.turns_left == Some(JOB_TURNS - 1)
    }

    pub fn mappings(&self, software: &Software) -> Vec<Sideband<'static>> {
        let map = |&(image, start): &(usize, u64)| software.images[image].mapped_at(start);
        self.space.iter().map(map).map(Sideband::Mmap2).collect()
    }
}

/// The threads that are on no CPU.
#[derive(Default)]
pub struct Waiting {
    /// Busiest first. A running thread leaves a gap.
    services: Vec<(Task, Option<Thread>)>,
    jobs: Vec<Thread>,
}

impl Waiting {
    pub fn add(&mut self, thread: Thread) {
        if thread.turns_left.is_some() {
            self.jobs.push(thread);
        } else if let Some((_, gap)) =
            self.services.iter_mut().find(|(task, _)| *task == thread.task)
        {
            *gap = Some(thread);
        } else if thread.task != Task::IDLE {
            self.services.push((thread.task, Some(thread)));
        }
    }

    /// The CPU idles if its choice is running elsewhere eight times over.
    pub fn take(&mut self, random: &mut Rng) -> Thread {
        if !self.jobs.is_empty() && random.u8(..8) == 0 {
            return self.jobs.swap_remove(random.usize(..self.jobs.len()));
        }
        let count = self.services.len();
        let choice = (0..8).find_map(|_| self.services[skewed(count, random)].1.take());
        choice.unwrap_or_else(Thread::idle)
    }
}
