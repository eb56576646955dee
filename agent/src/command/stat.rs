//! `spe-agent stat`

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::{ArgGroup, builder::NonEmptyStringValueParser, value_parser};

use crate::{
    drill::Key,
    event::{CpuSet, Pmus, Resolver, Topology},
    output::{Format, Layout, Notes, Printer},
    perf::SpeOptions,
    probe,
    profile::{Method, View},
    session::{Accounting, MemoryPlan, Plan, Schedule, Signals, Thrift},
    target::{Filter, Request},
};

const DEFAULT_EVENTS: &str = "cycles,instructions";
const EVENTS_WITHOUT_PMU: &str = "cpu-clock";
/// A year, in milliseconds.
const LONGEST_TIME: u64 = 365 * 24 * 3600 * 1000;
const LARGEST_EVERY: i64 = 1 << 24;
const LARGEST_BUFFER: u64 = 1 << 30;

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Args {
    /// Events in perf's syntax [default: cycles,instructions, or cpu-clock without a PMU]
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Count the calls of all processes, even with a command
    #[arg(short, long)]
    all_cpus: bool,
    /// Count the calls that begin on these CPUs, such as 0,4-7
    #[arg(short = 'C', long = "cpu", value_name = "LIST")]
    cpus: Option<CpuSet>,
    /// Do not scale counts up for multiplexing and lost calls
    #[arg(long)]
    no_scale: bool,
    /// Leave the probes' own cost in the counts
    #[arg(long)]
    raw: bool,
    /// Show how one event is distributed over the calls: percentiles and a bar chart
    #[arg(long, value_name = "EVENT")]
    hist: Option<String>,
    /// Break each target down by these
    #[arg(long, value_name = "KEYS", value_enum, value_delimiter = ',', ignore_case = true)]
    by: Vec<Key>,
    /// Show the calibration and the verifier's log
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Show each entry and exit as the probes log it
    #[arg(long)]
    debug_probes: bool,

    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    cost: CostArgs,
    #[command(flatten)]
    time: TimeArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    memory: MemoryArgs,

    /// Count for as long as this command runs, and exit with its status
    #[arg(trailing_var_arg = true, help_heading = None::<&str>)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Targets, repeated and mixed")]
#[command(group = ArgGroup::new("target").args(["programs", "kernel", "user"]).multiple(true).required(true))]
struct TargetArgs {
    /// BPF programs: ID, name:NAME, tag:TAG or pinned:PATH, each with an optional :SUBPROGRAM
    #[arg(short = 'b', long = "bpf-prog", value_name = "PROGRAMS")]
    programs: Vec<String>,
    /// Kernel functions: NAME, a glob, MODULE:NAME or an address
    #[arg(short, long = "kernel-function", value_name = "FUNCTIONS")]
    kernel: Vec<String>,
    /// A user function, such as libc:malloc, './server:get*' or ./stripped:0x11a0
    #[arg(short, long = "user-function", value_name = "PATH:FUNCTION")]
    user: Vec<String>,
    /// Probe a function even where that may kill its process or miscount
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
struct FilterArgs {
    /// Count the calls of these processes, with all their threads
    #[arg(short, long, value_name = "PIDS")]
    pid: Vec<String>,
    /// Count the calls of these threads
    #[arg(short, long, value_name = "TIDS")]
    tid: Vec<String>,
    /// Count the calls made in these cgroups and below them
    #[arg(short = 'G', long, value_name = "NAMES")]
    cgroup: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cost")]
struct CostArgs {
    /// Read counters on one call in N, chosen at random; all calls are still counted
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=LARGEST_EVERY))]
    every: u32,
    /// Keep the probes under this share of all CPU time, by raising N and then by detaching
    #[arg(long, value_name = "PERCENT", value_parser = share_in_percent)]
    max_overhead: Option<f64>,
}

fn share_in_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let percent = percent.filter(|percent| (0.001..=100.0).contains(percent));
    percent.map(|percent| percent / 100.0).ok_or("give a percentage from 0.001 to 100, such as 0.5")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Time")]
