//! Samples stacks, to find targets for a run that names none.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::BufReader,
    process,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use thousands::Separable;
use tokio::time::{Instant, timeout};

use super::{
    sampled_branches::SampledBranches,
    unwinder::{ChosenTargets, StackFunction, Unwinder, is_in_hook},
};
use crate::{
    base::{Process, Thread, Time},
    event::{Modifiers, Pmus, Resolver, SampleRate},
    model::{FunctionShares, SampleSource},
    output::{Notes, estimate},
    perf::{
        Capture, Drained, Privileges, RecordConfig, RecordScope, RingNeeds, SampleFields,
        SampledCounter, SampledStack, sample_in,
    },
    perfdata::{Attr, Sideband},
    profile::{Costly, Evidence, Limits, SampledFrames, costliest, function_shares},
    symbol::Kallsyms,
    sys::{Topology, page_size, tracefs},
    targets::{TargetFlags, TargetSpecs, Targets, ThreadFilter},
};

const SOURCE: SampleSource = SampleSource::Timer;
/// Each sample copies a stack, so the period grows when more CPUs than this can be busy.
const CPUS_AT_FULL_RATE: usize = 8;
/// With more pairs of a thread and a CPU, whole CPUs are sampled, which takes fewer descriptors.
const MOST_THREAD_EVENTS: usize = 2048;
const RING_BYTES: usize = 2 << 20;
/// With fewer samples, shares are mostly chance.
const FEWEST_SAMPLES: usize = 20;
/// What the probes are taken to add to a call that they only count, in seconds.
const COST_IN_KERNEL: f64 = 0.1e-6;
const COST_IN_USER_CODE: f64 = 2e-6;

#[derive(Clone, Copy)]
pub struct SurveyPace {
    /// The periods keep out of step with timers of whole milliseconds.
    period: Duration,
    /// A process that ends takes its mappings with it, so samples are looked at this soon.
    look_every: Duration,
    /// How much of the past a choice or a ranking rests on.
    memory: Duration,
}

impl SurveyPace {
    /// For a choice that is made once.
    pub const BRIEF: Self = Self {
        period: Duration::from_micros(499),
        look_every: Duration::from_millis(20),
        memory: Duration::from_secs(2),
    };
    /// For a screen that stays open.
    pub const LASTING: Self = Self {
        period: Duration::from_micros(4990),
        look_every: Duration::from_millis(100),
        memory: Duration::from_secs(10),
    };
}

pub struct StackSurvey {
    pace: SurveyPace,
    /// Empty if the kernel hides its addresses.
    kernel: Kallsyms,
    unwinder: Unwinder,
    capture: Option<(Capture, Attr)>,
    branches: SampledBranches,
    /// The one process that SPE samples, if it is so. Without the kernel's help, its records name no thread.
    only_process: Option<Process>,
    /// The process of each thread that was sampled, or `None` if the filter leaves it out.
    processes: HashMap<Thread, Option<Process>>,
    threads: BTreeMap<Thread, Vec<(Time, SampledFrames<StackFunction>)>>,
    length: Duration,
}

impl StackSurvey {
    pub fn new(pace: SurveyPace) -> Self {
        let kernel = File::open("/proc/kallsyms").ok().map(BufReader::new);
        let kernel = kernel.and_then(|text| Kallsyms::read_code(text).ok()).unwrap_or_default();
        let (unwinder, capture, branches, only_process, processes, threads, length) =
            Default::default();
        Self { pace, kernel, unwinder, capture, branches, only_process, processes, threads, length }
    }

    /// Starts sampling the threads of `filter`, with SPE too if that is there and `may_use_spe`.
    pub fn start(&mut self, filter: &ThreadFilter, may_use_spe: bool) -> Result<()> {
        let (config, busy) = self.configure(filter)?;
        if let RecordScope::Processes(processes) = &config.scope {
            let is_whole = processes.len() == 1 && !filter.is_tree && filter.threads.is_empty();
            self.only_process = processes.first().copied().filter(|_| is_whole);
        }
        if may_use_spe {
            self.branches = SampledBranches::start(config.scope.clone(), busy).unwrap_or_default();
        }
        let mut capture = Capture::open(&config)?;
        capture.start_tracking()?;
        capture.start_sampling()?;
        self.capture = config.sample_layout().map(|layout| (capture, layout));
        Ok(())
    }

