//! `spe-agent stat`

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{ArgGroup, builder::NonEmptyStringValueParser, value_parser};

use super::{
    measure::{LONGEST_TIME, MeasureArgs, SubcommandOptions},
    stat_choice, stat_page,
};
use crate::{
    model::Dimension,
    output::{Format, Notes, OutputOptions, Printer, Sink, file},
    session::{Child, Plan, Schedule, Signals},
    sys::{bpf, open_files},
    targets::MAX_TARGETS,
};

/// With more targets, text gives each of them one line.
const MOST_IN_FULL: usize = 8;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("subject").args(["programs", "kernel", "user", "from", "to", "pid", "tid", "cgroup", "all_cpus", "command"]).multiple(true).required(true))]
pub struct StatArgs {
    /// Count the calls of all processes, even with a command
    #[arg(short, long)]
    all_cpus: bool,
    /// Show how one event is distributed over the calls: percentiles and a bar chart
    #[arg(long, value_name = "EVENT")]
    hist: Vec<String>,
    /// Break each target down by these
    #[arg(long, value_name = "KEYS", value_parser = super::values::live_dimension(), value_delimiter = ',', ignore_case = true)]
    by: Vec<Dimension>,
    /// The running kernel with its debug information, for --by line [default: the installed one]
    #[arg(long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    /// Show the calibration and the verifier's log, and each of many targets in full
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Show each entry and exit as the probes log it
    #[arg(long)]
    debug_probes: bool,

    #[command(flatten)]
    measure: MeasureArgs,
    #[command(flatten)]
    time: TimeArgs,
    #[command(flatten)]
    output: StatOutputArgs,

    /// Count for as long as this command runs, and exit with its status
    #[arg(trailing_var_arg = true, help_heading = None::<&str>)]
    command: Vec<OsString>,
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
struct StatOutputArgs {
    /// Text goes to stderr; the others go to stdout [default: what the extension of -o says, or text]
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
    /// One page, with charts, at the end
    Html,
    /// pprof's profile, packed with gzip, at the end
    Pprof,
}

pub fn run(args: StatArgs) -> Result<u8> {
    let path = args.output.output.as_deref().filter(|&path| path != "-");
    let format = file::format_for(path, args.output.format(), &Format::CHOICES)?;
    let mut notes = Notes::new(&format, args.verbose > 0);
    if format == Format::Html {
        stat_page::check(path.is_some(), args.output.append)?;
    }
    ensure!(
        format != Format::Pprof
            || path.is_some() && !args.output.append && args.time.interval_print.is_none(),
        "a pprof profile is one file for a whole run; name it with -o, and leave out -I and --append"
    );
    // Before signals are caught, since a FIFO waits here for its reader.
    let open = |path| Sink::open(path, args.output.append, &file::inputs_of_command(&args.command));
    let file = path.map(open).transpose()?;
    bpf::show_log(args.verbose > 0);
    // Each target that is found holds one or two file descriptors.
    open_files::allow(2 * MAX_TARGETS)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut signals = Signals::catch()?;
        Notes::never_block()?;
        let mut started = None;
        let counted = count(args, (format, file), &mut started, &mut signals, &mut notes);
        let status = match (Box::pin(counted).await, started) {
            (Err(error), Some(child)) => {
                notes.release();
                notes.note(format_args!("the command runs on, but nothing is counted: {error:#}"));
                stat_choice::outlast(child, &mut signals).await.map(|status| status.max(1))
            }
            (status, _) => status,
        };
        signals.wait_for(Notes::flush(), || 0).await;
        status
    })
}

async fn count(
    mut args: StatArgs,
    (format, file): (Format, Option<Sink>),
    started: &mut Option<Child>,
    signals: &mut Signals,
    notes: &mut Notes,
) -> Result<u8> {
    // Without targets, this finds a mistake in the flags before anything is sampled or started.
    let mut plan = args.plan(&format)?;
    let is_chosen = !args.measure.names_targets();
    if is_chosen {
        let command = (&*args.command, !args.all_cpus, !format.is_perfs());
        let choice = stat_choice::choose(&mut args.measure, command, started, signals, notes);
        if let Some(status) = choice.await? {
            return Ok(status);
        }
        plan = args.plan(&format)?;
    }
    if format == Format::Html && plan.memory.is_some() {
        plan.by.extend([Dimension::Sym, Dimension::Line]);
    }
    let (overhead_policy, cgroup) = (plan.overhead_policy, args.measure.cgroup_field()?);
    let session = plan.attach(notes)?;

    let layout = OutputOptions {
        format,
        per_target: args.output.per_target,
        cgroup,
        is_ranked: (is_chosen || session.labels().len() > MOST_IN_FULL)
            && args.verbose == 0
            && args.by.is_empty()
            && args.hist.is_empty(),
        targets: session.labels(),
        selection: session.selection().clone(),
    };
    let mut printer = Printer::open(layout, file)?;
    ensure!(
        args.by.is_empty() || printer.has_all_columns(),
        "the file of -o has no columns for --by; leave out --append, or name a new file"
    );
    let mut schedule = Schedule {
        interval: args.time.interval_print.map(Duration::from_millis),
        interval_count: args.time.interval_count,
        timeout: args.time.timeout.map(Duration::from_millis),
        summary: args.time.summary,
        command: args.command,
    };
    if let Some(page) = &mut printer.page {
        stat_page::prepare(page, &mut schedule, overhead_policy)?;
    }
    Box::pin(schedule.run((session, started.take()), printer, signals, notes)).await
}

impl StatArgs {
    fn plan(&self, format: &Format) -> Result<Plan> {
        ensure!(
            self.by.is_empty() || !format.is_perfs(),
            "-x and -j have no field for the keys of --by; use --format csv or --format json"
        );
        self.measure.plan(&SubcommandOptions {
            histogram: SubcommandOptions::one_histogram(&self.hist)?,
            by: &self.by,
            vmlinux: self.vmlinux.as_deref(),
            interval: self.time.interval_print.map(Duration::from_millis),
            program: self.command.first().map(AsRef::as_ref),
            narrows_to_command: !self.command.is_empty() && !self.all_cpus,
            per_cpu: self.output.no_aggr,
            requires_samples: self.by.iter().any(|key| key.needs_samples()),
            hides_levels: format.is_perfs(),
            debug_probes: self.debug_probes,
        })
    }
}

impl StatOutputArgs {
    fn format(&self) -> Option<Format> {
        Some(match (&self.field_separator, self.format) {
            (Some(separator), _) if separator == "\\t" => {
                Format::PerfCsv { separator: "\t".to_owned() }
            }
            (Some(separator), _) => Format::PerfCsv { separator: separator.clone() },
            _ if self.json_output => Format::PerfJson,
            (_, Some(FormatName::Csv)) => Format::Csv,
            (_, Some(FormatName::Json)) => Format::Json,
            (_, Some(FormatName::Html)) => Format::Html,
            (_, Some(FormatName::Pprof)) => Format::Pprof,
            (_, Some(FormatName::Text)) => Format::Text,
            (_, None) => return None,
        })
    }
}
