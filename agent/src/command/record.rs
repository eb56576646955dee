//! `spe-agent record`

use std::{ffi::OsString, path::PathBuf, str::FromStr};

use anyhow::{Result, ensure};
use clap::value_parser;

use crate::{
    base::CpuSet,
    event::{Pmus, SpePmuEvent},
    output::{Format, Notes, file},
    perf::{
        self, Privileges, RecordConfig, RecordScope, RingNeeds, SampleFields, SampledCounter,
        SampledStack,
    },
    record::{self, EventRequest, RecordPlan, Rotation, Snapshots, Trigger, ring_size},
    sys::{Topology, bpf, page_size},
    targets::ThreadFilter,
};

#[derive(clap::Args)]
pub struct RecordArgs {
    /// Events in perf's syntax, such as `arm_spe/load_filter=1,min_latency=30/u` or cycles:pp [default: SPE, else cycles, else cpu-clock]
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Sample one in N operations or events [default for SPE: 65536]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u64).range(1..=perf::MAX_PERIOD))]
    count: Option<u64>,
    /// Sample each event this many times a second; not for SPE [default: 4000]
    #[arg(short = 'F', long, value_name = "HZ", conflicts_with = "count", value_parser = value_parser!(u64).range(1..))]
    freq: Option<u64>,
    /// Record call chains, by frame pointers; not with SPE
    #[arg(short = 'g')]
    chains: bool,
    /// The same as -g
    #[arg(long, value_name = "METHOD", value_parser = ["fp"])]
    call_graph: Option<String>,
    /// Each CPU's buffers for mappings and for samples, in pages or as sizes [default: 512K,4M, or what may be locked]
    #[arg(short, long, value_name = "DATA[,SPE]")]
    mmap_pages: Option<Buffers>,
    /// Keep only the latest samples, and write them on SIGUSR2; with e, at the end too
    #[arg(short = 'S', long, value_name = "e|SIZE", num_args = 0..=1, default_missing_value = "")]
    snapshot: Option<Snapshots>,
    /// Leave out mappings that hold no code, and BPF maps
    #[arg(long)]
    no_data: bool,
    /// Leave out context switches, so that only context packets tell threads apart
    #[arg(long)]
    no_switch_events: bool,

    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    output: RecordOutputArgs,
    #[command(flatten)]
    perfs: PerfArgs,

    /// Record for as long as this command runs, and exit with its status
    #[arg(trailing_var_arg = true, help_heading = None::<&str>)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What to sample, in place of the command")]
struct ScopeArgs {
    /// All that runs; the default without a command
    #[arg(short, long, conflicts_with = "pid")]
    all_cpus: bool,
    /// All that runs on these CPUs, such as 0,4-7
    #[arg(short = 'C', long = "cpu", value_name = "LIST")]
    cpus: Option<CpuSet>,
    /// These processes, with their threads and what they start
    #[arg(short, long, value_name = "PIDS")]
    pid: Vec<String>,
    /// These threads alone
    #[arg(short, long, value_name = "TIDS", conflicts_with_all = ["pid", "all_cpus"])]
    tid: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
struct RecordOutputArgs {
    /// The file, or - for the standard output
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
    /// Begin another file on SIGUSR2, after a size such as 100M, or after a time such as 5m
    #[arg(long, value_name = "signal|SIZE|TIME", num_args = 0..=1, default_missing_value = "signal")]
    switch_output: Option<Trigger>,
    /// Keep only the last N files of this run
    #[arg(long, value_name = "N", requires = "switch_output", value_parser = value_parser!(u32).range(1..))]
    switch_max_files: Option<u32>,
    /// Do not keep the symbols of the kernel and the vDSO in ~/.debug
    #[arg(short = 'N', long)]
    no_buildid_cache: bool,
    /// Print only warnings and errors
    #[arg(short, long)]
    quiet: bool,
}

/// perf's flags for what SPE always does. Any of them gives a counter's samples their accesses.
#[derive(clap::Args)]
struct PerfArgs {
    #[arg(short = 'd', long, hide = true, short_aliases = ['T', 'W'], overrides_with = "no_data")]
    #[arg(aliases = ["timestamp", "weight", "sample-cpu", "switch-events", "buildid-mmap"])]
    data: bool,
}

/// The ring sizes of `-m`, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Buffers {
    data: Option<usize>,
    aux: Option<usize>,
}

impl FromStr for Buffers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = |text: &str| {
            let text = Some(text.trim()).filter(|text| !text.is_empty())?;
            let unit = if text.ends_with(char::is_alphabetic) { 1 } else { page_size() };
            let bytes = ring_size(text).map(|count| count as usize * unit);
            let advice = "give numbers of pages or sizes up to 1G, such as 128 or 512K,16M or ,16M";
            Some(bytes.filter(|&bytes| bytes <= 1 << 30).ok_or(advice))
        };
        let (data, aux) = text.split_once(',').unwrap_or((text, ""));
        Ok(Self { data: size(data).transpose()?, aux: size(aux).transpose()? })
    }
}

