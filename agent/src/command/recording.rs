//! The flags that the commands on recordings share.

use std::{
    fs::{self, Metadata},
    io,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::interrupt;
use crate::{
    base::{CpuSet, Process, Thread, Time},
    output::file::{Destination, metadata_of},
    perfdata::{Input, Reader},
    replay::{self, Patterns, Periods, Recording, SampleFilter},
    spe::Midr,
    symbol::{DsoLoader, SearchPaths},
};

#[derive(clap::Args)]
pub struct InputArgs {
    /// A perf.data file or directory, or - for the standard input
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    /// The same as -i
    #[arg(conflicts_with = "input")]
    file: Option<PathBuf>,
    /// The input is a raw SPE buffer
    #[arg(long)]
    raw: bool,
    /// The CPU's model, such as 0x413fd0c1, which tells what data sources mean
    #[arg(long, value_name = "HEX")]
    midr: Option<Midr>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct SampleFilterArgs {
    /// Only these thread names; * and ? are wildcards here, in --dso and in --symbol
    #[arg(short, long, alias = "comms", value_name = "NAMES", allow_hyphen_values = true)]
    comm: Vec<Patterns>,
    /// Only these processes
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = id)]
    pid: Vec<u32>,
    /// Only these threads
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = id)]
    tid: Vec<u32>,
    /// Only these CPUs, such as 0,4-7
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Option<CpuSet>,
    /// Only these files, by name or by path
    #[arg(short, long, alias = "dsos", value_name = "NAMES")]
    dso: Vec<Patterns>,
    /// Only these functions
    #[arg(short = 'S', long, alias = "symbols", value_name = "NAMES")]
    symbol: Vec<Patterns>,
    /// Only these times: START,END in seconds, or slices such as 0%-10% and 10%/2
    #[arg(long, value_name = "PERIODS")]
    time: Option<Periods>,
}

fn id(text: &str) -> Result<u32, &'static str> {
    text.trim().parse().map_err(|_| "write numbers, joined by commas; --comm takes names")
}

/// A recording that has been opened, and not yet read.
pub struct OpenedRecording<'a> {
    args: &'a InputArgs,
    input: Input,
    extent: Option<RangeInclusive<Time>>,
}

impl InputArgs {
    pub fn open(&self) -> Result<OpenedRecording<'_>> {
        let input = Input::open(self.path())?;
        if input.size().is_none() {
            interrupt::spare_once()?;
        }
        Ok(OpenedRecording { args: self, input: input.unpacked()?, extent: None })
    }

    fn path(&self) -> &Path {
        self.file.as_ref().unwrap_or(&self.input)
    }

    fn reader(&self, input: Input) -> Result<Reader> {
        Reader::open(input, self.raw, self.midr)
    }
}

impl OpenedRecording<'_> {
    pub fn name(&self) -> String {
        self.input.name.clone()
    }

    pub fn metadata(&self) -> Result<Metadata> {
        let path = self.args.path();
        let metadata = if path == "-" { metadata_of(io::stdin()) } else { fs::metadata(path) };
        metadata.with_context(|| format!("cannot examine {}", self.input.name))
    }

    /// The standard output, or the file at `path`. Neither may be the input, or a file of `search`.
    pub fn destination(&self, path: Option<&Path>, search: &SearchPaths) -> Result<Destination> {
        let symbols = search.kallsyms.iter().chain(&search.vmlinux).flat_map(fs::metadata);
        let inputs: Vec<_> = symbols.chain([self.metadata()?]).collect();
        Destination::open(path.filter(|&path| path != "-"), &inputs)
    }

    pub fn into_reader(self) -> Result<Reader> {
        self.args.reader(self.input)
    }

    /// A reader for a pass before the last. A pipe is first copied to a temporary file.
    fn reader(&mut self) -> Result<Reader> {
        self.args.reader(self.input.duplicate()?)
    }

    /// The times of the first and last samples. Takes an extra pass. `flag` is for the error.
    pub fn extent(&mut self, flag: &str, loader: &DsoLoader) -> Result<RangeInclusive<Time>> {
        if self.extent.is_none() {
            let reader = self.reader()?;
            self.extent = replay::survey(Recording { reader, loader })?;
        }
        self.extent.clone().with_context(|| {
            format!(
                "{flag} needs times, and no sample in {} has one; only a perf.data file can, if it is recorded with ts_enable=1 and -T, and without --clockid",
                self.input.name
            )
        })
    }

    pub fn filter(&mut self, args: SampleFilterArgs, loader: &DsoLoader) -> Result<SampleFilter> {
        let times = match args.time {
            Some(Periods::Absolute(periods)) => periods,
            Some(relative) => relative.within(&self.extent("--time", loader)?),
            None => Vec::new(),
        };
        Ok(SampleFilter {
            comms: args.comm.into_iter().collect(),
            processes: args.pid.into_iter().map(Process).collect(),
            threads: args.tid.into_iter().map(Thread).collect(),
            cpus: args.cpu,
            files: args.dso.into_iter().collect(),
            functions: args.symbol.into_iter().collect(),
            times,
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Symbols")]
pub struct SymbolArgs {
    /// Look for the recording's files under this directory, in place of /
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// A copy of the recording host's /proc/kallsyms, or its System.map
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// The recorded kernel, as an ELF file with symbols
    #[arg(short = 'k', long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    #[arg(long, value_name = "DIR")]
    #[arg(help = "perf's build-id cache [default: $PERF_BUILDID_DIR, then ~/.debug]")]
    buildid_dir: Option<PathBuf>,
}

impl SymbolArgs {
    pub fn search(&self, input: &InputArgs) -> SearchPaths {
        self.search_beside(input.path())
    }

    pub fn search_beside(&self, recording: &Path) -> SearchPaths {
        let of_kcore = Some(recording.join("kcore_dir/kallsyms")).filter(|path| path.is_file());
        SearchPaths {
            symfs: self.symfs.clone(),
            kallsyms: self.kallsyms.clone().or(of_kcore),
            vmlinux: self.vmlinux.clone(),
            buildid_dir: self.buildid_dir.clone(),
        }
    }
}
