//! `spe-agent stat`

use std::{env, ffi::OsString, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{ArgGroup, value_parser};

use super::{
    diff,
    events::MoreEvents,
    keys::{self, ByKey},
    measure::{LONGEST_TIME, MeasureArgs, SubcommandOptions},
    stat_choice,
    stat_output::StatOutputArgs,
    stat_page,
};
use crate::{
    event::{self, RankingFlags},
    model::{Dimension, compare::GateRule},
    output::{Format, LiveComparison, Notes, OutputOptions, Printer, Sink, file},
    session::{Child, Listings, Plan, Schedule, Signals},
    sys::{bpf, open_files},
    targets::{CallValue, MAX_TARGETS, ValueOrigin},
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
    #[arg(long, value_name = "KEYS", value_parser = ByKey::parse, value_delimiter = ',', help = keys::HELP)]
    by: Vec<ByKey>,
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
    slow: SlowCallArgs,
    #[command(flatten)]
    comparison: ComparisonArgs,
    #[command(flatten)]
    time: TimeArgs,
    #[command(flatten)]
    output: StatOutputArgs,

    /// Count for as long as this command runs, and exit with its status
    #[arg(trailing_var_arg = true, help_heading = None::<&str>)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Slow calls", group = ArgGroup::new("kept").args(["slowest", "above"]).multiple(true))]
struct SlowCallArgs {
    /// Show the N dearest calls of each target and interval, and where their time went
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=100))]
    slowest: Option<u8>,
    /// Rank the calls by this event [default: wall time]
    #[arg(long, value_name = "EVENT", requires = "kept")]
    slowest_by: Option<String>,
    /// Show the calls that exceed this, such as 10ms; up to 1,000 a second
    #[arg(long, value_name = "VALUE")]
    above: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Comparing", group = ArgGroup::new("compared").args(["baseline", "compare"]).conflicts_with("metric_only"))]
struct ComparisonArgs {
    /// Compare with a run that was saved as CSV or JSON
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Compare the second of two targets with the first
    #[arg(long)]
    compare: bool,
    #[arg(long, value_name = "[EVENT=]PERCENT", requires = "compared", help = diff::GATE_HELP)]
    fail_above: Vec<GateRule>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Time")]
struct TimeArgs {
    /// Run the command N times, and print the means of a run with their margins
    #[arg(short, long, value_name = "N", requires = "command", conflicts_with_all = ["interval_print", "timeout", "delay"])]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    repeat: Option<u32>,
    /// Begin to count after MS milliseconds
    #[arg(short = 'D', long, value_name = "MS", value_parser = value_parser!(u64).range(..=LONGEST_TIME))]
    delay: Option<u64>,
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
    ensure!(
        format != Format::Trace || args.slow.flags().is_some() && !args.output.append,
        "a trace shows the slow calls of one run; add --slowest or --above, and leave out --append"
    );
    // Before signals are caught, since a FIFO waits here for its reader.
    let mut inputs = file::inputs_of_command(&args.command);
    inputs.extend(args.comparison.baseline.iter().flat_map(std::fs::metadata));
    let open = |path| Sink::open(path, args.output.append, &inputs);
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
    let ComparisonArgs { baseline, compare, fail_above } = &args.comparison;
    ensure!(
        !is_chosen || args.time.repeat.is_none() && !compare,
        "-r and --compare need targets; run once without them, and repeat the choice that it prints"
    );
    let count = plan.targets.list.len();
    ensure!(
        !compare || count == 2,
        "--compare takes two targets, and these flags name {count}; give the old one and then the new one"
    );
    let baseline = baseline.as_deref().map(diff::read_run).transpose()?;
    let comparison = (baseline.is_some() || *compare)
        .then(|| LiveComparison { baseline, rules: fail_above.clone() });
    if is_chosen {
        let command = (&*args.command, !args.all_cpus, !format.is_perfs());
        let choice = stat_choice::choose(&mut args.measure, command, started, signals, notes);
        if let Some(status) = choice.await? {
            return Ok(status);
        }
        plan = args.plan(&format)?;
    }
    if format == Format::Html && plan.memory.is_some() {
        plan.by.extend([Dimension::Sym, Dimension::Line, Dimension::Symoff]);
        plan.listings = Listings::Numbered;
    }
    let (overhead_policy, cgroup) = (plan.overhead_policy, args.measure.cgroup_field()?);
    let model = event::models(&plan.topology.online);
    let groups = plan.view.apart.clone().unwrap_or_default();
    let has_keys = !args.by.is_empty() || !plan.query.keys.is_empty() || plan.query.keeps_calls;
    let session = plan.attach(notes)?;
    ensure!(
        !args.output.metric_only || !session.selection().metrics.is_empty(),
        "--metric-only has nothing to show for these events; add -M or --topdown"
    );