struct TimeArgs {
    /// Print every MS milliseconds
    #[arg(short = 'I', long, value_name = "MS", value_parser = value_parser!(u64).range(1..=LONGEST_TIME))]
    interval_print: Option<u64>,
    /// Stop after N intervals
    #[arg(long, value_name = "N", requires = "interval_print", value_parser = value_parser!(u64).range(1..))]
    interval_count: Option<u64>,
    /// Stop after MS milliseconds; with -I, use --interval-count
    #[arg(long, value_name = "MS", conflicts_with = "interval_print")]
    #[arg(value_parser = value_parser!(u64).range(10..=LONGEST_TIME))]
    timeout: Option<u64>,
    /// Print the totals after the intervals
    #[arg(long)]
    summary: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
struct OutputArgs {
    /// Text goes to stderr; CSV and JSON Lines go to stdout [default: text]
    #[arg(long, value_enum, group = "style", ignore_case = true)]
    format: Option<FormatName>,
    /// perf's CSV, on stderr, with this separator
    #[arg(short = 'x', long, value_name = "SEP", group = "style", value_parser = NonEmptyStringValueParser::new())]
    field_separator: Option<String>,
    /// perf's JSON, on stderr
    #[arg(short, long, group = "style")]
    json_output: bool,
    /// With -x or -j, give each target its own rows in place of their sum
    #[arg(long)]
    per_target: bool,
    /// Give each CPU its own rows
    #[arg(short = 'A', long)]
    no_aggr: bool,
    /// Write the results to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add to the file of -o in place of replacing it
    #[arg(long)]
    append: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    Text,
    Csv,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Memory levels")]
struct MemoryArgs {
    /// Fail without memory levels, and add their rows to -x and -j
    #[arg(long, overrides_with = "no_mem")]
    mem: bool,
    /// Leave SPE off
    #[arg(long)]
    no_mem: bool,
    /// Sample one in N operations [default: from --spe-budget]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=0xffff_ff00))]
    spe_period: Option<u64>,
    /// Choose the period so that all CPUs together write about N records a second at most
    #[arg(long, value_name = "N", default_value_t = 500_000, value_parser = value_parser!(u64).range(1..))]
    spe_budget: u64,
    /// Keep only operations that took at least this long, which skews the shares
    #[arg(long, value_name = "CYCLES", default_value_t = 0, value_parser = value_parser!(u16).range(..=4095))]
    spe_min_latency: u16,
    /// Each CPU's buffer, such as 512K or 4M [default: from the period]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size)]
    spe_buffer: Option<u64>,
}

fn buffer_size(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    bytes
        .ok()
        .filter(|bytes| (8 << 10..=LARGEST_BUFFER).contains(bytes))
        .ok_or("give a size from 8K to 1G")
}

pub fn run(args: Args) -> Result<u8> {
    let format = args.output.format();
    let mut notes = Notes::new(&format, args.verbose > 0);
    probe::show_log(args.verbose > 0);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let signals = Signals::catch()?;
        let session = args.plan(&format)?.attach(&mut notes)?;

        // Opened last, so that a run which cannot start leaves an existing file alone.
        let OutputArgs { per_target, output, append, .. } = args.output;
        let layout = Layout {
            format,
            per_target,
            targets: session.labels(),
            selection: session.selection().clone(),
        };
        let printer = Printer::open(layout, output.as_deref().filter(|path| *path != "-"), append)?;
        let schedule = Schedule {
            interval: args.time.interval_print.map(Duration::from_millis),
            interval_count: args.time.interval_count,
            timeout: args.time.timeout.map(Duration::from_millis),
            summary: args.time.summary,
            command: args.command,
        };
        schedule.run(session, printer, signals, &mut notes).await
    })
}

impl Args {
    fn plan(&self, format: &Format) -> Result<Plan> {
        let TargetArgs { programs, kernel, user, force } = &self.targets;
        let request = Request::parse(programs, kernel, user)?;
        let FilterArgs { pid, tid, cgroup } = &self.filter;
        let has_functions = !kernel.is_empty() || !user.is_empty();
        let to_command = has_functions && !self.command.is_empty() && !self.all_cpus;
        let filter = Filter::parse(pid, tid, cgroup, to_command)?;
        let topology = Topology::of_host()?;
        let online = &topology.online;
        let cpus = self.cpus.clone().unwrap_or_else(|| online.clone());
        let absent = cpus.without(online);
        ensure!(!cpus.is_empty(), "-C names no CPU; choose among {online}");
        ensure!(
            absent.is_empty(),
            "-C names CPUs that are not online ({absent}); choose among {online}"
        );

        let pmus = Pmus::of_host()?;
        let select = |cpus| {
            let resolver =
                Resolver { pmus: &pmus, cpus, tracefs: Path::new("/sys/kernel/tracing") };
            let resolve = |lists: &[&str]| {
                let mut selection = resolver.resolve(lists)?;
                self.hist
                    .iter()
                    .try_for_each(|event| resolver.add_histogram(&mut selection, event))?;
                anyhow::Ok(selection)
            };
            let named: Vec<_> = self.events.iter().map(String::as_str).collect();
            anyhow::Ok(if named.is_empty() {
                (resolve(&[DEFAULT_EVENTS])?, Some(resolve(&[EVENTS_WITHOUT_PMU])?))
            } else {
                (resolve(&named)?, None)
            })
        };
        // Finding the targets is slow and needs privileges, so a mistake in -e is told first.
        select(&cpus)?;
        let targets = request.resolve(&filter.viewpoints(), *force)?;
        let accounting = Accounting::choose(&targets.list, &filter, self.debug_probes);
        // A thread's call can move to any CPU.
        let counted = if accounting == Accounting::ByCpu { cpus.clone() } else { online.clone() };
        let (selection, fallback) = select(&counted)?;
        let view = View { whole_host: cpus == *online, cpus, per_cpu: self.output.no_aggr };
        Ok(Plan {
            targets,
            filter,
            accounting,
            counted,
            selection,
            fallback,
            pmus,
            topology,
            view,
            method: Method { scale: !self.no_scale, raw: self.raw },
            thrift: Thrift {
                every: self.cost.every,
                budget: self.cost.max_overhead,
                interval: self.time.interval_print.map(Duration::from_millis),
            },
            memory: self.memory.plan(format),
            by: self.by.iter().copied().collect(),
        })
    }
}

impl OutputArgs {
    fn format(&self) -> Format {
        match (&self.field_separator, self.format) {
            (Some(separator), _) if separator == "\\t" => {
                Format::PerfCsv { separator: "\t".to_owned() }
            }
            (Some(separator), _) => Format::PerfCsv { separator: separator.clone() },
            _ if self.json_output => Format::PerfJson,
            (_, Some(FormatName::Csv)) => Format::Csv,
            (_, Some(FormatName::Json)) => Format::Json,
            (_, Some(FormatName::Text) | None) => Format::Text,
        }
    }
}

impl MemoryArgs {
    fn plan(&self, format: &Format) -> Option<MemoryPlan> {
        let options = SpeOptions {
            period: self.spe_period,
            budget: self.spe_budget,
            min_latency: self.spe_min_latency,
            buffer_bytes: self.spe_buffer,
            user_code: false,
        };
        // perf's formats would not show the levels, so they are not worth their cost.
        let wanted = self.mem || !self.no_mem && !format.is_perfs();
        wanted.then_some(MemoryPlan { options, required: self.mem })
    }
}