/// The only format that is written.
#[derive(Clone)]
struct PerfData;

impl file::Extensions for PerfData {
    fn extensions(&self) -> &'static [&'static str] {
        &["data", "perf.data"]
    }
}

pub fn run(args: RecordArgs) -> Result<u8> {
    // The files of a series get new names, which only start with that of -o.
    if args.output.switch_output.is_none() && args.output.output != *"-" {
        file::format_for(Some(&args.output.output), None, &[PerfData])?;
        file::spare_program(&args.output.output, &file::inputs_of_command(&args.command))?;
    }
    let mut notes = Notes::new(&Format::Text, false);
    bpf::show_log(false);
    let plan = args.plan(&mut notes)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(record::run(&plan, &mut notes))
}

impl RecordArgs {
    fn plan(self, notes: &mut Notes) -> Result<RecordPlan> {
        let RecordOutputArgs { switch_output, switch_max_files, .. } = self.output;
        ensure!(
            self.snapshot.is_none() || !matches!(switch_output, Some(Trigger::Time(_))),
            "snapshots come on SIGUSR2, not in time; give --switch-output=signal or a size"
        );
        let filter = ThreadFilter::parse(&self.scope.pid, &self.scope.tid, &[], false)?;
        let (topology, pmus) = (Topology::of_host()?, Pmus::of_host()?);
        let privileges = Privileges::of_process(topology.online.len())?;
        let cpus = topology.choose(self.scope.cpus.as_ref())?;
        let has_chains = self.chains || self.call_graph.is_some();
        let stack = if has_chains { SampledStack::Chain } else { SampledStack::None };
        let request = EventRequest {
            lists: &self.events.iter().map(String::as_str).collect::<Vec<_>>(),
            period: self.count,
            frequency: self.freq,
            fields: SampleFields { stack, has_access: self.perfs.data },
            pmus: &pmus,
            cpus: &cpus,
            privileges,
        };
        let (events, counters) = request.choose(notes)?;
        ensure!(
            self.snapshot.is_none() || counters.is_empty(),
            "--snapshot needs SPE; to keep only the latest samples, give --switch-output and --switch-max-files"
        );
        ensure!(
            self.snapshot.is_none() || events.iter().all(SpePmuEvent::has_timestamps),
            "--snapshot needs timestamps; drop ts_enable=0"
        );
        let scope = self.scope(&filter);
        ensure!(
            scope != RecordScope::Everyone || privileges.samples_cpus,
            "sampling whole CPUs needs root, CAP_PERFMON or kernel.perf_event_paranoid=0; \
             or name a command or -p"
        );
        let Buffers { data, aux } = self.mmap_pages.unwrap_or_default();
        let needs = RingNeeds {
            data,
            aux: aux.or(self.snapshot.and_then(|it| it.bytes).map(|bytes| bytes as usize)),
            watches_kernel_code: privileges.samples_cpus
                && (events.iter().any(SpePmuEvent::samples_kernel)
                    || counters.iter().any(SampledCounter::samples_kernel)),
            online_cpus: topology.online.len(),
            sampled_cpus: events.iter().map(|event| event.cpus.len()).sum(),
            page_size: page_size(),
        };
        let record_config = RecordConfig {
            events,
            counters,
            scope,
            threads: filter.threads.clone(),
            online: topology.online.clone(),
            sizes: needs.fit(privileges.lockable)?,
            overwrites: self.snapshot.is_some(),
            data_mappings: !self.no_data,
            switches: !self.no_switch_events,
        };
        let most_files = switch_max_files.map(|most| most as usize);
        Ok(RecordPlan {
            record_config,
            pmus,
            topology,
            filter,
            command: self.command,
            output: self.output.output,
            rotation: switch_output.map(|trigger| Rotation { trigger, most_files }),
            snapshots: self.snapshot,
            fills_cache: !self.output.no_buildid_cache,
            is_quiet: self.output.quiet,
        })
    }

    fn scope(&self, filter: &ThreadFilter) -> RecordScope {
        if !filter.address_spaces.is_empty() {
            RecordScope::Processes(filter.address_spaces.clone())
        } else if self.scope.all_cpus || self.scope.cpus.is_some() || self.command.is_empty() {
            RecordScope::Everyone
        } else {
            RecordScope::Command
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_pages_or_sizes() {
        let read = |text: &str| text.parse().ok().map(|it: Buffers| (it.data, it.aux));
        assert_eq!(read("4"), Some((Some(4 * page_size()), None)));
        assert_eq!(read("64K, 2M"), Some((Some(64 << 10), Some(2 << 20))));
        assert_eq!(read(",16M"), Some((None, Some(16 << 20))));
        assert_eq!(["0", "2G", "1000000", "1,2,3", "many"].map(read), [None; 5]);
    }
}
