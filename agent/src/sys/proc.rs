//! What `/proc` says of processes and threads.

use std::{
    fs, io,
    os::{fd::RawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use crate::base::{Process, Thread};

/// The inode of the PID namespace in which the probes see ids.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

impl Process {
    pub fn is_alive(self) -> bool {
        living_thread(self).is_some()
    }

    /// Whether none of its threads can run.
    pub fn is_stopped(self) -> bool {
        let mut threads = self.threads().into_iter().flatten();
        threads.all(|thread| state(thread).is_none_or(|state| "TtZX".contains(state)))
    }

    /// Whether `signal` has been sent to the process, and no thread has taken it yet.
    pub fn has_pending(self, signal: Signal) -> bool {
        status(self.0).is_some_and(|status| has_signal(&status, "ShdPnd", signal))
    }

    /// Whether the agent and the probes know a task by the same number.
    pub fn ids_are_the_hosts() -> bool {
        pid_namespace() == (0, 0)
    }

    /// Whether the probes can tell it by the number that the agent has for it.
    pub fn is_known_to_probes(self) -> bool {
        let levels = || Some(field(&status(self.0)?, "NSpid")?.split_whitespace().count());
        Self::ids_are_the_hosts() || levels().is_none_or(|levels| levels == 1)
    }

    /// The process and its living descendants, but not the agent and those of the agent.
    pub fn tree(self) -> Vec<Self> {
        let (mut all, mut next) = (vec![self], 0);
        while let Some(parent) = all.get(next) {
            all.extend(parent.children().filter(|child| child.0 != std::process::id()));
            next += 1;
        }
        all
    }

    pub fn all() -> impl Iterator<Item = Self> {
        numbered_entries("/proc").map(Self)
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        self.threads().into_iter().flatten().flat_map(move |thread| {
            let list = fs::read_to_string(format!("/proc/{self}/task/{}/children", thread.0));
            let list = list.unwrap_or_default();
            list.split_whitespace().filter_map(|id| id.parse().ok().map(Self)).collect::<Vec<_>>()
        })
    }

    /// The agent's path to the file that this process knows as `path`.
    pub fn file_at(self, path: &Path) -> PathBuf {
        let own = Path::new("/proc").join(self.to_string());
        match (path.strip_prefix("/proc/self"), path.strip_prefix("/")) {
            (Ok(rest), _) => own.join(rest),
            (_, Ok(rest)) => own.join("root").join(rest),
            _ => own.join("cwd").join(path),
        }
    }

    /// Its open descriptors, or none if they may not be listed.
    pub fn descriptors(self) -> impl Iterator<Item = RawFd> {
        numbered_entries(&format!("/proc/{self}/fd"))
    }

    /// The process's threads, oldest first.
    pub fn threads(self) -> io::Result<impl Iterator<Item = Thread>> {
        let tasks = fs::read_dir(format!("/proc/{self}/task"))?;
        Ok(tasks.filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok().map(Thread)))
    }
}

impl Thread {
    /// Whether the thread will get `signal` before it runs any more of its own code.
    pub fn is_about_to_get(self, signal: Signal) -> bool {
        let is_due =
            |it: &str| has_signal(it, "SigPnd", signal) && !has_signal(it, "SigBlk", signal);
        status(self.0).is_some_and(|status| is_due(&status)) && self.is_running()
    }

    /// Whether the thread exists and is not exiting. Its flags show that sooner than its state.
    pub fn is_running(self) -> bool {
        const PF_EXITING: u32 = 4;
        let stat = fs::read(format!("/proc/{}/stat", self.0)).unwrap_or_default();
        let after_name =
            String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next().unwrap_or(&[]));
        let flags = after_name.split_whitespace().nth(6).and_then(|it| it.parse::<u32>().ok());
        flags.is_some_and(|flags| flags & PF_EXITING == 0)
    }
}

fn numbered_entries<T: FromStr>(folder: &str) -> impl Iterator<Item = T> + use<T> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The device and inode by which probes know the agent's PID namespace, or zeros for the host's.
pub fn pid_namespace() -> (u32, u32) {
    let own = fs::metadata("/proc/self/ns/pid").ok().filter(|it| it.ino() != INITIAL_PID_NAMESPACE);
    own.map_or((0, 0), |own| (own.dev() as u32, own.ino() as u32))
}

/// The oldest living thread. A process outlives its first thread for as long as it has another.
pub fn living_thread(process: Process) -> Option<Thread> {
    let first = Some(Thread(process.0)).filter(|&thread| is_alive(thread));
    first.or_else(|| process.threads().ok()?.find(|&thread| is_alive(thread)))
}

pub fn is_alive(thread: Thread) -> bool {
    state(thread).is_some_and(|state| !"ZX".contains(state))
}

fn state(thread: Thread) -> Option<char> {
    field(&status(thread.0)?, "State")?.chars().next()
}

pub fn process_of(id: u32) -> Result<Process> {
    let process = status(id).and_then(|status| field(&status, "Tgid")?.parse().ok());
    process
        .map(Process)
        .with_context(|| format!("no process or thread has the id {id}; see `ps -eL`"))
}

/// The id that a process has in its own PID namespace.
pub fn innermost_id(process: Process) -> Option<Process> {
    field(&status(process.0)?, "NSpid")?.split_whitespace().next_back()?.parse().ok().map(Process)
}

/// The user that owns the files which a process creates.
pub fn user_of(process: Process) -> Option<u32> {
    field(&status(process.0)?, "Uid")?.split_whitespace().next_back()?.parse().ok()
}

/// Reads `/proc/ID/status` lossily, because a thread's name need not be UTF-8.
fn status(id: u32) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{id}/status")).ok()?).into_owned())
}

fn has_signal(status: &str, mask: &str, signal: Signal) -> bool {
    let mask = field(status, mask).and_then(|mask| u64::from_str_radix(mask, 16).ok());
    mask.is_some_and(|mask| mask >> (signal as u32 - 1) & 1 == 1)
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}
