//! The command whose lifetime sets how long to count.

use std::{
    ffi::OsString,
    io::ErrorKind,
    os::unix::process::ExitStatusExt,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::Result;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{process, time::timeout};

use crate::base::Process;

/// How long a command gets to end after it was told to.
const GRACE: Duration = Duration::from_secs(2);

pub struct Child(process::Child);

#[derive(Debug, thiserror::Error)]
#[error("cannot start {program:?}; {advice}")]
pub struct NotStarted {
    program: OsString,
    advice: &'static str,
    source: std::io::Error,
}

impl NotStarted {
    /// The exit status that a shell would give.
    pub fn status(&self) -> u8 {
        if self.source.kind() == ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl Child {
    /// Returns `None` if `command` is empty.
    pub fn start(command: &[OsString]) -> Result<Option<Self>, NotStarted> {
        Self::start_with(command, Stdio::inherit(), "put commas between the ids of -b")
    }

    /// `advice_on_ids` is for a command that is a number, and so most likely the rest of a list.
    pub fn start_with(
        command: &[OsString],
        output: Stdio,
        advice_on_ids: &'static str,
    ) -> Result<Option<Self>, NotStarted> {
        let Some((program, arguments)) = command.split_first() else { return Ok(None) };
        let child = process::Command::new(program).args(arguments).stdout(output).spawn().map_err(
            |source| {
                let is_id = program.to_string_lossy().parse::<u32>().is_ok();
                let advice = if is_id { advice_on_ids } else { "check the command after --" };
                NotStarted { program: program.clone(), advice, source }
            },
        )?;
        Ok(Some(Self(child)))
    }

    /// `None` once the command has been waited for.
    pub fn process(&self) -> Option<Process> {
        self.0.id().map(Process)
    }

    pub async fn wait(&mut self) -> Result<u8> {
        Ok(shell_status(self.0.wait().await?))
    }

    pub fn signal(&self, signal: Signal) {
        // The id is gone once the command has been waited for, so it cannot be another's.
        if let Some(id) = self.0.id() {
            // If this fails, the command is reported as still running.
            let _ = kill(Pid::from_raw(id.cast_signed()), signal);
        }
    }

    /// Returns the command's status if it ends in time.
    pub async fn wait_briefly(&mut self) -> Option<u8> {
        timeout(GRACE, self.wait()).await.ok()?.ok()
    }
}

pub fn killed_by(signal: i32) -> u8 {
    128 + signal as u8
}

fn shell_status(status: ExitStatus) -> u8 {
    status.signal().map_or_else(|| status.code().unwrap_or(1) as u8, killed_by)
}
