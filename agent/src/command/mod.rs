//! The command line: one file for each subcommand.

mod annotate;
mod config;
mod diff;
mod doctor;
mod dump;
mod events;
mod export;
mod interrupt;
mod keys;
mod list;
mod manual;
mod measure;
mod perf_flags;
mod record;
mod recording;
mod report;
mod serve;
mod stat;
mod stat_choice;
mod stat_output;
mod stat_page;
mod top;
mod values;

use std::{env, process::ExitCode};

use clap::Parser;

use crate::{
    output::{self, Closed},
    probe::guard,
    session::{NotStarted, killed_by},
    sys::interruption::SetUpInterrupted,
};

/// What does one function cost per call on this host, and where do its loads come from?
#[derive(Parser)]
#[command(name = "spe-agent", version, args_override_self = true)]
enum Command {
    /// Count events for each call of functions and BPF programs; without a target, of the costliest functions
    Stat(Box<stat::StatArgs>),
    /// Rank the loaded BPF programs, a process's functions or the given targets by their cost on a live screen
    Top(Box<top::TopArgs>),
    /// Count for as long as the host runs, and answer Prometheus's scrapes
    Serve(Box<serve::ServeArgs>),
    /// Compare two saved runs of `stat`, or two recordings, and say what has changed beyond its margin
    Diff(Box<diff::DiffArgs>),
    /// Show events, metrics, PMUs, loaded BPF programs, and functions that can be probed
    List(list::ListArgs),
    /// Try what this host supports, and give the remedy for what it does not
    Doctor(doctor::DoctorArgs),
    /// Write samples of SPE, cycles or a timer to a perf.data file, for `report` and for perf
    Record(Box<record::RecordArgs>),
    /// Show where the loads of a recording came from, by function or by other keys
    Report(Box<report::ReportArgs>),
    /// Show a function of a recording as source and assembly, with each instruction's samples
    Annotate(Box<annotate::AnnotateArgs>),
    /// Print a recording's SPE packets, as `perf report -D` does
    Dump(dump::DumpArgs),
    /// Write a row for each record of a recording, as CSV, JSON or Parquet, or its branches for BOLT and LLVM
    Export(Box<export::ExportArgs>),
    /// Print a shell's completion script
    Completions(manual::CompletionArgs),
    /// Write the man pages to a directory
    #[command(hide = true)]
    Manual(manual::PageArgs),
    /// Rescue the processes that the agent's uprobes would kill; the agent starts this itself
    #[command(name = guard::SUBCOMMAND, hide = true)]
    Guard,
}

pub fn main() -> ExitCode {
    // A fixed seed repeats which calls are measured, and when probes are reattached. Tests use it.
    if let Some(seed) = env::var("SPE_AGENT_SEED").ok().and_then(|seed| seed.trim().parse().ok()) {
        fastrand::seed(seed);
    }
    // This fails only if a logger is set already.
    _ = log::set_logger(&output::Logger);
    log::set_max_level(log::LevelFilter::Info);
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(error) => {
            let subcommand = env::args_os().nth(1).unwrap_or_default();
            let Some(message) = perf_flags::message(&subcommand.to_string_lossy(), &error) else {
                error.exit()
            };
            output::log(&format!("spe-agent: {message}\n"));
            return ExitCode::from(error.exit_code() as u8);
        }
    };
    let result = match command {
        Command::Stat(args) => stat::run(*args),
        Command::Top(args) => top::run(&args).map(|()| 0),
        Command::Serve(args) => serve::run(&args).map(|()| 0),
        Command::Diff(args) => diff::run(&args),
        Command::List(args) => list::run(&args).map(|()| 0),
        Command::Doctor(args) => doctor::run(&args),
        Command::Record(args) => record::run(*args),
        Command::Report(args) => report::run(*args).map(|()| 0),
        Command::Annotate(args) => annotate::run(*args).map(|()| 0),
        Command::Dump(args) => dump::run(&args).map(|()| 0),
        Command::Export(args) => export::run(*args).map(|()| 0),
        Command::Completions(args) => manual::complete(&args).map(|()| 0),
        Command::Guard => guard::run().map(|()| 0),
        Command::Manual(args) => manual::write_pages(&args).map(|()| 0),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        if error.is::<Closed>() {
            return 0;
        }
        output::log(&format!("spe-agent: {error:#}\n"));
        let interrupted =
            error.downcast_ref().map(|&SetUpInterrupted(signal)| killed_by(signal as i32));
        interrupted.or_else(|| error.downcast_ref().map(NotStarted::status)).unwrap_or(1)
    }))
}
