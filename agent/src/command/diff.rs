//! `spe-agent diff`

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::recording::SymbolArgs;
use crate::{
    base::PERF_DATA_MAGIC,
    model::compare::{Comparison, GateRule, RunFigures},
    output::{
        self,
        compare::CompareFormat,
        file::{Destination, format_for},
        html,
        report::Remarks,
        saved,
    },
    perfdata::{Input, Reader},
    replay::{self, Recording},
    symbol::DsoLoader,
};

const LARGEST_RUN: u64 = 256 << 20;
pub const GATE_HELP: &str = "Exit with 3 if an event is worse by more than this, beyond its margin, or cannot be judged; such as 2% or instructions=0.5%";

#[derive(clap::Args)]
pub struct DiffArgs {
    /// A saved run of `stat`, in CSV or JSON, or a recording
    old: PathBuf,
    /// Another of the same kind, or - for a run on the standard input
    new: PathBuf,
    #[arg(long, value_name = "[EVENT=]PERCENT", help = GATE_HELP)]
    fail_above: Vec<GateRule>,
    /// Write to this file [default: the standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: what the output's extension says, or text]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<CompareFormat>,
    #[command(flatten)]
    symbols: SymbolArgs,
}

pub fn run(args: &DiffArgs) -> Result<u8> {
    let (paths, path) = ([&*args.old, &*args.new], args.output.as_deref().filter(|&it| it != "-"));
    let is_markdown =
        path.and_then(Path::extension).is_some_and(|it| it.eq_ignore_ascii_case("md"));
    let format = format_for(
        path,
        args.format.or(is_markdown.then_some(CompareFormat::Markdown)),
        &CompareFormat::ALL,
    )?;
    let mut destination =
        Destination::open(path, &paths.iter().flat_map(fs::metadata).collect::<Vec<_>>())?;
    ensure!(format != CompareFormat::Html || !destination.is_terminal(), html::NOT_FOR_A_TERMINAL);
    let [old, new] = match paths.map(is_recording) {
        [false, false] => [read_run(paths[0])?, read_run(paths[1])?],
        [true, true] => {
            ensure!(
                args.fail_above.is_empty(),
                "recordings give shares, which rise whenever others fall; gate on two runs of `stat`"
            );
            read_recordings(paths, &args.symbols)?
        }
        _ => {
            paths.iter().try_for_each(|path| {
                fs::metadata(path)
                    .map(drop)
                    .with_context(|| format!("cannot read {}", path.display()))
            })?;
            bail!(
                "only one of the files is a recording; give two runs of `stat`, or two recordings"
            )
        }
    };
    let mut comparison = Comparison::of(&old, &new);
    comparison.judge(&args.fail_above)?;
    let written =
        destination.write(comparison.render(format)?.as_bytes()).and_then(|()| destination.keep());
    if format != CompareFormat::Text || path.is_some() {
        output::log(&comparison.remarks());
    }
    // A reader that has gone, such as `head`, must not turn a failure into a success.
    match written {
        Err(error) if !error.is::<output::Closed>() => Err(error),
        _ => Ok(if comparison.has_failed() { Comparison::FAILED } else { 0 }),
    }
}

pub fn read_run(path: &Path) -> Result<RunFigures> {
    let read = || {
        let mut bytes = Vec::new();
        let file: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        file.take(LARGEST_RUN + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= LARGEST_RUN,
            "it is larger than 256 MiB; save the run without -I, or with longer intervals"
        );
        saved::parse(path.display().to_string(), &bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// A pipe is never looked into, since that would take its first bytes.
fn is_recording(path: &Path) -> bool {
    let start = || {
        let mut magic = [0; 8];
        let mut input = Input::open(path).and_then(Input::unpacked).ok()?;
        input.read_exact(&mut magic).ok().map(|()| magic)
    };
    path.is_dir()
        || path.is_file()
            && start().is_some_and(|magic| {
                magic.iter().eq(PERF_DATA_MAGIC) || magic.iter().rev().eq(PERF_DATA_MAGIC)
            })
}

fn read_recordings(paths: [&Path; 2], symbols: &SymbolArgs) -> Result<[RunFigures; 2]> {
    let read = |path: &Path| {
        let loader = &DsoLoader::open(&symbols.search_beside(path))?;
        let open = || {
            Ok(Recording {
                reader: Reader::open(Input::open(path)?.unpacked()?, false, None)?,
                loader,
            })
        };
        let (shares, outcome) = replay::shares(open)?;
        Remarks::log_losses(&outcome);
        Remarks::of(&outcome).log();
        anyhow::Ok((
            shares,
            path.display().to_string(),
            outcome.header.cpu_id.or(outcome.header.cpu_description),
        ))
    };
    let (old, new) = (read(paths[0])?, read(paths[1])?);
    Ok([old.0.figures(&new.0, old.1, old.2), new.0.figures(&old.0, new.1, new.2)])
}
