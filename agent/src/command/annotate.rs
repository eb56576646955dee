//! `spe-agent annotate`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::recording::{InputArgs, SampleFilterArgs, SymbolArgs};
use crate::{
    model::{Dimension, drill::Ranking},
    output::report::{RecordingReport, Remarks, ReportFormat, ReportParts, ReportView},
    replay::{self, Counted, Patterns, Query, Recording},
    symbol::DsoLoader,
};

/// How many functions a name or a glob brings at most.
const MOST_FUNCTIONS: usize = 20;

#[derive(clap::Args)]
// The one positional argument is the function, as in perf.
#[command(mut_arg("file", |file| file.long("file").hide(true)))]
pub struct AnnotateArgs {
    /// The function; * and ? are wildcards [default: the one with the most samples]
    #[arg(conflicts_with = "symbol")]
    function: Option<Patterns>,
    #[command(flatten)]
    input: InputArgs,
    /// The event that chooses the function, as in `report`
    #[arg(short, long)]
    event: Option<String>,
    /// Of a function with more instructions than this, show only those near its samples; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 500)]
    limit: usize,
    /// Write to this file [default: the standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// perf's flags that ask for what is done anyway
    #[arg(long, hide = true, short = 'n', short_aliases = ['f', 'l'], aliases = ["stdio2", "group", "source"])]
    stdio: bool,
    #[command(flatten)]
    filter: SampleFilterArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

pub fn run(args: AnnotateArgs) -> Result<()> {
    let search = &args.symbols.search(&args.input);
    let (loader, mut source) = (&DsoLoader::open(search)?, args.input.open()?);
    let mut destination = source.destination(args.output.as_deref(), search)?;
    let mut filter = source.filter(args.filter, loader)?;
    filter.functions = args.function.unwrap_or(filter.functions);
    let query = Query {
        keys: vec![Dimension::Line, Dimension::Sym],
        annotated: if filter.functions.is_empty() { 1 } else { MOST_FUNCTIONS },
        quotes_source: true,
        filter,
        event: args.event,
        ranking: Some(Ranking::Samples),
        ..Query::default()
    };
    let name = &source.name();
    let recording = Recording { reader: source.into_reader()?, loader };
    let Counted { table, outcome, .. } = &replay::count(recording, &query)?;
    let remarks = &Remarks::of(outcome).with_rows(table, outcome);
    if table.annotations.is_empty() {
        remarks.log();
    }
    ensure!(
        !table.annotations.is_empty(),
        "no function with samples matches; `spe-agent report` lists those that have some"
    );
    let report = RecordingReport {
        name,
        table,
        outcome,
        remarks,
        extent: None,
        parts: ReportParts::Rows,
        has_intervals: false,
        view: ReportView::Annotations,
        limit: if args.limit == 0 { usize::MAX } else { args.limit },
    };
    let printed = report.print(ReportFormat::Text, destination.file());
    remarks.log();
    printed.and_then(|()| destination.keep())
}
