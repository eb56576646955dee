//! The filter on whose calls are counted: `-p`, `-t`, `-G`, or a command and its descendants.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use agent_common::threads::{MAX_CGROUPS, TaskId};
use anyhow::{Context, Result, anyhow, ensure};

use super::{Absent, TargetKind};
use crate::{
    base::{FileId, Process, Thread},
    sys::proc::{is_alive, living_thread, process_of},
};

/// A thread passes if it is among the processes or threads, and in one of the cgroups.
#[derive(Clone, Default)]
pub struct ThreadFilter {
    processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub cgroups: Vec<Cgroup>,
    /// Whether only the command and its descendants pass.
    pub command: bool,
    /// Whether the descendants of the processes pass too.
    pub is_tree: bool,
    /// The command's first word, even if others pass too.
    pub program: Option<PathBuf>,
    /// The processes of `processes` and `threads`, each once.
    pub address_spaces: Vec<Process>,
}

#[derive(Clone)]
pub struct Cgroup {
    pub directory: Arc<File>,
    pub identity: FileId,
    path: PathBuf,
}

impl ThreadFilter {
    pub const HIDDEN_VIEWPOINTS: &str = "some processes of -G cannot be looked into, so a \
        container's own files are not counted; run as root, or with CAP_SYS_PTRACE";

    /// Parses `-p`, `-t` and `-G`. Without any, `or_command` narrows the filter to the command.
    pub fn parse(
        pids: &[String],
        tids: &[String],
        cgroups: &[String],
        or_command: bool,
    ) -> Result<Self> {
        let mut filter = Self::default();
        for id in ids("-p", pids)? {
            filter.processes.push(process_of(id)?);
        }
        for id in ids("-t", tids)? {
            filter.address_spaces.push(process_of(id)?);
            filter.threads.push(Thread(id));
        }
        filter.address_spaces.extend(&filter.processes);
        filter.address_spaces.sort();
        filter.address_spaces.dedup();
        filter.address_spaces.iter().try_for_each(|&process| check_namespace(process))?;

        filter.cgroups =
            Cgroup::names(cgroups)?.into_iter().map(Cgroup::open).collect::<Result<_>>()?;
        filter.command = or_command && !filter.is_explicit();
        Ok(filter)
    }

    /// Lets the present and later descendants of the processes of `-p` pass too.
    pub fn with_tree(self, is_tree: bool) -> Result<Self> {
        let filter = Self { is_tree, ..self };
        ensure!(
            !is_tree || !filter.processes.is_empty() && filter.threads.is_empty(),
            "--tree needs -p, and no -t; a command's descendants are counted without it"
        );
        filter.listed().into_iter().try_for_each(check_namespace)?;
        Ok(filter)
    }

    /// Whether it names all the processes that can ever pass. Those keep the files that they have mapped.
    pub fn has_fixed_processes(&self) -> bool {
        !self.address_spaces.is_empty() && !self.is_tree
    }

    /// The processes of `-p`, and with `--tree` those that now descend from them.
    pub fn listed(&self) -> Vec<Process> {
        let of = |&process: &Process| if self.is_tree { process.tree() } else { vec![process] };
        self.processes.iter().flat_map(of).collect()
    }

    /// What may have made the calls that the filter has seen none of, and how to count that.
    pub fn left_out(&self) -> Option<String> {
        let children: usize = self.processes.iter().map(|process| process.tree().len() - 1).sum();
        if self.has_fixed_processes() && children > 0 {
            Some(format!(
                "-p leaves out {children} child processes, which may do the work; add --tree"
            ))
        } else {
            let threads = self.address_spaces.iter().flat_map(|it| it.threads()).flatten();
            (self.processes.is_empty() && threads.count() > self.threads.len())
                .then(|| "-t leaves out the process's other threads; use -p".to_owned())
        }
    }

    pub fn is_explicit(&self) -> bool {
        !self.address_spaces.is_empty() || !self.cgroups.is_empty()
    }

    /// Whether `code` is filtered. A command never narrows a BPF program, which mostly runs on
    /// behalf of no process.
    pub fn applies_to(&self, code: &TargetKind) -> bool {
        self.is_explicit() || self.command && code.program().is_none()
    }

    pub fn ids(&self) -> impl Iterator<Item = TaskId> {
        let processes = self.listed().into_iter().map(|process| TaskId::process(process.0));
        processes.chain(self.threads.iter().map(|thread| TaskId::thread(thread.0)))
    }

    /// Whether there are processes or threads, and all of them have ended.
    pub fn has_ended(&self) -> bool {
        !self.address_spaces.is_empty()
            && !self.processes.iter().any(|process| process.is_alive())
            && !self.threads.iter().any(|&thread| is_alive(thread))
    }

    /// A living thread of each process. The kernel ties a process's uprobes to one of its threads.
    pub fn anchors(&self) -> Vec<Thread> {
        self.address_spaces.iter().filter_map(|&process| living_thread(process)).collect()
    }

    /// The running processes that may pass the filter. A command is not taken into account.
    pub fn candidates(&self) -> Vec<Process> {
        if self.is_tree {
            self.listed()
        } else if !self.address_spaces.is_empty() {
            self.address_spaces.clone()
        } else if self.cgroups.is_empty() {
            Process::all().collect()
        } else {
            self.members().map(Process).collect()
        }
    }