    let layout = OutputOptions {
        format,
        per_target: args.output.per_target,
        cgroup,
        is_ranked: (is_chosen || session.labels().len() > MOST_IN_FULL)
            && args.verbose == 0
            && !has_keys
            && args.hist.is_empty(),
        is_metric_only: args.output.metric_only,
        per_thread: args.output.per_thread,
        groups,
        model,
        typed: env::args_os().skip(2).map(|word| word.display().to_string()).collect(),
        started: jiff::Timestamp::now(),
        targets: session.labels(),
        selection: session.selection().clone(),
    };
    let mut printer = Printer::open(layout, file)?;
    printer.comparison = comparison;
    ensure!(
        printer.has_columns(has_keys),
        "the file of -o has no columns for --by, slow calls or groups of CPUs; leave out --append, or name a new file"
    );
    let mut schedule = Schedule {
        interval: args.time.interval_print.map(Duration::from_millis),
        interval_count: args.time.interval_count,
        timeout: args.time.timeout.map(Duration::from_millis),
        delay: args.time.delay.filter(|&it| it > 0).map(Duration::from_millis),
        // A trace is closed with the totals.
        summary: args.time.summary || printer.layout.format == Format::Trace,
        command: args.command,
        runs: args.time.repeat.unwrap_or(1),
    };
    if let Some(page) = &mut printer.page {
        stat_page::prepare(page, &mut schedule, overhead_policy)?;
    }
    Box::pin(schedule.run((session, started.take()), printer, signals, notes)).await
}

impl StatArgs {
    fn plan(&self, format: &Format) -> Result<Plan> {
        ensure!(
            self.by.is_empty() && self.slow.flags().is_none() || !format.is_perfs(),
            "-x and -j have no field for the keys of --by or for slow calls; use --format csv or --format json"
        );
        let (sampled, mut keys) = ByKey::split(&self.by);
        if self.output.per_thread {
            keys.splice(..0, [ValueOrigin::Comm, ValueOrigin::Thread].map(CallValue::of));
        }
        self.measure.plan(&SubcommandOptions {
            more_events: MoreEvents {
                histogram: SubcommandOptions::one_histogram(&self.hist)?,
                ranking: self.slow.flags(),
                needs_metrics: self.output.metric_only,
            },
            by: &sampled,
            keys: &keys,
            listings: Listings::Off,
            vmlinux: self.vmlinux.as_deref(),
            interval: self.time.interval_print.map(Duration::from_millis),
            program: self.command.first().map(AsRef::as_ref),
            narrows_to_command: !self.command.is_empty() && !self.all_cpus,
            aggregation: self.output.aggregation(),
            requires_samples: !sampled.is_empty(),
            hides_levels: format.is_perfs() || self.output.metric_only || *format == Format::Trace,
            debug_probes: self.debug_probes,
        })
    }
}

impl SlowCallArgs {
    fn flags(&self) -> Option<RankingFlags<'_>> {
        let (slowest, above) = (self.slowest.map(usize::from), self.above.as_deref());
        (slowest.is_some() || above.is_some()).then_some(RankingFlags {
            slowest,
            by: self.slowest_by.as_deref(),
            above,
        })
    }
}
