//! `spe-agent report`

use std::{
    io::{self, IsTerminal},
    num::NonZeroU64,
};

use anyhow::Result;
use clap::ValueEnum;
use indexmap::IndexSet;

use super::recording::{FilterArgs, InputArgs};
use crate::{
    datafile::Time,
    output::report::{Format, Parts, Remarks, Report},
    replay::{self, Counted, Intervals, Query, Recording, SortKey},
    symbol::{Catalog, Search},
};

const ROWS_ON_A_TERMINAL: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// What makes a row: any of comm, pid, tid, cpu, dso, sym, pc, mem, tlb, daddr and paddr
    #[arg(short, long, value_name = "KEYS", default_value = "comm,dso,sym", value_parser = sort_keys)]
    sort: Vec<Box<[SortKey]>>,
    /// Rank by l1d-miss, l1d-access, llc-miss, llc-access, tlb-miss, tlb-access, branch-miss,
    /// remote-access, memory, or an event that was sampled
    #[arg(short, long)]
    event: Option<String>,
    /// Make a table for every MS milliseconds
    #[arg(short = 'I', long = "interval", alias = "interval-print", value_name = "MS")]
    interval: Option<NonZeroU64>,
    /// Show the recording's metadata too
    #[arg(long)]
    header: bool,
    /// Show that, and no rows
    #[arg(long)]
    header_only: bool,
    /// Show this many rows, or all with 0 [default: all, or 40 of text on a terminal]
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// perf's flags that ask for what is done anyway
    #[arg(long, hide = true, short = 'n', short_alias = 'f', aliases = ["show-nr-samples", "force", "no-children", "mem-mode"])]
    stdio: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten, next_help_heading = "Symbols")]
    search: Search,
}

fn sort_keys(list: &str) -> Result<Box<[SortKey]>, String> {
    let choices = || {
        let names: Vec<_> = SortKey::value_variants().iter().map(|key| key.name()).collect();
        format!("choose among {}", names.join(", "))
    };
    let mut keys = Vec::new();
    for name in list.split([',', ' ']).filter(|name| !name.is_empty()) {
        let key = SortKey::from_str(name, true)
            .map_err(|_| format!("{name:?} is no key; {}", choices()))?;
        keys.push(key);
    }
    if keys.is_empty() { Err(choices()) } else { Ok(keys.into()) }
}

pub fn run(args: Args) -> Result<()> {
    let catalog = &Catalog::open(&args.search)?;
    let mut source = args.input.open()?;
    let parts = match (args.header_only, args.header) {
        (true, _) => Parts::Header,
        (false, true) => Parts::HeaderAndRows,
        (false, false) => Parts::Rows,
    };
    let keys: IndexSet<_> = args.sort.concat().into_iter().filter(|_| !args.header_only).collect();
    let mut query = Query {
        keys: keys.into_iter().collect(),
        filter: source.filter(args.filter, catalog)?,
        event: args.event,
        intervals: None,
        wants_extent: parts != Parts::Rows,
    };
    if let Some(milliseconds) = args.interval {
        let nanoseconds =
            milliseconds.saturating_mul(NonZeroU64::try_from(Time::PER_SECOND / 1000)?);
        query.intervals =
            Some(Intervals { start: *source.extent("-I", catalog)?.start(), nanoseconds });
    }

    let name = &source.name();
    let recording = Recording { reader: source.into_reader()?, catalog };
    let Counted { table, outcome, extent } = &replay::count(recording, &query)?;
    let remarks = &Remarks::of(outcome).with_rows(table, outcome);
    let limit = match args.limit {
        None if args.format == Format::Text && io::stdout().is_terminal() => ROWS_ON_A_TERMINAL,
        None | Some(0) => usize::MAX,
        Some(limit) => limit,
    };
    let has_intervals = query.intervals.is_some();
    let report = Report {
        name,
        table,
        outcome,
        remarks,
        extent: extent.clone(),
        parts,
        has_intervals,
        limit,
    };
    let printed = report.print(args.format, &mut io::stdout().lock());
    if args.format == Format::Csv {
        Remarks::log_losses(outcome);
    }
    remarks.log();
    printed
}