    /// Whether a running thread passes. It reads `/proc`, and a command is not taken into account.
    pub fn takes(&self, process: Process, thread: Thread) -> bool {
        let is_listed = || self.threads.contains(&thread) || self.listed().contains(&process);
        (self.address_spaces.is_empty() || is_listed())
            && (self.cgroups.is_empty()
                || self.members().any(|id| id == process.0 || id == thread.0))
    }

    /// The processes in whose mount namespaces files are looked up. Empty if the agent's will do.
    pub(super) fn viewpoints(&self) -> Vec<Process> {
        if !self.address_spaces.is_empty() {
            return self.address_spaces.clone();
        }
        let mut namespaces = BTreeMap::new();
        for id in self.members() {
            if let Ok(namespace) = mount_namespace(id) {
                namespaces.entry(namespace).or_insert(Process(id));
            }
        }
        let own = mount_namespace("self").ok();
        let is_foreign = namespaces.keys().any(|&theirs| Some(theirs) != own);
        namespaces.into_values().filter(|_| is_foreign).collect()
    }

    /// Whether [`Self::viewpoints`] misses some processes for lack of privilege.
    pub fn has_hidden_viewpoints(&self) -> bool {
        let is_denied = |error: io::Error| error.kind() == ErrorKind::PermissionDenied;
        self.address_spaces.is_empty()
            && self.members().any(|id| mount_namespace(id).is_err_and(is_denied))
    }

    fn members(&self) -> impl Iterator<Item = u32> {
        self.cgroups.iter().flat_map(|cgroup| members(&cgroup.path))
    }
}

fn check_namespace(process: Process) -> Result<()> {
    ensure!(
        process.is_known_to_probes(),
        "process {process} is in a PID namespace below the agent's, which is not the host's; run the \
         agent in one of those two, or use -G"
    );
    Ok(())
}

fn mount_namespace(process: impl Display) -> io::Result<u64> {
    Ok(fs::metadata(format!("/proc/{process}/ns/mnt"))?.ino())
}

/// The processes in a cgroup and below it.
fn members(cgroup: &Path) -> Vec<u32> {
    let own = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let children = fs::read_dir(cgroup).into_iter().flatten().flatten().map(|entry| entry.path());
    let below = children.filter(|path| path.is_dir()).flat_map(|path| members(&path));
    own.lines().filter_map(|id| id.parse().ok()).chain(below).collect()
}

/// Parses ids separated by commas, as perf takes them, or whitespace, as `pidof` and `pgrep` print.
fn ids(flag: &str, lists: &[String]) -> Result<Vec<u32>> {
    let words = lists.iter().flat_map(|list| list.split([',', ' ', '\t', '\n', '\r']));
    let parse = |word: &str| {
        word.parse().map_err(|_| anyhow!("{flag} takes ids, not {word:?}; `pgrep NAME` finds them"))
    };
    let ids: Vec<_> = words.filter(|word| !word.is_empty()).map(parse).collect::<Result<_>>()?;
    ensure!(lists.is_empty() || !ids.is_empty(), "{flag} is empty; is that process running?");
    Ok(ids)
}

impl Cgroup {
    /// Splits the values of `-G` into the names of cgroups.
    pub fn names(lists: &[String]) -> Result<Vec<&str>> {
        let names: Vec<_> = lists.iter().flat_map(|list| list.split(',')).map(str::trim).collect();
        ensure!(
            names.len() <= MAX_CGROUPS as usize,
            "-G takes at most {MAX_CGROUPS} cgroups; name one that holds them all"
        );
        Ok(names)
    }

    /// `name` is as perf takes it, as `/proc/PID/cgroup` shows it, or a whole path.
    pub fn open(name: &str) -> Result<Self> {
        ensure!(!name.is_empty(), "-G has an empty name; write / for the root cgroup");
        let below_root = name.trim_start_matches("0::").trim_start_matches('/');
        let places = crate::sys::cgroups::ROOTS.iter().map(|root| Path::new(root).join(below_root));
        let found = places
            .chain(Some(name.into()).filter(|_| name.starts_with('/')))
            .find(|path| path.join("cgroup.controllers").exists());
        let path = found.ok_or_else(|| {
            Absent(format!(
                "there is no cgroup {name:?} of version 2; /proc/PID/cgroup shows a process's"
            ))
        })?;
        let directory = File::open(&path)
            .with_context(|| format!("cannot open {}; run as root", path.display()))?;
        Ok(Self { identity: FileId::of(&directory.metadata()?), directory: directory.into(), path })
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn ids_are_read_as_perf_pidof_and_pgrep_write_them() {
        assert_eq!(ids("-p", &["1,2 3\n".into(), "4".into()]).unwrap(), [1, 2, 3, 4]);
        for (text, message) in [("", "is empty"), ("redis", "pgrep"), ("-1", "takes ids")] {
            assert!(ids("-p", &[text.into()]).unwrap_err().to_string().contains(message));
        }
    }

    #[test]
    fn a_process_has_ended_before_it_is_waited_for() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let processes = vec![process_of(child.id()).unwrap()];
        let filter = ThreadFilter {
            address_spaces: processes.clone(),
            processes,
            ..ThreadFilter::default()
        };
        assert!(!filter.has_ended());
        drop(child.stdin.take());
        while !filter.has_ended() {
            std::thread::yield_now();
        }
        assert!(child.wait().unwrap().success());
    }
}
