//! The sweep's guests.

use std::{
    fmt::Write as _,
    io::{self, Write},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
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
    sysctl.kernel.hung_task_panic=1 sysctl.kernel.panic_on_rcu_stall=1";
/// `batch.sh` prints a sign of life far more often.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);
const TRACE_SECONDS: u64 = 900;

pub struct Lab {
    guest: Guest,
    programs: Programs,
    files: Vec<PathBuf>,
    _built: TempDir,
}

pub struct Outcome {
    /// For each batch that passed, how many of its functions had calls.
    pub called: Vec<usize>,
    /// Of the batch after those.
    pub failure: Option<String>,
}

impl Lab {
    pub fn new(arch: Arch, kernel: &Kernel) -> Result<Self> {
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
        Ok(Self { guest, programs, files, _built: built })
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
        let messages: Vec<_> = output.lines().filter(|line| !line.starts_with("  0x")).collect();
        ensure!(status == 0, "cannot trace the workload:\n{}", messages.join("\n"));
        Ok(output)
    }

    /// Probes the batches in one guest, up to the first that fails.
    pub fn probe<'a>(&self, batches: impl Iterator<Item = &'a [Function]>) -> Result<Outcome> {
        let (mut script, mut count) = ("set -e\n".to_owned(), 0);
        for batch in batches {
            let addresses: Vec<_> = batch.iter().map(|function| &*function.address).collect();
            writeln!(script, "sh batch.sh {} -k {}", self.stat(), addresses.join(","))?;
            count += 1;
        }
        // The silence ends a hang.
        let (timeout, longest_silence) = (u32::MAX.into(), Some(LONGEST_SILENCE));
        let guest = Guest { timeout, longest_silence, ..self.guest.clone() };
        let mut output = Shown(Vec::new());
        let result = guest.run(&self.programs, &self.files, &script, &mut output);

        let output = String::from_utf8_lossy(&output.0);
        let passed = |line: &str| line.split_once("passed: ")?.1.split(' ').next()?.parse().ok();
        let called: Vec<_> = output.lines().filter_map(passed).collect();
        let failure = match result {
            Ok(0) => None,
            Ok(_) => Some(output.lines().last().unwrap_or_default().to_owned()),
            Err(error) if output.is_empty() || called.len() == count => bail!(error),
            Err(error) => Some(format!("{error:#}")),
        };
        Ok(Outcome { called, failure })
    }

    /// With a counter that its driver reads in a loop, and with uprobes beside the others. More
    /// events would make the verifier slower, which takes most of the sweep's time.
    fn stat(&self) -> String {
        let counter = match self.guest.arch {
            Arch::Arm64 => "cycles",
            Arch::Amd64 => "msr/tsc/",
        };
        format!("spe-agent stat -a --max-overhead 100 -e {counter} -u threads:last_call")
    }
}

/// Keeps what it shows.
struct Shown(Vec<u8>);

impl Write for Shown {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes);
        let mut stdout = io::stdout();
        stdout.write_all(bytes)?;
        stdout.flush().map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
