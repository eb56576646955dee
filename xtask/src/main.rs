//! Project chores: `cargo xtask --help`. Each installs what it needs.

mod arch;
mod bench;
mod boots;
mod bpf;
mod cache;
mod cross;
mod debian;
mod demo;
mod dist;
mod fleet;
mod host;
mod judge;
mod layers;
mod lint;
mod optimise;
mod run;
mod soak;
mod sweep;
mod test;
mod toolchain;
mod vm;

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run `spe-agent stat` on a bundled BPF program, in a guest if this host cannot
    Demo,
    /// Run the host tests, then the guests that matter most, or all
    Test(test::Args),
    /// Measure the probes' error and cost in guests, beside bpftool and perf
    Bench(bench::Args),
    /// Compare `stat` with an instruction trace of Debian's programs
    Judge(judge::Args),
    /// Build static tarballs and Debian packages for x86-64 and arm64
    Dist(dist::Args),
    /// Run rustfmt and clippy on all crates and tests
    Lint,
    /// Rebuild the committed BPF objects
    Bpf {
        /// Only check that they are current
        #[arg(long)]
        check: bool,
    },
    /// Take a recording from a guest through BOLT and llvm-profgen, and run the optimised program
    Optimise,
    /// Run 10,000 intervals under process and thread churn, and check that memory stays flat
    Soak(soak::Args),
    /// Probe every kernel function that a mixed workload runs, and check that no guest hangs
    Sweep(sweep::Args),
    /// Work in a QEMU guest
    #[command(subcommand)]
    Vm(VmTask),
}

#[derive(Subcommand)]
enum VmTask {
    /// Run a shell script in a fresh guest, and exit with its status
    Sh(vm::ShArgs),
}

fn main() -> ExitCode {
    dispatch(Task::parse()).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::FAILURE
    })
}

fn dispatch(task: Task) -> Result<ExitCode> {
    match task {
        Task::Demo => demo::run()?,
        Task::Test(args) => test::run(&args)?,
        Task::Bench(args) => bench::run(&args)?,
        Task::Judge(args) => judge::run(&args)?,
        Task::Dist(args) => dist::run(&args)?,
        Task::Lint => lint::run()?,
        Task::Bpf { check } => bpf::run(check)?,
        Task::Optimise => optimise::run()?,
        Task::Soak(args) => soak::run(&args)?,
        Task::Sweep(args) => sweep::run(&args)?,
        Task::Vm(VmTask::Sh(args)) => return vm::sh(&args).map(ExitCode::from),
    }
    Ok(ExitCode::SUCCESS)
}

/// The root of the checkout.
fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}
