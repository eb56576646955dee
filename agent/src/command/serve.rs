//! `spe-agent serve`

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::{Args as _, FromArgMatches};

use super::{
    config,
    events::MoreEvents,
    keys::ByKey,
    measure::{MeasureArgs, SubcommandOptions},
};
use crate::{
    base::Process,
    event::Event,
    output,
    profile::Limits,
    serve::{self, ServeSettings},
    sys::{Aggregation, bpf},
    targets::{Targets, ThreadFilter, ValueOrigin},
};

const DEFAULT_PORT: u16 = 9753;
/// The most values of `-b`, `-k` and `-u`. Each costs at least one search, and has a series.
const MOST_VALUES: usize = 1024;
/// clap's ids for `-b`, `-k` and `-u`.
const TARGET_FLAGS: [&str; 3] = ["programs", "kernel", "user"];

#[derive(clap::Args)]
#[command(after_help = "Targets that do not exist yet are counted once they appear. \
                        --max-overhead is 1 by default, and 100 lifts the budget.")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct ServeArgs {
    /// A TOML file whose keys are these long flags; SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the settings and exit, without looking for the targets
    #[arg(long)]
    check: bool,
    /// Make the server with this process id read its file again, and wait for the result
    #[arg(long, value_name = "PID", exclusive = true)]
    reload: Option<u32>,
    /// Where to answer: PORT, ADDRESS or ADDRESS:PORT
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9753", value_parser = address)]
    listen: SocketAddr,
    /// Bring the metrics up to date every MS milliseconds
    #[arg(short = 'I', long, alias = "interval-print", value_name = "MS", default_value_t = 1000, value_parser = interval)]
    interval: u64,
    /// Add a histogram of one event over the calls
    #[arg(long, value_name = "EVENT")]
    hist: Vec<String>,
    /// Give each CPU its own series
    #[arg(short = 'A', long)]
    no_aggr: bool,
    /// Show the calibration and the verifier's log
    #[arg(short, long)]
    verbose: bool,
    /// Changes nothing, since all processes are counted unless a filter is given
    #[arg(short, long, hide = true)]
    all_cpus: bool,
    /// Add series by pid, tid, comm, cgroup, retval or arg0 to arg5, as in `stat`
    #[arg(long, value_name = "KEYS", value_parser = ByKey::parse, value_delimiter = ',')]
    by: Vec<ByKey>,

    #[command(flatten)]
    measure: MeasureArgs,
}

pub fn run(args: &ServeArgs) -> Result<()> {
    if let Some(server) = args.reload {
        return serve::reload::request(Process(server));
    }
    if args.check {
        load(args)?;
        output::log("the settings are valid\n");
        return Ok(());
    }
    serve::run(|| load(args))
}

/// The command line comes after the file, so it adds to lists and overrides the rest.
fn load(typed: &ServeArgs) -> Result<ServeSettings> {
    let command = ServeArgs::augment_args(clap::Command::new("serve")).args_override_self(true);
    let stored = typed.config.as_ref().map(|path| config::read(path, &command)).transpose()?;
    let words = stored.into_iter().flatten().map(OsString::from).chain(env::args_os().skip(2));
    let flags = command.get_arguments().map(|flag| flag.get_id().to_string());
    let flags: Vec<_> = flags.filter(|flag| !TARGET_FLAGS.contains(&flag.as_str())).collect();
    let complain = |error| config::complaint(&error);
    let matches = command.no_binary_name(true).try_get_matches_from(words).map_err(complain)?;
    let values = |flag: String| {
        let values = matches.get_raw(&flag).into_iter().flatten().map(OsString::from).collect();
        (flag, values)
    };
    let method = flags.into_iter().map(values).collect();
    let mut args = ServeArgs::from_arg_matches(&matches).map_err(complain)?;
    if !typed.hist.is_empty() {
        args.hist.clone_from(&typed.hist);
    }
    args.settings(method)
}

impl ServeArgs {
    fn settings(self, method: BTreeMap<String, Vec<OsString>>) -> Result<ServeSettings> {
        let (sampled, keys) = ByKey::split(&self.by);
        ensure!(
            sampled.is_empty() && keys.iter().all(|key| key.origin != ValueOrigin::Caller),
            "that key of --by would make a label of every function, line or address; use `spe-agent stat --by`"
        );
        ensure!(
            self.measure.names_targets(),
            "there is nothing to count; give -b, -k, -u or --from, or in the file bpf-prog, kernel-function, user-function or from"
        );
        let target_request = self.measure.target_request()?;
        ensure!(
            target_request.request.values() <= MOST_VALUES,
            "serve takes at most {MOST_VALUES} values of -b, -k and -u; use globs"
        );
        let (interval, budget) =
            (Duration::from_millis(self.interval), self.measure.standing_budget());
        let hist = SubcommandOptions::one_histogram(&self.hist)?.map(str::to_owned);
        let Self { listen, verbose, no_aggr, measure, .. } = self;
        let plan = move |filter, targets| {
            let purpose = SubcommandOptions {
                more_events: MoreEvents { histogram: hist.as_deref(), ..MoreEvents::default() },
                keys: &keys,
                interval: Some(interval),
                aggregation: no_aggr.then_some(Aggregation::Cpu),
                ..SubcommandOptions::default()
            };
            bpf::show_log(verbose);
            let mut plan = measure.plan_for(&purpose, filter, Some(targets))?;
            plan.overhead_policy.budget = budget.and_then(Limits::firm);
            Ok(plan)
        };
        // A mistake in the events or the CPUs is found while the old probes are still counting.
        let (trial, mut labels) =
            (plan(ThreadFilter::default(), Targets::default())?, BTreeSet::new());
        for Event { label, .. } in &trial.selection.events {
            ensure!(
                labels.insert(label),
                "{label} is counted twice, and would be one series; drop one, or name it as in cycles/name=other/"
            );
        }
        Ok(ServeSettings {
            method,
            listen,
            interval,
            budget,
            verbose,
            target_request,
            plan: Box::new(plan),
        })
    }
}

/// Parses `--listen` without DNS, which a static binary lacks. A name could mean any interface.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().replace("localhost", "127.0.0.1");
    if text.strip_prefix(':').is_some_and(|port| port.parse::<u16>().is_ok()) {
        return Err(
            "say which interface: 127.0.0.1:PORT for this host alone, or 0.0.0.0:PORT for all",
        );
    }
    let on_loopback = |port: u16| (Ipv4Addr::LOCALHOST, port).into();
    let on_default_port = |ip: IpAddr| (ip, DEFAULT_PORT).into();
    (text.parse().ok())
        .or_else(|| text.parse().ok().map(on_loopback))
        .or_else(|| text.trim_matches(['[', ']']).parse().ok().map(on_default_port))
        .ok_or("give a port, an IP address or both, such as 9753, 0.0.0.0 or [::1]:9753")
}

fn interval(text: &str) -> Result<u64, &'static str> {
    let milliseconds = text.parse().ok().filter(|number| (10..=60_000).contains(number));
    milliseconds.ok_or("give milliseconds from 10 to 60000, without a unit")
}
