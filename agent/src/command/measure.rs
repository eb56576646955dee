//! The flags that say what a live run measures, and the plan that follows from them.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use clap::value_parser;

use super::events::{EventArgs, MoreEvents};
use crate::{
    base::{CpuSet, Process},
    event::Resolver,
    model::{Dimension, Method, SampleSource},
    perf::{MAX_PERIOD, SpeOptions, USUAL_BUDGET},
    profile::{CpuView, Limits},
    serve::TargetRequest,
    session::{AccountingChoice, ChosenTargets, Listings, MemoryPlan, OverheadPolicy, Plan},
    symbol::{DsoLoader, SearchPaths},
    sys::{Aggregation, Topology, tracefs},
    targets::{CallQuery, CallValue, Cgroup, TargetFlags, TargetSpecs, Targets, ThreadFilter},
};

/// A year, in milliseconds.
pub const LONGEST_TIME: u64 = 365 * 24 * 3600 * 1000;
const DEFAULT_BUDGET: f64 = 0.01;
const LARGEST_EVERY: i64 = 1 << 24;
const LARGEST_BUFFER: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct MeasureArgs {
    /// Count the calls that begin on these CPUs, such as 0,4-7
    #[arg(short = 'C', long = "cpu", value_name = "LIST")]
    cpus: Option<CpuSet>,
    /// Do not scale counts up for multiplexing and lost calls
    #[arg(long)]
    no_scale: bool,
    /// Leave the probes' own cost and interrupts in the counts
    #[arg(long)]
    raw: bool,

    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    events: EventArgs,
    #[command(flatten)]
    filter: ThreadFilterArgs,
    #[command(flatten)]
    cost: CostArgs,
    #[command(flatten)]
    memory: MemoryArgs,
}

/// What a subcommand adds to the shared flags.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each stands for a flag")]
pub struct SubcommandOptions<'a> {
    pub more_events: MoreEvents<'a>,
    /// The keys that samples give, and those that the probes read.
    pub by: &'a [Dimension],
    pub keys: &'a [CallValue],
    pub vmlinux: Option<&'a Path>,
    pub listings: Listings,
    pub interval: Option<Duration>,
    pub program: Option<&'a Path>,
    pub narrows_to_command: bool,
    pub aggregation: Option<Aggregation>,
    /// Whether the output omits memory levels, which are then not worth their cost.
    pub hides_levels: bool,
    /// Whether the run would be pointless without samples.
    pub requires_samples: bool,
    pub debug_probes: bool,
}

impl SubcommandOptions<'_> {
    fn kernel_lines(&self) -> Result<Option<DsoLoader>> {
        let is_asked = self.requires_samples && self.by.contains(&Dimension::Line);
        let search =
            SearchPaths { vmlinux: self.vmlinux.map(Path::to_owned), ..SearchPaths::default() };
        (is_asked || search.vmlinux.is_some()).then(|| DsoLoader::open(&search)).transpose()
    }

    /// The event that the `--hist` flags name.
    pub fn one_histogram(events: &[String]) -> Result<Option<&str>> {
        ensure!(
            events.iter().all(|event| *event == events[0]),
            "a run has one histogram, and --hist names {}; give it once, and run again for the other",
            events.join(" and ")
        );
        Ok(events.first().map(String::as_str))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Targets, repeated and mixed")]
struct TargetArgs {
    /// BPF programs: ID, name:NAME, tag:TAG or pinned:PATH, each with an optional :SUBPROGRAM
    #[arg(short = 'b', long = "bpf-prog", value_name = "PROGRAMS")]
    programs: Vec<String>,
    /// Kernel functions: NAME, a glob, MODULE:NAME or an address; sys:NAME for system calls
    #[arg(short, long = "kernel-function", value_name = "FUNCTIONS")]
    kernel: Vec<String>,
    /// A user function, such as libc:malloc, './server:get*' or ./stripped:0x11a0
    #[arg(short, long = "user-function", value_name = "PATH:FUNCTION")]
    user: Vec<String>,
    /// Where a span begins: u:PATH:FUNCTION, ur:, u:PATH:FILE:LINE, usdt:PATH:PROVIDER:NAME,
    /// k:FUNCTION, kr: or t:SUBSYSTEM:EVENT
    #[arg(long, value_name = "[NAME=]POINT")]
    from: Vec<String>,
    /// Where the span of the matching --from ends
    #[arg(long, value_name = "POINT")]
    to: Vec<String>,
    /// Probe a function even where that may kill or corrupt its process, or miscount
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
struct ThreadFilterArgs {
    /// Count the calls of these processes, with all their threads
    #[arg(short, long, value_name = "PIDS")]
    pid: Vec<String>,
    /// With -p, count the present and later descendants of those processes too
    #[arg(long)]
    tree: bool,
    /// Count the calls of these threads
    #[arg(short, long, value_name = "TIDS")]
    tid: Vec<String>,
    /// Count the calls made in these cgroups and below them
    #[arg(short = 'G', long, value_name = "NAMES")]
    cgroup: Vec<String>,
    /// Count only the calls for which this holds, such as 'arg2 > 4096 && comm == "nginx"'
    #[arg(long = "filter", value_name = "CONDITION")]
    conditions: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cost")]
struct CostArgs {
    /// Read counters on one call in N, chosen at random; all calls are still counted
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=LARGEST_EVERY))]
    every: u32,
    /// Keep the probes under this share of each CPU, by raising N and then by detaching; 100 is no limit
    #[arg(long, value_name = "PERCENT", value_parser = share_in_percent)]
    max_overhead: Option<f64>,
}

