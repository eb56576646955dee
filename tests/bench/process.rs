//! A tool that runs beside the workload.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// Ends a command line. The tool starts `cat` once it counts, and stops when `cat` does.
pub const UNTIL_TOLD: &str = "-- cat";
const MESSAGES: &str = "/tmp/messages";

pub struct Process(Child);

impl Process {
    /// No word of `line` may hold a space.
    pub fn start(line: &str) -> Result<Self> {
        let mut words = line.split_whitespace();
        let child = Command::new(words.next().context("the command is empty")?)
            .args(words)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(MESSAGES)?)
            .spawn();
        Ok(Self(child.with_context(|| format!("cannot start {line}"))?))
    }

    /// Waits until the command of [`UNTIL_TOLD`] runs.
    pub fn await_command(&mut self) -> Result<()> {
        let Child { stdin: Some(input), stdout: Some(output), .. } = &mut self.0 else {
            bail!("the tool has no pipes");
        };
        let echoed = input.write_all(b"\n").and_then(|()| output.read_exact(&mut [0]));
        echoed.with_context(|| format!("the tool did not start its command:\n{}", messages()))
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        let Some(status) = self.0.try_wait()? else { return Ok(()) };
        bail!("the tool ended early ({status}):\n{}", messages())
    }

    pub fn directory(&self) -> PathBuf {
        Path::new("/proc").join(self.0.id().to_string())
    }

    pub fn interrupt(&self) -> Result<()> {
        Ok(kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGINT)?)
    }

    /// Closes its input, and returns its output once it has succeeded.
    pub fn finish(self) -> Result<Vec<u8>> {
        let output = self.0.wait_with_output()?;
        ensure!(output.status.success(), "the tool failed ({}):\n{}", output.status, messages());
        Ok(output.stdout)
    }
}

/// The first word after `name` in the `status` of a process's or a thread's directory.
pub fn status_field(directory: &Path, name: &str) -> Result<String> {
    let status = fs::read_to_string(directory.join("status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let word = line.and_then(|line| line.split_whitespace().next());
    Ok(word.with_context(|| format!("the status has no {name}"))?.to_owned())
}

fn messages() -> String {
    fs::read_to_string(MESSAGES).unwrap_or_default()
}
