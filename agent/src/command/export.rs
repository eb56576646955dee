//! `spe-agent export`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::recording::{InputArgs, SampleFilterArgs, SymbolArgs};
use crate::{
    output::{
        export::{Csv, JsonLines, Parquet, PerfJson},
        file::{Extensions, format_for},
        report::Remarks,
    },
    replay::{self, Recording},
    symbol::DsoLoader,
};

#[derive(clap::Args)]
pub struct ExportArgs {
    #[command(flatten)]
    input: InputArgs,
    /// Write to this file [default: the standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: what the output's extension says, or csv]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<ExportFormat>,
    #[command(flatten)]
    filter: SampleFilterArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum ExportFormat {
    Csv,
    /// JSON Lines
    #[value(aliases = ["jsonl", "ndjson"])]
    Json,
    Parquet,
    /// The layout of `perf data convert --to-json`
    PerfJson,
}

impl Extensions for ExportFormat {
    fn extensions(&self) -> &'static [&'static str] {
        match self {
            Self::Csv => &["csv"],
            Self::Json => &["json", "jsonl", "ndjson"],
            Self::Parquet => &["parquet"],
            Self::PerfJson => &["json"],
        }
    }
}

pub fn run(args: ExportArgs) -> Result<()> {
    let loader = &DsoLoader::open(&args.symbols.search(&args.input))?;
    let mut source = args.input.open()?;
    let input = source.metadata()?;
    let path = args.output.as_deref();
    let mut destination = source.destination(path, &args.symbols.search(&args.input))?;
    let format = format_for(
        path,
        args.format,
        &[ExportFormat::Csv, ExportFormat::Json, ExportFormat::Parquet],
    )?;
    ensure!(
        format != ExportFormat::Parquet || !destination.is_terminal(),
        "Parquet is not for a terminal; name a file with -o"
    );

    let filter = &source.filter(args.filter, loader)?;
    let recording = Recording { reader: source.into_reader()?, loader };
    let outcome = match format {
        ExportFormat::Csv => replay::export(recording, filter, &mut Csv::start(&mut destination)?)?,
        ExportFormat::Json => replay::export(recording, filter, &mut JsonLines(&mut destination))?,
        ExportFormat::Parquet => {
            let mut parquet = Parquet::start(&mut destination)?;
            let outcome = replay::export(recording, filter, &mut parquet)?;
            parquet.finish()?;
            outcome
        }
        ExportFormat::PerfJson => {
            let modified = input.modified().ok().and_then(|time| time.try_into().ok());
            let mut json = PerfJson::new(&mut destination, modified);
            let outcome = replay::export(recording, filter, &mut json)?;
            json.finish(&outcome.header)?;
            outcome
        }
    };
    destination.keep()?;
    Remarks::log_losses(&outcome);
    Remarks::of(&outcome).log();
    Ok(())
}