fn share_in_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let percent = percent.filter(|percent| (0.001..=100.0).contains(percent));
    percent.map(|percent| percent / 100.0).ok_or("give a percentage from 0.001 to 100, such as 0.5")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Memory levels")]
struct MemoryArgs {
    /// Fail without memory levels, and add their rows to -x and -j
    #[arg(long, overrides_with = "no_mem")]
    mem: bool,
    /// Take no samples
    #[arg(long)]
    no_mem: bool,
    /// Sample with this [default: the first that the host has; cycles and cpu-clock only for --by]
    #[arg(long, value_enum, ignore_case = true, conflicts_with = "no_mem")]
    source: Option<SampleSource>,
    /// Sample one in N operations [default: from --spe-budget]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MAX_PERIOD))]
    spe_period: Option<u64>,
    /// Choose the period so that all CPUs together write about N records a second at most
    #[arg(long, value_name = "N", default_value_t = USUAL_BUDGET, value_parser = value_parser!(u64).range(1..))]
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

impl TargetArgs {
    fn parse(&self) -> Result<TargetSpecs> {
        let Self { programs, kernel, user, from, to, .. } = self;
        TargetSpecs::parse(TargetFlags { programs, kernel, user, from, to })
    }

    fn names_functions(&self) -> bool {
        [&self.kernel, &self.user, &self.from, &self.to].iter().any(|values| !values.is_empty())
    }
}

impl MeasureArgs {
    pub fn names_targets(&self) -> bool {
        self.targets.names_functions() || !self.targets.programs.is_empty()
    }

    pub fn add_targets(&mut self, ChosenTargets { kernel, user }: ChosenTargets) {
        self.targets.kernel.extend(kernel);
        self.targets.user.extend(user);
    }

    /// Whether `-p` or `-t` is given.
    pub fn names_tasks(&self) -> bool {
        !self.filter.pid.is_empty() || !self.filter.tid.is_empty()
    }

    pub fn may_use_spe(&self) -> bool {
        !self.memory.no_mem && self.memory.source.is_none_or(|it| it == SampleSource::Spe)
    }

    /// The limits for functions that are chosen by samples.
    pub fn limits(&self) -> Option<Limits> {
        self.cost.max_overhead.map_or(Some(Limits::DEFAULT), Limits::firm)
    }

    /// Narrows the run to a process and its descendants.
    pub fn follow(&mut self, process: Process) {
        (self.filter.pid, self.filter.tree) = (vec![process.to_string()], true);
    }

    /// The overhead budget of `top` and `serve`, which are left running and so have one by default.
    pub fn standing_budget(&self) -> Option<f64> {
        Some(self.cost.max_overhead.unwrap_or(DEFAULT_BUDGET)).filter(|&share| share < 1.0)
    }

    /// The cgroup field of `-x` and `-j`, from `-G`.
    pub fn cgroup_field(&self) -> Result<Option<String>> {
        let names = Cgroup::names(&self.filter.cgroup)?;
        Ok((!names.is_empty()).then(|| names.join("+")))
    }

    /// The unresolved targets and cgroups, for `serve`, which waits for them to appear.
    pub fn target_request(&self) -> Result<TargetRequest> {
        let ThreadFilterArgs { pid, tree, tid, cgroup, .. } = &self.filter;
        let mut request = self.targets.parse()?;
        request.takes_namesakes = true;
        let cgroups = Cgroup::names(cgroup)?.into_iter().map(str::to_owned).collect();
        Ok(TargetRequest {
            request,
            force: self.targets.force,
            tasks: ThreadFilter::parse(pid, tid, &[], false)?.with_tree(*tree)?,
            cgroups,
        })
    }

