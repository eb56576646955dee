//! Measures the probes on targets of our own.

use agent_common::{
    Odds,
    threads::{Gate, Role, inside_lane, outside_lane},
};
use anyhow::{Context, Result, ensure};

use super::{
    CalibrationTarget, Hook, PointHook, ProbeSet, Programs, ThreadBackend, Tracing, WindowLog,
    bench::{Bench, Spreads, less, nanoseconds},
};
use crate::{
    base::Slot,
    model::Bias,
    profile::{Calibration, ProbeCost, Spread},
    targets::KernelFunction,
};

/// A batch is short, so that most meet no interrupt and their median is clean.
const BATCH_CALLS: u32 = 32;
/// One system call in 48 refills the random numbers that move the kernel's stack, and the median
/// batch must not have one.
const BATCH_SYSTEM_CALLS: u32 = 4;
/// At each trap the kernel searches the process's mappings, and those differ from the agent's. That
/// has been seen to move a uprobe's cost by just under 1%.
const LOOK_UP_SHARE: f64 = 0.02;

pub struct Calibrator {
    pub programs: Programs,
    slot: Slot,
    kernel_function: Option<KernelFunction>,
}

impl Calibrator {
    pub fn load(slot: Slot, kernel_function: Option<KernelFunction>) -> Result<Self> {
        Ok(Self { programs: Programs::load()?, slot, kernel_function })
    }

    /// The slot of the outer calls that calibration puts around the calls that it measures.
    pub fn outer_slot(&self) -> Slot {
        Slot(self.slot.0 + 1)
    }

    pub fn subject(&self, hook: Hook, probe_set: &ProbeSet) -> Result<CalibrationTarget> {
        match hook {
            Hook::Program => Ok(CalibrationTarget::of_program(&self.programs.empty, self.slot)),
            Hook::SystemCall => Ok(CalibrationTarget::of_system_call(self.slot)),
            Hook::Point(PointHook::Tracepoint) => {
                Ok(CalibrationTarget::of_tracepoint(&self.programs.empty, self.slot))
            }
            _ if !hook.is_uprobe() => {
                let function = self.kernel_function.as_ref();
                let function = function.context("the kernel lacks BPF's test functions")?;
                CalibrationTarget::in_kernel(hook, self.slot, function, probe_set)
            }
            _ => CalibrationTarget::in_agent(hook, self.slot),
        }
    }

    /// Measures what one kind of hook adds. With a `log`, that includes the time of a window.
    pub fn measure(
        &self,
        subject: &CalibrationTarget,
        bench: Bench<'_>,
        log: Option<&mut WindowLog>,
        into: &mut Calibration,
    ) -> Result<()> {
        let (probe_set, hook) = (bench.probe_set, bench.probe_set.index_of(subject.hook));
        // While targets have the probes on system calls, no call is without them.
        let has_no_bare = subject.hook == Hook::SystemCall
            && probe_set.threads().is_some_and(ThreadBackend::follows_system_calls);
        let bare = self.seen_from_outside(subject, bench)?.filter(|_| !has_no_bare);
        let bare_time = time(subject)?;
        let probes = subject.attach(probe_set)?;
        check_that_probes_run(subject, probe_set)?;
        let mut inside = match subject.hook {
            hook if hook.is_lone() => vec![Some(Spread::default()); probe_set.counters.width()],
            _ => between_probes(subject, bench)?,
        };
        let whole = self.seen_from_outside(subject, bench)?;
        if !has_no_bare {
            into.costs.insert(hook, self.cost(subject, probe_set, bare_time, log)?);
        }
        drop(probes);

        // The subject's own prologue and epilogue are no overhead, so take them out of the bias.
        if subject.hook == Hook::Program {
            let nested = CalibrationTarget::of_program(&self.programs.nested, self.slot);
            let _probes = nested.attach(probe_set)?;
            let calls = less(&between_probes(&nested, bench)?, &inside);
            inside = less(&inside, &part_of(&calls, self.programs.empty_for_nested()));
        } else if let Some((longer, share)) = subject.longer()
            && let Some((longer, bare)) = self.seen_from_outside(&longer, bench)?.zip(bare.as_ref())
        {
            inside = less(&inside, &part_of(&less(&longer, bare), share));
        }
        // The system calls that begin and end the outer call bring one more pair of probes.
        let pairs = BATCH_CALLS + u32::from(subject.hook == Hook::SystemCall);
        let added = whole.zip(bare).map(|(whole, bare)| less(&whole, &bare));
        let mut outside =
            added.map(|it| less(&scaled(&it, f64::from(BATCH_CALLS) / f64::from(pairs)), &inside));
        // A span holds both halves of a trap, each at another place.
        let halves = if matches!(subject.hook, Hook::Point(_)) { 2.0 } else { 1.0 };
        let both = inside.iter_mut().chain(outside.iter_mut().flatten());
        for added in both.flatten().filter(|_| subject.hook.is_uprobe()) {
            added.width = added.width.max(halves * LOOK_UP_SHARE * added.median);
        }
        for (lane, spreads) in [(inside_lane(hook), Some(inside)), (outside_lane(hook), outside)] {
            let places = spreads.into_iter().flatten().enumerate();
            into.biases.extend(
                places.filter_map(|(place, added)| Some(((lane, place), Bias::from(added?)))),
            );
        }
        Ok(())
    }