    /// Samples for as long as a choice takes. If this is cancelled, the samples so far remain.
    pub async fn sample(&mut self, filter: &ThreadFilter, may_use_spe: bool) -> Result<()> {
        self.start(filter, may_use_spe)?;
        let start = Instant::now();
        while self.length < self.pace.memory && !filter.has_ended() {
            self.look(filter).await?;
            self.length = start.elapsed();
        }
        self.capture = None;
        self.free_spe();
        Ok(())
    }

    /// Only one user can have SPE.
    pub fn free_spe(&mut self) {
        self.branches.stop();
    }

    /// Waits a moment, and takes in the new samples. Cancel-safe.
    pub async fn look(&mut self, filter: &ThreadFilter) -> Result<()> {
        let Self { pace, kernel, unwinder, capture, branches, processes, threads, .. } = self;
        let (capture, layout) = capture.as_mut().context("the sampling has not started")?;
        timeout(pace.look_every, capture.wakeup()).await.unwrap_or(Ok(()))?;
        capture.drain(|_, drained| {
            let Drained::Record(record) = drained else { return };
            let Some(sample) = sample_in(layout, record) else {
                return Sideband::of_record(bytemuck::cast_slice(record))
                    .iter()
                    .for_each(|it| unwinder.apply(it));
            };
            let Some((process, thread)) = sample.stamp.process.zip(sample.stamp.thread) else {
                return;
            };
            let is_other = ![Process(0), Process(process::id())].contains(&process);
            let passes = processes
                .entry(thread)
                .or_insert_with(|| (is_other && filter.takes(process, thread)).then_some(process));
            if passes.is_some()
                && !is_in_hook(sample.kernel_frames(), kernel, |at| {
                    kernel.function_at(at).is_none()
                })
            {
                let frames = unwinder.frames(&sample, kernel);
                threads
                    .entry(thread)
                    .or_default()
                    .push((sample.stamp.time.unwrap_or_default(), frames));
            }
        })?;
        let only = self.only_process;
        branches.drain(|thread, address| {
            let process = thread.map_or(only, |thread| *processes.get(&thread)?)?;
            unwinder.function_at(process, address, kernel)
        })
    }

    /// Also returns how many CPUs can be busy.
    fn configure(&mut self, filter: &ThreadFilter) -> Result<(RecordConfig, usize)> {
        let (online, pmus) = (Topology::online()?, &Pmus::of_host()?);
        let processes =
            if filter.address_spaces.is_empty() { Vec::new() } else { filter.candidates() };
        let threads = processes.iter().filter_map(|it| it.threads().ok()).flatten().count();
        let by_thread = (1..=MOST_THREAD_EVENTS).contains(&(threads * online.len()));
        let busy =
            if by_thread && !filter.is_tree { threads.min(online.len()) } else { online.len() };
        self.pace.period *= busy.div_ceil(CPUS_AT_FULL_RATE) as u32;

        let resolver = Resolver { pmus, cpus: &online, tracefs: tracefs::likely_root() };
        let rate = SampleRate::OneIn(self.pace.period.as_nanos() as u64);
        let mut timer = resolver.resolve_sampled(&[&SOURCE.to_string()], rate)?.remove(0);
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
        let config = RecordConfig {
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
        };
        Ok((config, busy))
    }

    /// Keeps only the recent samples, so that a survey can last.
    pub fn forget_old(&mut self) {
        let latest = self.threads.values().flatten().map(|(time, _)| time.0).max().unwrap_or(0);
        let oldest = Time(latest.saturating_sub(self.pace.memory.as_nanos() as u64));
        self.threads.retain(|_, samples| {
            samples.retain(|(time, _)| *time >= oldest);
            !samples.is_empty()
        });
        self.processes.retain(|thread, _| self.threads.contains_key(thread));
    }

    /// Ranks the functions of the recent samples, and returns the function at each position.
    pub fn shares(&self) -> (FunctionShares, Vec<StackFunction>) {
        let (mut shares, functions) =
            function_shares(self.threads.values().flatten().map(|it| &it.1));
        for (share, &function) in shares.functions.iter_mut().zip(&functions) {
            share.name = self.name(function);
            share.calls_a_second = self.branches.calls_a_second(function);
            share.operations_per_call = self.branches.operations_per_call(function);
            let callers = self.branches.callers(function).into_iter();
            share.callers = callers.map(|it| self.unwinder.label(it, &self.kernel).name).collect();
        }
        (shares, functions)
    }

