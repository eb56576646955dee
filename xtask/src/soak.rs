//! Runs the guest tests that take too long for CI.

use std::{io, slice};

use anyhow::{Result, ensure};
use clap::value_parser;

use crate::{
    arch::Arch,
    cross,
    vm::{Extra, Guest, Kernel},
};

#[derive(clap::Args)]
pub struct Args {
    /// For each command
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    // With fewer, the warm-up could end within the agent's first minute, while it still grows.
    #[arg(value_parser = value_parser!(u64).range(10_000..=10_000_000))]
    intervals: u64,
    /// Soak only this one
    #[arg(value_parser = ["serve", "stat"])]
    command: Option<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let cross::Tests { programs, guest: guest_tests, .. } = cross::build_tests(Arch::Arm64)?;
    let guest = Guest {
        spe: true,
        extras: vec![Extra::Workloads],
        // Only there to end a hang.
        timeout: args.intervals,
        ..Guest::new(Arch::Arm64, Kernel::DEFAULT)
    };
    let tests = format!("faults::soak::{}", args.command.as_deref().unwrap_or_default());
    let script = format!(
        "./guest-* --list {tests} | grep -q ': test$' &&
         SOAK_INTERVALS={} ./guest-* --test-threads=1 {tests}",
        args.intervals
    );
    let files = slice::from_ref(&guest_tests);
    let status = guest.run(&programs, files, &script, &mut io::stdout())?;
    ensure!(status == 0, "the soak failed");
    Ok(())
}
