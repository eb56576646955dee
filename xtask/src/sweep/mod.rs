//! Probes every kernel function that a mixed workload runs, and checks that the guest survives.

mod batches;
mod lab;

use std::time::Instant;

use anyhow::{Result, ensure};
use batches::{Blame, Function, Queue};
use clap::value_parser;
use lab::{Lab, Outcome};

use crate::{arch::Arch, vm::Kernel};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Arch::ALL)]
    arch: Vec<Arch>,
    /// As for `vm sh`
    #[arg(long, value_delimiter = ',', default_value = "6.1,6.12,latest")]
    kernel: Vec<Kernel>,
    /// How many functions are probed at once
    #[arg(long, value_name = "N", default_value_t = 255)]
    #[arg(value_parser = value_parser!(u16).range(1..=255))]
    batch: u16,
    /// End each guest with its probes attached, which takes less than half the time
    #[arg(long)]
    no_detach: bool,
    /// More flags for `stat`. Some, such as `--slowest 3`, make the probes call more of the kernel
    #[arg(long, default_value = "", allow_hyphen_values = true)]
    flags: String,
    /// Probe only the functions whose names contain one of these
    names: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut findings = Vec::new();
    for &arch in &args.arch {
        for kernel in &args.kernel {
            let name = format!("{arch} {}", kernel.version);
            let found = sweep(&Lab::new(arch, kernel, &args.flags)?, args, &name)?;
            findings.extend(found.iter().map(|finding| format!("{name}: {finding}")));
        }
    }
    ensure!(findings.is_empty(), "the sweep failed:\n{}", findings.join("\n"));
    Ok(())
}

fn sweep(lab: &Lab, args: &Args, name: &str) -> Result<Vec<String>> {
    let started = Instant::now();
    let is_wanted = |function: &Function| {
        args.names.is_empty() || args.names.iter().any(|name| function.name.contains(name))
    };
    let mut ran = Function::parse_all(&lab.trace()?);
    ran.retain(is_wanted);
    let (taken, refused): (Vec<_>, Vec<_>) = ran.into_iter().partition(|it| !it.is_refused);
    ensure!(!taken.is_empty(), "{name}: ftrace saw no function run that can be probed");
    let count = taken.len();
    println!("{name}: the agent takes {count} functions that ran, and refuses {}", refused.len());

    let mut queue = Queue::new(&taken, args.batch.into());
    let (mut called, mut declined) = (0, 0);
    while let Some(batch) = queue.next() {
        let size = batch.len();
        match lab.probe(&batch, !args.no_detach)? {
            Outcome::Passed { called: more } => {
                println!("{name}: {size} passed, and {more} of them had calls");
                called += more;
            }
            Outcome::Failed(failure) => {
                println!("{name}: {size} failed: {failure}");
                declined += usize::from(queue.fail(batch, &failure) == Blame::Kernel);
            }
        }
    }
    let seconds = started.elapsed().as_secs();
    println!("{name}: swept in {seconds} s; {called} had calls, and the kernel refused {declined}");
    Ok(queue.findings())
}
