//! `spe-agent export`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::recording::{FilterArgs, InputArgs};
use crate::{
    output::{
        export::{Csv, Destination, JsonLines, Parquet, PerfJson},
        report::Remarks,
    },
    replay::{self, Recording},
    symbol::{Catalog, Search},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// Write to this file [default: the standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: what the output's extension says, or csv]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten, next_help_heading = "Symbols")]
    search: Search,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Csv,
    /// JSON Lines
    #[value(aliases = ["jsonl", "ndjson"])]
    Json,
    Parquet,
    /// The layout of `perf data convert --to-json`
    PerfJson,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        clap::ValueEnum::from_str(path.extension()?.to_str()?, true).ok()
    }
}

pub fn run(args: Args) -> Result<()> {
    let catalog = &Catalog::open(&args.search)?;
    let mut source = args.input.open()?;
    let input = source.metadata()?;
    let path = args.output.as_deref().filter(|&path| path != "-");
    let format = args.format.or_else(|| Format::of(path?)).unwrap_or(Format::Csv);
    let mut destination = Destination::open(path, &input)?;
    ensure!(
        format != Format::Parquet || !destination.is_terminal(),
        "Parquet is not for a terminal; name a file with -o"
    );

    let filter = &source.filter(args.filter, catalog)?;
    let recording = Recording { reader: source.into_reader()?, catalog };
    let outcome = match format {
        Format::Csv => replay::export(recording, filter, &mut Csv::start(&mut destination)?)?,
        Format::Json => replay::export(recording, filter, &mut JsonLines(&mut destination))?,
        Format::Parquet => {
            let mut parquet = Parquet::start(&mut destination)?;
            let outcome = replay::export(recording, filter, &mut parquet)?;
            parquet.finish()?;
            outcome
        }
        Format::PerfJson => {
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
