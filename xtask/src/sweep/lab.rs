//! The sweep's guests.

use std::{path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::batches::Function;
use crate::{
    arch::Arch,
    cross::{self, Programs},
    run::Run,
    vm::{Extra, Guest, Kernel},
    workspace,
};

/// Addresses stay the same from boot to boot, and any warning or stall is a panic.
const KERNEL_WORDS: &str = "nokaslr panic_on_warn=1 softlockup_panic=1 \
    sysctl.kernel.hung_task_panic=1 sysctl.kernel.hung_task_timeout_secs=120 \
    sysctl.kernel.panic_on_rcu_stall=1";
/// `batch.sh` prints a sign of life far more often.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);
const TRACE_SECONDS: u64 = 900;

pub struct Lab {
    guest: Guest,
    programs: Programs,
    files: Vec<PathBuf>,
    flags: String,
    _built: TempDir,
}

pub enum Outcome {
    /// With the number of functions that had calls.
    Passed {
        called: usize,
    },
    Failed(String),
}

impl Lab {
    pub fn new(arch: Arch, kernel: &Kernel, flags: &str) -> Result<Self> {
        let guest = Guest {
            extras: vec![Extra::Workloads],
            append: KERNEL_WORDS.to_owned(),
            ..Guest::new(arch, &kernel.version)
        };
        let programs = cross::build(arch)?;
        let (sources, built) = (workspace().join("tests/sweep"), tempfile::tempdir()?);
        let mut files = vec![sources.join("batch.sh"), sources.join("workload.sh")];
        for name in ["sampled", "traced"] {
            let program = built.path().join(name);
            Command::new(format!("{}-gcc", arch.gnu_triplet()))
                .args(["-O2", "-Wall", "-Wextra", "-Werror", "-o"])
                .args([&program, &sources.join(name).with_extension("c")])
                .read()?;
            files.push(program);
        }
        Ok(Self { guest, programs, files, flags: flags.to_owned(), _built: built })
    }

    /// The rows of `list functions` for all that runs while the agent counts the workload.
    pub fn trace(&self) -> Result<String> {
        let script = format!(
            "spe-agent list functions '*' >listing &&
             ./traced listing {} -k vfs_read -e cpu-clock,duration_time -o counts -- \
             sh workload.sh",
            self.stat()
        );
        let guest = Guest { timeout: TRACE_SECONDS, ..self.guest.clone() };
        let mut output = Vec::new();
        let status = guest.run(&self.programs, &self.files, &script, &mut output)?;
        let output = String::from_utf8(output)?;
        let messages: Vec<_> = output.lines().filter(|line| !line.contains("  0x")).collect();
        ensure!(status == 0, "cannot trace the workload:\n{}", messages.join("\n"));
        Ok(output)
    }

    /// Probes a batch in a guest of its own.
    pub fn probe(&self, batch: &[Function], detaches: bool) -> Result<Outcome> {
        let addresses: Vec<_> = batch.iter().map(|function| &*function.address).collect();
        let ending = if detaches { "detach" } else { "leave" };
        let script = format!("sh batch.sh {ending} {} -k {}", self.stat(), addresses.join(","));
        // The silence ends a hang.
        let (timeout, longest_silence) = (u32::MAX.into(), Some(LONGEST_SILENCE));
        let guest = Guest { timeout, longest_silence, ..self.guest.clone() };
        let mut output = Vec::new();
        let result = guest.run(&self.programs, &self.files, &script, &mut output);

        let said = String::from_utf8_lossy(&output).trim_matches(['.', ' ', '\n']).to_owned();
        Ok(match result {
            Ok(0) => Outcome::Passed { called: said.parse().context(said)? },
            Ok(_) => Outcome::Failed(said),
            Err(error) if output.is_empty() => bail!(error),
            Err(error) => Outcome::Failed(format!("{error:#}")),
        })
    }

    /// With a counter that its driver reads in a loop, and with uprobes beside the others. More
    /// events would make the verifier slower, which takes most of the sweep's time.
    fn stat(&self) -> String {
        let counter = match self.guest.arch {
            Arch::Arm64 => "cycles",
            Arch::Amd64 => "msr/tsc/",
        };
        format!(
            "spe-agent stat -a --max-overhead 100 -e {counter} -u threads:last_call {}",
            self.flags
        )
    }
}