    pub fn plan(&self, purpose: &SubcommandOptions) -> Result<Plan> {
        self.plan_for(purpose, self.filter(purpose)?, None)
    }

    pub fn filter(&self, purpose: &SubcommandOptions) -> Result<ThreadFilter> {
        let ThreadFilterArgs { pid, tree, tid, cgroup, .. } = &self.filter;
        let to_command = self.targets.names_functions() && purpose.narrows_to_command;
        let mut filter = ThreadFilter::parse(pid, tid, cgroup, to_command)?.with_tree(*tree)?;
        filter.program = purpose.program.map(Path::to_owned);
        Ok(filter)
    }

    /// The `chosen` targets stand in for those of the flags.
    pub fn plan_for(
        &self,
        purpose: &SubcommandOptions,
        filter: ThreadFilter,
        chosen: Option<Targets>,
    ) -> Result<Plan> {
        let keeps_calls = purpose.more_events.ranking.is_some();
        let query = CallQuery::new(purpose.keys, &self.filter.conditions, keeps_calls)?;
        ensure!(
            !(keeps_calls && self.raw),
            "slow calls are ranked without the probes' cost; leave out --raw"
        );
        let memory = self.memory.plan(purpose)?;
        let kernel_lines = purpose.kernel_lines()?;
        let (request, force) = (self.targets.parse()?, self.targets.force);
        let topology = Topology::of_host()?;
        let online = &topology.online;
        let cpus = topology.choose(self.cpus.as_ref())?;

        let pmus = self.events.pmus()?;
        let select = |cpus| {
            let resolver = Resolver { pmus: &pmus, cpus, tracefs: tracefs::likely_root() };
            let mut both = self.events.select(&resolver, purpose.more_events)?;
            for selection in [&mut both.0].into_iter().chain(&mut both.1) {
                selection.keys = query.keys.iter().map(ToString::to_string).collect();
            }
            anyhow::Ok(both)
        };
        // Finding the targets is slow and needs privileges, so a mistake in -e is told first.
        select(&cpus)?;
        let targets = chosen.map_or_else(|| request.resolve(&filter, force), Ok)?;
        let accounting = if query.is_empty() {
            AccountingChoice::choose(&targets.list, &filter, purpose.debug_probes)
        } else {
            AccountingChoice::ByThread { debug: purpose.debug_probes }
        };
        // A thread's call can move to any CPU.
        let counted =
            if accounting == AccountingChoice::ByCpu { cpus.clone() } else { online.clone() };
        let (selection, fallback) = select(&counted)?;
        let apart = purpose.aggregation.map(|it| it.groups(&cpus));
        let view = CpuView { whole_host: cpus == *online, cpus, apart };
        let budget = (self.cost.max_overhead)
            .map_or_else(|| OverheadPolicy::default_budget(&targets.list, &filter), Limits::firm);
        Ok(Plan {
            force,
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
            overhead_policy: OverheadPolicy {
                every: self.cost.every,
                budget,
                interval: purpose.interval,
                ranks_calls: query.keeps_calls,
            },
            memory,
            kernel_lines,
            listings: purpose.listings,
            by: purpose.by.iter().copied().collect(),
            query,
        })
    }
}

impl MemoryArgs {
    fn plan(&self, purpose: &SubcommandOptions) -> Result<Option<MemoryPlan>> {
        ensure!(
            !(self.no_mem && purpose.requires_samples),
            "--by sym, line, symoff, stack, data and cacheline need samples; leave out --no-mem"
        );
        let options = SpeOptions {
            period: self.spe_period,
            budget: self.spe_budget,
            min_latency: self.spe_min_latency,
            buffer_bytes: self.spe_buffer,
            user_code: false,
        };
        let asks_for = |is_key: fn(Dimension) -> bool| {
            purpose.requires_samples && purpose.by.iter().copied().any(is_key)
        };
        let needs_levels = self.mem || asks_for(Dimension::needs_loads);
        let has_levels = self.source.map(SampleSource::has_levels);
        ensure!(
            !needs_levels || has_levels != Some(false),
            "--mem, --by data and --by cacheline need a --source with loads: spe, pebs or ibs"
        );
        ensure!(
            !asks_for(|key| key == Dimension::Stack) || !needs_levels && has_levels != Some(true),
            "--by stack samples cycles or cpu-clock, which have no loads; leave out --mem, --source, data and cacheline"
        );
        let required = self.mem || self.source.is_some() || purpose.requires_samples;
        let wanted = required || !self.no_mem && !purpose.hides_levels;
        Ok(wanted.then_some(MemoryPlan { options, source: self.source, required, needs_levels }))
    }
}
