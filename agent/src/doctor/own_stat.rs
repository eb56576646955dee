//! Runs this binary's `stat`, as a user would.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{
    access::Idle,
    check::Id,
    examiner::{Examiner, Gained},
};
use crate::probe::trial::{self, workloads};

/// A path to this binary in each process that runs it, even once the file has been replaced.
pub const AGENT: &str = "/proc/self/exe";

/// What the self-test reads of a row of `--format json`.
#[derive(Clone, Debug, Default, serde::Deserialize)]
pub struct StatRow {
    pub target: String,
    pub event: String,
    pub scope: String,
    pub count: Option<f64>,
    pub raw_count: Option<u64>,
}

pub fn run(arguments: &[String]) -> Result<Vec<StatRow>> {
    let mut command = Command::new(AGENT);
    // `--force` is safe: the agent does not remap its code, and cannot be overwritten as it runs.
    command
        .args(["stat", "--format=json", "--max-overhead=100", "--force"])
        .args(arguments)
        .stdin(Stdio::null());
    let output = command.output().context("cannot start the agent again; mount /proc")?;
    let messages = String::from_utf8_lossy(&output.stderr);
    let error = messages.lines().rev().find_map(|line| line.strip_prefix("spe-agent: "));
    ensure!(
        output.status.success(),
        error.map_or_else(|| format!("stat ended with {}", output.status), str::to_owned)
    );
    let rows = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    rows.collect::<Result<_, _>>().context("cannot read what stat printed")
}

/// The value of `-u` for one of the agent's own functions.
pub fn user_target(code: *const ()) -> Result<String> {
    Ok(format!("{AGENT}:{:#x}", trial::linked_address(code)?.0))
}

/// The last check: a whole run, on each kind of target that has a working hook.
pub fn examine(examiner: &mut Examiner, idle: Gained<&Idle>) {
    let [program, fentry, kprobes, uprobes] =
        [Id::FentryProgram, Id::FentryKernel, Id::Kprobes, Id::Uprobes]
            .map(|id| examiner.after(&[id]));
    let kernel = if examiner.falls_back_to_kprobes() { kprobes } else { fentry };
    examiner.check(Id::Stat, uprobes.or(kernel).or(program).and(idle), |idle| {
        let mut targets = Vec::new();
        if program.is_ok() {
            targets.push(("-b", idle.calibrator.programs.empty.info.id.to_string()));
        }
        if let (Ok(()), Ok(function)) = (kernel, &idle.kernel_function) {
            targets.push(("-k", function.name.clone()));
        }
        if uprobes.is_ok() {
            targets.push(("-u", user_target(workloads::short as *const ())?));
        }
        let mut arguments = vec!["--timeout=10".to_owned(), "--no-mem".to_owned()];
        arguments.extend(targets.iter().map(|(flag, value)| format!("{flag}{value}")));
        run(&arguments)?;
        let flags: Vec<_> = targets.iter().map(|&(flag, _)| flag).collect();
        Ok(format!("ran with {}", flags.join(", ")))
    });
}