    /// The targets for some functions, as if the user had named them.
    pub fn resolve(&self, functions: &[StackFunction], filter: &ThreadFilter) -> Result<Targets> {
        let ChosenTargets { kernel, user } = &self.flags_for(functions.iter().copied(), filter);
        TargetSpecs::parse(TargetFlags { programs: &[], kernel, user, from: &[], to: &[] })?
            .resolve(filter, false)
    }

    fn flags_for(
        &self,
        functions: impl Iterator<Item = StackFunction>,
        filter: &ThreadFilter,
    ) -> ChosenTargets {
        let mut targets = ChosenTargets::default();
        for function in functions {
            self.unwinder.name_in(&mut targets, function, &self.kernel, filter.is_explicit());
        }
        targets
    }

    /// Chooses among the functions that `filter` allows to be probed, and says which and why.
    pub fn choose(
        mut self,
        filter: &ThreadFilter,
        limits: Option<Limits>,
        notes: &mut Notes,
    ) -> Result<ChosenTargets> {
        let in_order = |mut samples: Vec<(Time, _)>| {
            samples.sort_by_key(|(time, _)| *time);
            samples.into_iter().map(|(_, frames)| frames).collect::<Vec<_>>()
        };
        let threads: Vec<_> =
            std::mem::take(&mut self.threads).into_values().map(in_order).collect();
        let (samples, seconds) =
            (threads.iter().map(Vec::len).sum::<usize>(), self.length.as_secs_f64());
        ensure!(
            samples >= FEWEST_SAMPLES,
            "there were only {samples} samples in {seconds:.1} s, too few to choose functions by; try again \
             under load, or name a target with -b, -k or -u"
        );
        let busy = samples as f64 * self.pace.period.div_duration_f64(self.length);
        notes.note(format_args!(
            "took {} samples of {SOURCE} in {seconds:.1} s, in which {busy:.2} CPUs were busy",
            samples.separate_with_commas(),
        ));
        let affordable = limits.map_or(f64::MAX, |limits| limits.ceiling() * busy.max(1.0));
        let mut refusals = Vec::new();
        let chosen = costliest(&threads, |function| {
            let found =
                self.price(function, affordable).and_then(|()| self.resolve(&[function], filter));
            found.map_err(|error| refusals.push((function, error))).is_ok()
        });
        for (function, error) in refusals {
            notes.detail(format_args!("passed over {}: {error:#}", self.name(function)));
        }
        ensure!(
            !chosen.is_empty(),
            "no function that can be probed has 2% of the samples; -v shows those that were passed over, \
             and `spe-agent record -g` samples all code"
        );
        for costly in &chosen {
            notes.note(self.reason(costly));
        }
        Ok(self.flags_for(chosen.into_iter().map(|it| it.function), filter))
    }

    /// Refuses a function whose probes would surely take more than `affordable` CPUs.
    fn price(&self, function: StackFunction, affordable: f64) -> Result<()> {
        let cost = if matches!(function, StackFunction::User(_)) {
            COST_IN_USER_CODE
        } else {
            COST_IN_KERNEL
        };
        match self.branches.fewest_calls_a_second(function) {
            Some(calls) if calls * cost > affordable => Err(anyhow!(
                "SPE shows at least {calls:.0} calls a second, too many for the budget"
            )),
            _ => Ok(()),
        }
    }

    fn reason(&self, costly: &Costly<StackFunction>) -> String {
        let (name, percent) = (self.name(costly.function), 100.0 * costly.share);
        let calls = self.branches.calls_a_second(costly.function);
        let calls = calls
            .map(|it| format!("; SPE shows {} calls a second", estimate(it)))
            .unwrap_or_default();
        match costly.evidence {
            Evidence::LongCalls(samples) => format!(
                "chose {name}: {percent:.1}% of the samples are in it or its callees, and it runs for about {:.0} ms at a time{calls}",
                samples * self.pace.period.as_secs_f64() * 1e3
            ),
            Evidence::OwnCode => {
                format!("chose {name}: {percent:.1}% of the samples are in its own code{calls}")
            }
        }
    }

    fn name(&self, function: StackFunction) -> String {
        self.unwinder.label(function, &self.kernel).to_string()
    }
}
