//! Samples stacks for a moment, to find targets for a run that names none.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::BufReader,
    process,
    time::Duration,
};

use anyhow::{Context, Result};
use thousands::Separable;
use tokio::time::{Instant, timeout};

use crate::{
    base::{Address, Monotonic, Process, Thread},
    event::{Modifiers, Pmus, Resolver, SampleRate},
    output::Notes,
    perf::{
        Capture, Drained, Privileges, RecordConfig, RecordScope, RingNeeds, SampleFields,
        SampledCounter, SampledStack, StackSample,
    },
    perfdata::Sideband,
    profile::{Costly, Evidence, SampledFrames, costliest},
    symbol::Kallsyms,
    sys::{Topology, page_size, tracefs},
    targets::{SampledFiles, SampledFunction, TargetFlags, TargetSpecs, ThreadFilter},
};

const SOURCE: &str = "cpu-clock";
const LENGTH: Duration = Duration::from_secs(2);
/// The periods are in nanoseconds. This one keeps out of step with timers of whole milliseconds.
const SHORTEST_PERIOD: u64 = 499_000;
/// Each sample copies a stack, so the period grows when more CPUs than this can be busy.
const CPUS_AT_FULL_RATE: usize = 8;
/// With more pairs of a thread and a CPU, whole CPUs are sampled, which takes fewer descriptors.
const MOST_THREAD_EVENTS: usize = 2048;
/// A process that ends takes its mappings with it, so samples are looked at this soon.
const LOOK_EVERY: Duration = Duration::from_millis(20);
const RING_BYTES: usize = 2 << 20;
/// With fewer samples, shares are mostly chance.
const FEWEST_SAMPLES: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StackFunction {
    Kernel(Address),
    User(SampledFunction),
}

/// The values of `-k` and `-u`.
#[derive(Default)]
pub struct ChosenTargets {
    pub kernel: Vec<String>,
    pub user: Vec<String>,
}

pub struct StackSurvey {
    /// Empty if the kernel hides its addresses.
    kernel: Option<Kallsyms>,
    files: SampledFiles,
    passes: HashMap<Thread, bool>,
    threads: BTreeMap<Thread, Vec<(Monotonic, SampledFrames<StackFunction>)>>,
    period: Duration,
    length: Duration,
}

impl StackSurvey {
    pub fn new() -> Self {
        let kernel = File::open("/proc/kallsyms").ok().map(BufReader::new);
        let kernel = kernel.and_then(|text| Kallsyms::read_code(text).ok());
        let (files, passes, threads, period, length) = Default::default();
        Self { kernel, files, passes, threads, period, length }
    }

    /// Samples the threads of `filter`. If this is cancelled, the samples so far remain.
    pub async fn sample(&mut self, filter: &ThreadFilter) -> Result<()> {
        let mut capture = Capture::open(&self.configure(filter)?)?;
        capture.start_tracking()?;
        capture.start_sampling()?;
        let start = Instant::now();
        while self.length < LENGTH && !filter.has_ended() {
            timeout(LOOK_EVERY, capture.wakeup()).await.unwrap_or(Ok(()))?;
            self.length = start.elapsed();
            capture.drain(|_, drained| {
                if let Drained::Record(record) = drained {
                    self.add(record, filter);
                }
            })?;
        }
        Ok(())
    }

    fn configure(&mut self, filter: &ThreadFilter) -> Result<RecordConfig> {
        let (online, pmus) = (Topology::online()?, &Pmus::of_host()?);
        let processes =
            if filter.address_spaces.is_empty() { Vec::new() } else { filter.candidates() };
        let threads = processes.iter().filter_map(|it| it.threads().ok()).flatten().count();
        let by_thread = (1..=MOST_THREAD_EVENTS).contains(&(threads * online.len()));
        let busy =
            if by_thread && !filter.is_tree { threads.min(online.len()) } else { online.len() };
        let period = SHORTEST_PERIOD * busy.div_ceil(CPUS_AT_FULL_RATE) as u64;
        self.period = Duration::from_nanos(period);

        let resolver = Resolver { pmus, cpus: &online, tracefs: tracefs::likely_root() };
        let mut timer = resolver.resolve_sampled(&[SOURCE], SampleRate::OneIn(period))?.remove(0);
        timer.event.modifiers |= Modifiers::NOT_IDLE;
        let fields = SampleFields { stack: SampledStack::Copy, has_access: false };
        let timer = SampledCounter::try_new(timer, fields)?
            .context("this kernel cannot sample stacks; name a target with -b, -k or -u")?;
        let lockable = Privileges::of_process(online.len())?.lockable;
        let needs = RingNeeds {
            data: lockable.is_none().then_some(RING_BYTES),
            aux: None,
            watches_kernel_code: false,
            online_cpus: online.len(),
            sampled_cpus: 0,
            page_size: page_size(),
        };
        Ok(RecordConfig {
            events: Vec::new(),
            counters: vec![timer],
            scope: if by_thread {
                RecordScope::Processes(processes)
            } else {
                RecordScope::Everyone
            },
            threads: Vec::new(),
            sizes: needs.fit(lockable)?,
            online,
            overwrites: false,
            data_mappings: false,
            switches: false,
        })
    }

