//! `spe-agent report`

use std::{num::NonZeroU64, path::PathBuf};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use indexmap::IndexSet;
use regex_lite::Regex;

use super::{
    dump::{self, DumpArgs},
    recording::{InputArgs, SampleFilterArgs, SymbolArgs},
};
use crate::{
    base::Time,
    model::{Dimension, Intervals, drill::Ranking},
    output::{
        file::format_for,
        html,
        report::{RecordingReport, Remarks, ReportFormat, ReportParts, ReportView},
    },
    replay::{self, Counted, Query, Recording, StackUse},
    symbol::DsoLoader,
};

const ROWS_ON_A_TERMINAL: usize = 40;
const ROWS_ON_A_PAGE: usize = 100;
/// System calls and page faults.
const USUAL_PARENT: &str = r"^(__\w+_)?sys_|^do_page_fault|^exc_page_fault";

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct ReportArgs {
    #[command(flatten)]
    input: InputArgs,
    #[expect(clippy::doc_markdown, reason = "it is the help")]
    /// What makes a row: any of comm, pid, tid, cpu, dso, sym, pc, mem, tlb, daddr, paddr, line, data,
    /// caller, symoff, addr, branch_from, branch_to, parent, snoop, locked and local_weight; or cacheline, for contended lines [default: comm,dso,sym]
    #[arg(short, long, value_name = "KEYS", value_parser = sort_keys)]
    sort: Vec<Box<[Dimension]>>,
    /// Rank by l1d-miss, l1d-access, llc-miss, llc-access, tlb-miss, tlb-access, branch-miss,
    /// remote-access, memory, or an event that was sampled
    #[arg(short, long)]
    event: Option<String>,
    /// What puts a row first [default: stall with line, data, cacheline and caller, else samples]
    #[arg(long, value_enum, ignore_case = true)]
    rank: Option<Ranking>,
    /// Only samples with a function in their call chains whose name matches
    #[arg(short, long, value_name = "REGEX", value_parser = Regex::new)]
    parent: Option<Regex>,
    /// Rank functions by their samples and those of their callees together
    #[arg(long, conflicts_with_all = ["interval", "header_only"])]
    children: bool,
    /// Estimate each function's calls, its operations in a call and its callers, from SPE's branches
    #[arg(long, conflicts_with_all = ["children", "sort", "event", "rank", "parent", "interval", "header_only", "dso", "symbol"])]
    calls: bool,
    /// Count the file's records by type
    #[arg(long, conflicts_with_all = ["children", "calls", "sort", "interval", "header_only"])]
    stats: bool,
    /// perf's letter for the event to rank by: f, m, t, a, M, b or i
    #[arg(long, value_name = "LETTERS", conflicts_with = "event", num_args = 0..=1, require_equals = true, default_missing_value = "i", value_parser = itrace_event)]
    itrace: Option<&'static str>,
    /// Make a table for every MS milliseconds
    #[arg(short = 'I', long = "interval", alias = "interval-print", value_name = "MS")]
    interval: Option<NonZeroU64>,
    /// Print SPE's packets, as `dump` does
    #[arg(short = 'D', long, conflicts_with_all = ["output", "named_format"])]
    dump_raw_trace: bool,
    /// Show the recording's metadata too
    #[arg(long)]
    header: bool,
    /// Show that, and no rows
    #[arg(long)]
    header_only: bool,
    /// Show this many rows, or all with 0 [default: all, or 40 of text on a terminal]
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    /// [default: what the output's extension says, or text]
    #[arg(long = "format", value_name = "FORMAT", value_enum, ignore_case = true)]
    named_format: Option<ReportFormat>,
    /// Write to this file [default: the standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// perf's flags that ask for what is done anyway
    #[arg(long, hide = true, short = 'n', short_alias = 'f', aliases = ["show-nr-samples", "force", "no-children", "mem-mode"])]
    stdio: bool,
    /// With --sort parent, leave out the row of samples that have none
    #[arg(long, short = 'x')]
    exclude_other: bool,
    #[command(flatten)]
    filter: SampleFilterArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

fn sort_keys(list: &str) -> Result<Box<[Dimension]>, String> {
    let choices = || {
        let names: Vec<_> = Dimension::value_variants().iter().map(|key| key.name()).collect();
        format!("choose among {}", names.join(", "))
    };
    let mut keys = Vec::new();
    for name in list.split([',', ' ']).filter(|name| !name.is_empty()) {
        let key = Dimension::from_str(name, true)
            .map_err(|_| format!("{name:?} is no key; {}", choices()))?;
        keys.push(key);
    }
    if keys.is_empty() { Err(choices()) } else { Ok(keys.into()) }
}

/// perf makes a table for each event of `--itrace`. Here one table has them all, ranked by the first.
fn itrace_event(letters: &str) -> Result<&'static str, &'static str> {
    let (mut first, mut rest) = (None, letters);
    while let Some(letter) = rest.chars().next() {
        first = first.or(Some(match letter {
            'f' => "l1d-miss",
            'm' => "llc-miss",
            't' => "tlb-miss",
            'a' => "remote-access",
            'M' => "memory",
            'b' => "branch-miss",
            'i' => "instructions",
            _ => return Err("SPE has the letters f, m, t, a, M, b and i; i1i is the only period"),
        }));
        rest = rest.strip_prefix("i1i").unwrap_or(&rest[1..]);
    }
    first.ok_or("give a letter, such as --itrace=M")
}

impl ReportArgs {
    fn keys(&self, format: ReportFormat) -> Vec<Dimension> {
        match (&*self.sort, format) {
            _ if self.header_only || self.stats => Vec::new(),
            _ if self.calls => vec![Dimension::Dso, Dimension::Sym],
            ([], _) if self.children || Self::stacks(format).is_some() => vec![Dimension::Comm],
            ([], _) => vec![Dimension::Comm, Dimension::Dso, Dimension::Sym],
            (lists, _) => IndexSet::<_>::from_iter(lists.concat()).into_iter().collect(),
        }
    }

    fn stacks(format: ReportFormat) -> Option<StackUse> {
        match format {
            ReportFormat::Folded => Some(StackUse::Folded),
            ReportFormat::Svg | ReportFormat::Pprof => Some(StackUse::Drawn),
            _ => None,
        }
    }

    fn refuse_conflicts(&self, keys: &[Dimension], format: ReportFormat) -> Result<()> {
        use Dimension::{Cacheline, Comm, Cpu, Data, Line, Pid, Sym, Tid};

        ensure!(
            self.event.is_none() || self.rank.is_none_or(|rank| rank == Ranking::Samples),
            "-e and --rank both say what to rank by; leave one out"
        );
        let has_rows =
            matches!(format, ReportFormat::Text | ReportFormat::Csv | ReportFormat::Json);
        ensure!(
            !self.children
                || has_rows && keys.iter().all(|key| [Comm, Pid, Tid, Cpu, Sym].contains(key)),
            "--children gives text, csv or json, sorted by sym and any of comm, pid, tid and cpu; -o x.svg draws the same"
        );
        ensure!(
            has_rows || !(self.calls || self.stats),
            "--calls and --stats give text, csv or json"
        );
        if !has_rows && format != ReportFormat::Html {
            ensure!(
                self.interval.is_none() && !self.header && !self.header_only,
                "stacks have no place for intervals or a header; choose a period with --time, or another --format"
            );
        }
        ensure!(
            format != ReportFormat::Html || !self.header_only,
            "a page has the header and the rows; leave out --header-only"
        );
        if keys.contains(&Cacheline) {
            let is_shown = |key: &&Dimension| matches!(key, Cacheline | Data | Line | Pid | Sym);
            if let Some(key) = keys.iter().find(|key| !is_shown(key)) {
                let key = key.name();
                bail!(
                    "contended lines cannot be split by {key}, which would hide who shares them; sort by cacheline alone, and narrow it with filters"
                );
            }
            ensure!(
                self.interval.is_none(),
                "contended lines have no intervals; leave out -I, and choose a period with --time"
            );
            ensure!(
                self.event.is_none(),
                "contended lines rank by their loads from other caches; leave out -e, and see --rank"
            );
            ensure!(
                has_rows,
                "contended lines are printed as text, csv or json; choose one with --format"
            );
        }
        Ok(())
    }
}

pub fn run(args: ReportArgs) -> Result<()> {
    if args.dump_raw_trace {
        return dump::run(&DumpArgs { input: args.input });
    }
    let path = args.output.as_deref();
    let format = format_for(path, args.named_format, ReportFormat::value_variants())?;
    let (mut keys, stacks) = (args.keys(format), ReportArgs::stacks(format));
    args.refuse_conflicts(&keys, format)?;
    // Each of those rows has its function already.
    keys.retain(|&key| key != Dimension::Sym || !args.children);
    let loader = &DsoLoader::open(&args.symbols.search(&args.input))?;
    let mut source = args.input.open()?;
    let mut destination = source.destination(path, &args.symbols.search(&args.input))?;
    ensure!(format != ReportFormat::Html || !destination.is_terminal(), html::NOT_FOR_A_TERMINAL);
    ensure!(
        !matches!(format, ReportFormat::Svg | ReportFormat::Pprof) || !destination.is_terminal(),
        "that format is not for a terminal; name a file with -o"
    );
    let parts = match (args.header_only, args.header) {
        (true, _) => ReportParts::Header,
        (false, true) => ReportParts::HeaderAndRows,
        (false, false) => ReportParts::Rows,
    };
    let by_parent = keys.contains(&Dimension::Parent);
    let usual_parent = by_parent.then(|| Regex::new(USUAL_PARENT)).transpose()?;
    let mut query = Query {
        keys,
        filter: source.filter(args.filter, loader)?,
        event: args.event.or(args.itrace.map(str::to_owned)),
        wants_extent: parts != ReportParts::Rows,
        ranking: args.rank,
        parent: args.parent.or(usual_parent),
        keeps_others: by_parent && !args.exclude_other,
        finds_calls: args.calls,
        has_children: args.children,
        stacks,
        ..Query::default()
    };
    if let Some(milliseconds) = args.interval {
        let nanoseconds =
            milliseconds.saturating_mul(NonZeroU64::try_from(Time::PER_SECOND / 1000)?);
        query.intervals =
            Some(Intervals { start: *source.extent("-I", loader)?.start(), nanoseconds });
    }

    let name = &source.name();
    let recording = Recording { reader: source.into_reader()?, loader };
    let has_intervals = query.intervals.is_some() && format != ReportFormat::Html;
    let (page, counted) = if format == ReportFormat::Html {
        let (page, counted) = replay::overview(recording, query, html::MOST_SLICES as u64)?;
        (Some(page), counted)
    } else {
        (None, replay::count(recording, &query)?)
    };
    let Counted { table, outcome, extent } = &counted;
    let remarks = &Remarks::of(outcome).with_rows(table, outcome);
    let limit = match args.limit {
        None if format == ReportFormat::Text && destination.is_terminal() => ROWS_ON_A_TERMINAL,
        None if format == ReportFormat::Html => ROWS_ON_A_PAGE,
        None | Some(0) => usize::MAX,
        Some(limit) => limit,
    };
    let view = if args.calls {
        ReportView::Calls(replay::call_sampling(outcome)?)
    } else if args.children {
        ReportView::Children
    } else if args.stats {
        ReportView::Stats
    } else {
        ReportView::Rows
    };
    let report = RecordingReport {
        name,
        table,
        outcome,
        remarks,
        extent: extent.clone(),
        parts,
        has_intervals,
        view,
        limit,
    };
    let printed = match page {
        Some(page) => destination.write(page.draw(&report).as_bytes()),
        None => report.print(format, destination.file()),
    };
    if !matches!(format, ReportFormat::Text | ReportFormat::Json | ReportFormat::Html) {
        Remarks::log_losses(outcome);
    }
    remarks.log();
    printed.and_then(|()| destination.keep())
}
