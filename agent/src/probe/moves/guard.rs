//! The guard: a process of its own, so that threads are rescued even if the agent is stopped or killed.

use std::{
    io,
    os::{fd::AsFd, unix::process::CommandExt},
    process::{self, Child, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use caps::{CapSet, Capability};
use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::{
        prctl,
        signal::{SigSet, Signal, kill},
    },
    unistd::{Pid, getppid},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    dormant,
    file::{FileDescription, GuardedFile},
    memory,
    rescue::Rescue,
    tracee,
    watch::Watch,
};
use crate::{
    base::Process,
    sys::{channel::Channel, lease, sched},
};

/// The hidden subcommand that runs [`run`].
pub const SUBCOMMAND: &str = "guard";
/// How often the guard looks for a writer that waits for a stopped agent.
const LOOK_MILLISECONDS: u16 = 1000;

#[derive(Serialize, Deserialize)]
enum GuardRequest {
    /// Watch these files in place of the earlier ones. Their descriptors follow.
    Watch(Vec<FileDescription>),
    Reads,
    Rescues,
    /// The agent has taken its uprobes out, and has repaired what was left.
    End,
}

/// The agent's handle on the guard, which ends when this is dropped.
pub struct Guard {
    channel: Channel,
    child: Child,
}

impl Guard {
    /// It gets a process group of its own, which a terminal's keys do not reach.
    pub fn start() -> Result<Self> {
        let (channel, other_end) = Channel::pair()?;
        let child = Command::new("/proc/self/exe")
            .arg0("spe-agent")
            .arg(SUBCOMMAND)
            .stdin(other_end)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start the process that guards uprobes")?;
        Ok(Self { channel, child })
    }

    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    /// If this fails, the guard goes on with the earlier files.
    pub fn watch(&self, files: &[GuardedFile]) -> Result<()> {
        let request = GuardRequest::Watch(files.iter().map(|it| it.description.clone()).collect());
        self.ask::<Result<(), String>>(&request, files)?.map_err(|reason| anyhow!(reason))
    }

    /// How many mappings have been made to read the files.
    pub fn reads(&self) -> Option<u64> {
        self.ask(&GuardRequest::Reads, &[]).ok()?
    }

    /// The rescues since the last call.
    pub fn rescues(&self) -> Result<Vec<Rescue>> {
        self.ask(&GuardRequest::Rescues, &[])
    }

    fn ask<T: DeserializeOwned>(&self, request: &GuardRequest, files: &[GuardedFile]) -> Result<T> {
        let send_files = |()| files.iter().try_for_each(|it| self.channel.send_file(&it.opened));
        let answer =
            self.channel.send(request).and_then(send_files).and_then(|()| self.channel.receive());
        answer.context(
            "spe-guard, which keeps uprobes from killing a process, has ended; start again",
        )
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // Both fail only if the guard has been killed.
        _ = self.channel.send(&GuardRequest::End);
        _ = self.child.wait();
    }
}

/// The guard's main function. Its standard input is the channel to the agent.
pub fn run() -> Result<()> {
    // A service manager signals all processes at once, and the guard must be the last to end.
    SigSet::all().thread_block()?;
    prctl::set_name(c"spe-guard")?;
    let (agent, mut watch) = (getppid(), None);
    let channel = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
    if answer(&channel, agent, &mut watch).is_err()
        && let Some(watch) = watch
    {
        // The agent's uprobes are out once the kernel has closed all its descriptors.
        while getppid() == agent {
            thread::sleep(Duration::from_millis(10));
        }
        thread::sleep(dormant::LONGEST_COPYING);
        let others: Vec<_> = Process::all().filter(|it| it.0 != process::id()).collect();
        dormant::repair(watch.files(), &others);
    }
    Ok(())
}

/// Answers requests up to the last. Fails if the agent ends without that.
fn answer(channel: &Channel, agent: Pid, watch: &mut Option<Watch>) -> io::Result<()> {
    loop {
        let mut request = [PollFd::new(channel.0.as_fd(), PollFlags::POLLIN)];
        while poll(&mut request, LOOK_MILLISECONDS) == Ok(0) {
            continue_for_a_writer(agent);
        }
        match channel.receive()? {
            GuardRequest::Watch(descriptions) => {
                let open = |description| GuardedFile::new(channel.receive_file()?, description);
                let files = descriptions.into_iter().map(open).collect::<io::Result<Vec<_>>>()?;
                // The old watch goes only once the new one is in place.
                let new =
                    (!files.is_empty()).then(|| check_powers().and_then(|()| Watch::new(files)));
                let replaced = new.transpose().map(|new| *watch = new);
                channel.send(&replaced.map_err(|error| format!("{error:#}")))?;
            }
            GuardRequest::Reads => {
                channel.send(&watch.as_ref().and_then(|it| it.reads.get(0).ok()))?;
            }
            GuardRequest::Rescues => {
                channel
                    .send(&watch.iter().flat_map(|it| it.rescues.try_iter()).collect::<Vec<_>>())?;
            }
            GuardRequest::End => return Ok(()),
        }
    }
}

fn check_powers() -> Result<()> {
    tracee::apart(sched::insist_on_preempting)
        .context("coming in time takes a real-time thread, and so root or CAP_SYS_NICE")?;
    let traces_all = caps::has_cap(None, CapSet::Effective, Capability::CAP_SYS_PTRACE)?;
    ensure!(
        traces_all || memory::ptrace_scope() == 0,
        "with kernel.yama.ptrace_scope above 0, reaching a process takes root or CAP_SYS_PTRACE"
    );
    Ok(())
}

/// The kernel lets a writer in after a while, so a stopped agent must take its uprobes out first.
fn continue_for_a_writer(agent: Pid) {
    let process = Process(agent.as_raw().cast_unsigned());
    if process.has_pending(lease::SIGNAL) && process.is_stopped() {
        // It fails only if the agent has ended.
        _ = kill(agent, Signal::SIGCONT);
    }
}