    fn add(&mut self, record: &[u64], filter: &ThreadFilter) {
        let Some(sample) = StackSample::parse(record) else {
            if let Some(Sideband::Mmap(task, _)) = Sideband::of_record(bytemuck::cast_slice(record))
            {
                self.files.forget(task.process);
            }
            return;
        };
        let StackSample { process, thread, time, user, .. } = sample;
        let is_other = ![Process(0), Process(process::id())].contains(&process);
        if *self.passes.entry(thread).or_insert_with(|| is_other && filter.takes(process, thread)) {
            let in_kernel = sample.kernel_frames().map(|address| {
                Some(StackFunction::Kernel(self.kernel.as_ref()?.function_at(address)?.range.start))
            });
            let in_user_code =
                user.map(|stack| self.files.unwind(process, stack)).into_iter().flatten();
            let frames = in_kernel.chain(in_user_code.map(|it| it.map(StackFunction::User)));
            self.threads.entry(thread).or_default().push((time, frames.collect()));
        }
    }

    /// Chooses among the functions that `filter` allows to be probed, and says which and why.
    pub fn choose(mut self, filter: &ThreadFilter, notes: &mut Notes) -> Result<ChosenTargets> {
        let in_order = |mut samples: Vec<(Monotonic, _)>| {
            samples.sort_by_key(|(time, _)| *time);
            samples.into_iter().map(|(_, frames)| frames).collect::<Vec<_>>()
        };
        let threads: Vec<_> =
            std::mem::take(&mut self.threads).into_values().map(in_order).collect();
        let (samples, seconds) =
            (threads.iter().map(Vec::len).sum::<usize>(), self.length.as_secs_f64());
        anyhow::ensure!(
            samples >= FEWEST_SAMPLES,
            "there were only {samples} samples in {seconds:.1} s, too few to choose functions by; try again \
             under load, or name a target with -b, -k or -u"
        );
        notes.note(format_args!(
            "took {} samples of {SOURCE} in {seconds:.1} s, in which {:.2} CPUs were busy",
            samples.separate_with_commas(),
            samples as f64 * self.period.div_duration_f64(self.length)
        ));
        let mut refusals = Vec::new();
        let chosen = costliest(&threads, |function| {
            let mut alone = ChosenTargets::default();
            self.name_in(&mut alone, function, filter);
            let ChosenTargets { kernel, user } = &alone;
            let flags = TargetFlags { programs: &[], kernel, user, from: &[], to: &[] };
            let found = TargetSpecs::parse(flags).and_then(|specs| specs.resolve(filter, false));
            found.map_err(|error| refusals.push((function, error))).is_ok()
        });
        for (function, error) in refusals {
            notes.detail(format_args!("passed over {}: {error:#}", self.name(function)));
        }
        anyhow::ensure!(
            !chosen.is_empty(),
            "no function that can be probed has 2% of the samples; -v shows those that were passed over, \
             and `spe-agent record -g` samples all code"
        );
        let mut targets = ChosenTargets::default();
        for costly in chosen {
            notes.note(self.reason(&costly));
            self.name_in(&mut targets, costly.function, filter);
        }
        Ok(targets)
    }

    fn reason(&self, costly: &Costly<StackFunction>) -> String {
        let (name, percent) = (self.name(costly.function), 100.0 * costly.share);
        match costly.evidence {
            Evidence::LongCalls(samples) => format!(
                "chose {name}: {percent:.1}% of the samples are in it or its callees, and it runs for about {:.0} ms at a time",
                samples * self.period.as_secs_f64() * 1e3
            ),
            Evidence::OwnCode => {
                format!("chose {name}: {percent:.1}% of the samples are in its own code")
            }
        }
    }

    fn name(&self, function: StackFunction) -> String {
        match function {
            StackFunction::Kernel(start) => format!("{} (kernel)", self.kernel_name(start)),
            StackFunction::User(function) => self.files.name(function),
        }
    }

    fn kernel_name(&self, start: Address) -> &str {
        self.kernel.as_ref().and_then(|kernel| kernel.function_at(start)).map_or("", |it| it.name)
    }

    fn name_in(&self, targets: &mut ChosenTargets, function: StackFunction, filter: &ThreadFilter) {
        match function {
            StackFunction::Kernel(start) => targets.kernel.push(self.kernel_name(start).to_owned()),
            StackFunction::User(it) => targets.user.push(self.files.spec(it, filter.is_explicit())),
        }
    }
}
