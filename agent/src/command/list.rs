//! `spe-agent list`

use std::{io, path::PathBuf};

use anyhow::{Result, ensure};

use crate::{
    event::Pmus,
    inventory::{
        events, functions, maps, metrics, pmus, programs, system_calls, tracepoints, usdt,
    },
    output::{self, Listing},
    sys::bpf,
};

#[derive(clap::Args)]
pub struct ListArgs {
    /// Show only this [default: events, pmus and programs]
    #[arg(value_enum)]
    section: Option<ListSection>,
    /// Show only the lines that contain this, in any case. Functions need one, which may be a
    /// glob: PATTERN searches the kernel and BPF programs, MODULE:PATTERN a module, and
    /// PATH:PATTERN an executable or a library. USDT probes need a PATH or PATH:PATTERN
    pattern: Option<String>,
    /// For the functions or USDT probes of a file, find the file as these processes see it
    #[arg(short, long, value_name = "PID")]
    pid: Vec<String>,
    /// A vendor's JSON file of further events or metrics
    #[arg(long, value_name = "FILE")]
    event_file: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ListSection {
    Events,
    #[value(aliases = ["metric", "metricgroup"])]
    Metrics,
    #[value(alias = "pmu")]
    Pmus,
    #[value(aliases = ["progs", "bpf"])]
    Programs,
    #[value(alias = "funcs")]
    Functions,
    Maps,
    Tracepoints,
    #[value(alias = "sys")]
    Syscalls,
    #[value(alias = "sdt")]
    Usdt,
}

pub fn run(args: &ListArgs) -> Result<()> {
    ensure!(
        args.pid.is_empty()
            || matches!(args.section, Some(ListSection::Functions | ListSection::Usdt)),
        "-p is for the functions of a file; write `list functions PATH:PATTERN -p PID`"
    );
    bpf::show_log(false);
    let mut filter = args.pattern.as_deref();
    let host = || Pmus::of_host()?.with_files(&args.event_file);
    let listings = match args.section {
        Some(ListSection::Functions) => functions(filter.take(), &args.pid)?,
        Some(ListSection::Events) => events(&host()?),
        Some(ListSection::Metrics) => metrics(&host()?),
        Some(ListSection::Pmus) => vec![pmus(&Pmus::of_host()?)],
        Some(ListSection::Programs) => vec![programs()?],
        Some(ListSection::Tracepoints) => vec![tracepoints(filter.take())?],
        Some(ListSection::Syscalls) => vec![system_calls(filter.take())],
        Some(ListSection::Usdt) => vec![usdt(filter.take(), &args.pid)?],
        Some(ListSection::Maps) => vec![maps()?],
        None => {
            let host = host()?;
            // The other sections are useful even without privileges.
            let programs = programs()
                .unwrap_or_else(|error| Listing::new("BPF programs", [vec![format!("{error:#}")]]));
            events(&host).into_iter().chain([pmus(&host), programs]).collect()
        }
    };
    let text: String = listings.iter().map(|listing| listing.render(filter)).collect();
    output::write_whole(&mut io::stdout(), &text)
}
