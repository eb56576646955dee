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

    /// Oldest first.
    pub fn threads(self) -> io::Result<impl Iterator<Item = Thread>> {
        let tasks = fs::read_dir(format!("/proc/{self}/task"))?;
        Ok(tasks.filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok().map(Thread)))
    }
}
