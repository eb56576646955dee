//! `spe-agent export`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::recording::{InputArgs, SampleFilterArgs, SymbolArgs};
use crate::{
    output::{
        export::{Csv, JsonLines, Parquet, PerfJson, bolt, llvm},
        file::{Extensions, format_for},
        report::Remarks,
    },
    replay::{self, Recording, SampledBranchCounts},
    symbol::{Binary, DsoLoader},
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
    /// For bolt and llvm, the executable or library whose branches to write
    #[arg(long, value_name = "FILE", required_if_eq_any = [("format", "bolt"), ("format", "llvm")])]
    binary: Option<PathBuf>,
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
    /// The branches of --binary, for `perf2bolt --pa`
    Bolt,
    /// The same, for `llvm-profgen --unsymbolized-profile`
    Llvm,
}

impl Extensions for ExportFormat {
    fn extensions(&self) -> &'static [&'static str] {
        match self {
            Self::Csv => &["csv"],
            Self::Json => &["json", "jsonl", "ndjson"],
            Self::Parquet => &["parquet"],
            Self::PerfJson => &["json"],
            Self::Bolt | Self::Llvm => &["txt"],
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

    ensure!(
        args.binary.is_none() || matches!(format, ExportFormat::Bolt | ExportFormat::Llvm),
        "--binary is for --format bolt and llvm; to keep only one file's rows, use --dso"
    );
    let binary = args
        .binary
        .as_deref()
        .map(|path| {
            Binary::open(&path.canonicalize().unwrap_or_else(|_| path.to_owned()), Path::new("/"))
        })
        .transpose()?;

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
        ExportFormat::Bolt | ExportFormat::Llvm => {
            let (binary, mut counts) =
                (binary.context("name the program with --binary")?, SampledBranchCounts::default());
            let (outcome, name) =
                (replay::export(recording, filter, &mut counts)?, binary.file_name());
            let Some(branches) = counts.0.remove(&name) else {
                let others = match counts.0.keys().take(8).cloned().collect::<Vec<_>>().join(", ") {
                    none if none.is_empty() => {
                        "record with SPE, or with `perf record -b`".to_owned()
                    }
                    some => format!(
                        "it has some in {some}; if the recorded file is not at its path here, give --symfs"
                    ),
                };
                bail!("the recording has no branch in a file named {name}; {others}");
            };
            let render = if format == ExportFormat::Bolt { bolt } else { llvm };
            destination.write(render(&branches.profile(&binary)?).as_bytes())?;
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