    /// What an outer call is charged for each call of the subject. `None` in the accounting by CPU,
    /// which knows no nesting.
    fn seen_from_outside(
        &self,
        subject: &CalibrationTarget,
        bench: Bench<'_>,
    ) -> Result<Option<Spreads>> {
        let Some(threads) = bench.probe_set.threads() else { return Ok(None) };
        let slot = self.outer_slot();
        let batch = || {
            threads.enclose(slot, Role::ENTRY)?;
            subject.call(BATCH_CALLS)?;
            threads.enclose(slot, Role::EXIT)
        };
        bench.sample(BATCH_CALLS, || bench.charged(slot, 1, batch)).map(Some)
    }

    /// Times each path through the subject's probes, which are attached.
    fn cost(
        &self,
        subject: &CalibrationTarget,
        probe_set: &ProbeSet,
        bare: f64,
        log: Option<&mut WindowLog>,
    ) -> Result<ProbeCost> {
        let (slot, probed) = (subject.slot, time(subject)?);
        let more_than = |base: f64| anyhow::Ok((time(subject)? - base).max(0.0));
        let mut cost = ProbeCost { measured: (probed - bare).max(0.0), ..ProbeCost::default() };
        if let Some(log) = log {
            log.set_odds(slot, Odds::ALWAYS)?;
            cost.window = more_than(probed)?;
            log.set_odds(slot, Odds::NEVER)?;
            log.clear();
        }
        if let Some(threads) = probe_set.threads() {
            threads.enclose(self.outer_slot(), Role::ENTRY)?;
            cost.inner = more_than(probed)?;
            threads.enclose(self.outer_slot(), Role::EXIT)?;
        }
        if probe_set.layout.shape.is_sampled {
            probe_set.maps.set_every(slot, u32::MAX)?;
            cost.passed_over = more_than(bare)?;
            probe_set.maps.set_every(slot, 1)?;
            probe_set.maps.clear_totals(slot)?;
        } else if let Some(threads) = probe_set.threads() {
            threads.gates.set(slot, Gate::CLOSED)?;
            cost.passed_over = more_than(bare)?;
        }
        Ok(cost)
    }
}

/// Fails if the probes see no calls. The kernel attaches them even while they are switched off. All
/// would then read zero, and a budget would take them to be free.
fn check_that_probes_run(subject: &CalibrationTarget, probe_set: &ProbeSet) -> Result<()> {
    if subject.hook == Hook::Program {
        return Ok(());
    }
    let (mut before, mut after) = (Vec::new(), Vec::new());
    probe_set.maps.read_totals(subject.slot, &mut before)?;
    subject.run(BATCH_CALLS)?;
    probe_set.maps.read_totals(subject.slot, &mut after)?;
    match Tracing::how_to_switch_on(subject.hook) {
        Some(remedy) => {
            ensure!(before != after, "probes on kernel functions see no calls; {remedy}");
        }
        None => ensure!(before != after, "uprobes see no calls; see `spe-agent doctor`"),
    }
    Ok(())
}

fn part_of(spreads: &Spreads, share: f64) -> Spreads {
    let part = |whole: Spread| Spread {
        median: whole.median.max(0.0) * share,
        width: whole.width * share,
    };
    spreads.iter().map(|whole| whole.map(part)).collect()
}

fn scaled(spreads: &Spreads, factor: f64) -> Spreads {
    spreads
        .iter()
        .map(|whole| whole.map(|it| Spread { median: it.median * factor, ..it }))
        .collect()
}

fn between_probes(subject: &CalibrationTarget, bench: Bench<'_>) -> Result<Spreads> {
    let calls = if subject.hook == Hook::SystemCall { BATCH_SYSTEM_CALLS } else { BATCH_CALLS };
    let batch = || subject.run(calls).map(drop);
    bench.sample(calls, || bench.charged(subject.slot, calls, batch))
}

fn time(subject: &CalibrationTarget) -> Result<f64> {
    nanoseconds(|| subject.run(BATCH_CALLS))
}
