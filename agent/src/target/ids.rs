//! The numbers by which users name tasks.

use std::{fs, io, os::unix::fs::MetadataExt};

use crate::spe::Thread;

/// The inode of the PID namespace in which the probes see ids.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

/// A process: the id of its first thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub struct Process(pub u32);

impl Process {
    /// Whether the agent and the probes know a task by the same number.
    pub fn ids_are_the_hosts() -> bool {
        !fs::metadata("/proc/self/ns/pid").is_ok_and(|link| link.ino() != INITIAL_PID_NAMESPACE)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten();
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok().map(Self))
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        self.threads().into_iter().flatten().flat_map(move |thread| {
            let list = fs::read_to_string(format!("/proc/{self}/task/{}/children", thread.0));
            let list = list.unwrap_or_default();
            list.split_whitespace().filter_map(|id| id.parse().ok().map(Self)).collect::<Vec<_>>()
        })
    }

    /// Oldest first.
    pub fn threads(self) -> io::Result<impl Iterator<Item = Thread>> {
        let tasks = fs::read_dir(format!("/proc/{self}/task"))?;
        Ok(tasks.filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok().map(Thread)))
    }
}

impl Thread {
    /// Unlike its state, its flags show at once that it has begun to exit.
    pub fn is_running(self) -> bool {
        const PF_EXITING: u32 = 4;
        let stat = fs::read(format!("/proc/{}/stat", self.0)).unwrap_or_default();
        let after_name =
            String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next().unwrap_or(&[]));
        let flags = after_name.split_whitespace().nth(6).and_then(|it| it.parse::<u32>().ok());
        flags.is_some_and(|flags| flags & PF_EXITING == 0)
    }
}
