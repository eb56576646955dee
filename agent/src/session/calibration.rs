//! Calibrates each kind of hook on each kind of CPU, at the start and as the run goes on.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use agent_common::threads::{SWITCH_LANE, inside_lane, outside_lane};
use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use super::{backend::Backend, counting::Counting, kernel_backend::KernelBackend};
use crate::{
    base::{Cpu, CpuSet},
    event::{EventId, Pmus},
    model::Bias,
    output::Notes,
    perf::CpuCounters,
    probe::{BareSwitch, Bench, Hook, WindowLog, on_one_of},
    profile::{BpfStats, Calibration, CoreClass, MuxGroup, ProbeCost},
    sys::{bpf::hold_statistics_on, interruption::SetUpInterrupted},
};

const RECHECK_EVERY: Duration = Duration::from_secs(10);
/// A slow calibration is repeated less often, so that it takes at most 1% of the time.
const RECHECK_PAUSE: u32 = 100;

pub struct Calibrating {
    /// The hooks that are in use and have an empty target to calibrate on.
    hooks: Vec<Hook>,
    pub has_all_hooks: bool,
    next_recheck: Instant,
    /// The state last calibrated for, which is not tried again before `next_recheck`.
    last_tried: Option<BpfStats>,
}

/// Groups the CPUs that have the same core and the same counters.
pub fn classes(counters: &CpuCounters, pmus: &Pmus) -> Vec<CoreClass> {
    let mut alike = BTreeMap::<_, Vec<Cpu>>::new();
    for cpu in counters.cpus() {
        alike.entry((pmus.core_of(cpu), counters.places(cpu))).or_default().push(cpu);
    }
    alike
        .into_iter()
        .map(|((_, places), cpus)| CoreClass::new(CpuSet::from_iter(cpus), places))
        .collect()
}

impl Calibrating {
    pub fn new(hooks: Vec<Hook>, has_all_hooks: bool) -> Self {
        Self { hooks, has_all_hooks, next_recheck: Instant::now(), last_tried: None }
    }

    pub fn knows(&self, hook: Hook) -> bool {
        self.hooks.contains(&hook)
    }

    /// The first calibration, which also attaches the probe on the context switch. `log` is given if
    /// the probes log windows.
    pub fn start(
        &mut self,
        counting: &mut Counting<KernelBackend>,
        mut log: Option<&mut WindowLog>,
        notes: &mut Notes,
    ) -> Result<()> {
        let mut bare = Vec::new();
        counting.take_turn(MuxGroup(0))?;
        if let Some(threads) = counting.backend.threads() {
            for class in &counting.cores.classes {
                let (probe_set, turn) =
                    (&counting.backend.probe_set, class.places.running_in(MuxGroup(0)));
                let slot = counting.backend.calibrator.outer_slot();
                bare.push(on_one_of(&class.cpus, |cpu| {
                    BareSwitch::measure(Bench { cpu, probe_set, turn }, threads, slot)
                })?);
            }
        }
        if let Some(threads) = counting.backend.threads_mut() {
            threads.follow_switches()?;
        }
        self.run(counting, |backend, (index, class), turn| {
            let bare = bare.get(index).and_then(Option::as_ref);
            backend.calibrate_with(class, turn, bare, log.as_deref_mut())
        })
        .context("cannot start the probes")?;

        let is_calibrated =
            |class: &&CoreClass| class.calibration(counting.statistics, MuxGroup(0)).is_some();
        let (done, left_out): (Vec<_>, Vec<_>) =
            counting.cores.classes.iter().partition(is_calibrated);
        if !left_out.is_empty() && !self.hooks.is_empty() {
            ensure!(
                !done.is_empty(),
                "the agent may run on none of the counted CPUs, where it must calibrate; widen its cpuset or -C"
            );
            notes.note(format_args!(
                "counts on CPUs {} include the probes' cost; widen the agent's cpuset to calibrate there",
                left_out.iter().flat_map(|class| class.cpus.iter()).collect::<CpuSet>()
            ));
        }
        for class in done {
            for label in self.uncalibrated(counting, class) {
                notes.note(format_args!(
                    "{label} could not be calibrated, so it is unknown; --raw prints it with the probes' cost"
                ));
            }
            show(counting, class, notes);
        }
        Ok(())
    }

    /// The state to calibrate again for, if that is due. `were_timed` says whether the kernel kept
    /// BPF statistics for any probe run.
    pub fn is_due(&self, counting: &Counting, now: BpfStats, were_timed: bool) -> Option<BpfStats> {
        let is_late = Instant::now() >= self.next_recheck;
        let lacks = |state: BpfStats| {
            let classes = &counting.cores.classes;
            (is_late || self.last_tried != Some(state))
                && classes.iter().any(|class| class.knows(state.other()) && !class.knows(state))
        };
        if were_timed && lacks(BpfStats::On) {
            Some(BpfStats::On)
        } else {
            (is_late || lacks(now)).then_some(now)
        }
    }

    /// Calibrates again. A failure leaves the last calibration in place, and the run goes on.
    pub fn repeat(&mut self, counting: &mut Counting, state: BpfStats, notes: &mut Notes) {
        // BPF statistics were on during this interval, but may be off again by now.
        let held = (state == BpfStats::On).then(hold_statistics_on).transpose();
        let result = held.map_err(Into::into).and_then(|_held| {
            self.run(counting, |backend, (_, class), turn| backend.calibrate(class, turn))
        });
        self.last_tried = Some(state);
        match result {
            Ok(()) => {
                counting.cores.classes.iter().for_each(|class| show(counting, class, notes));
            }
            Err(error) if error.is::<SetUpInterrupted>() => {}
            Err(error) => notes.note(format_args!("the last calibration stays in use: {error:#}")),
        }
    }

    /// Calibrates each class of CPUs in each of its turns. `measure` also gets the class's index.
    fn run<B: Backend + ?Sized>(
        &mut self,
        counting: &mut Counting<B>,
        mut measure: impl FnMut(&B, (usize, &CoreClass), MuxGroup) -> Result<Option<Calibration>>,
    ) -> Result<()> {
        let started = Instant::now();
        self.next_recheck = started + RECHECK_EVERY;
        counting.statistics = counting.backend.statistics()?;
        for index in 0..counting.cores.classes.len() {
            let (class, mut turns) = (&counting.cores.classes[index], Vec::new());
            for turn in (0..class.places.turns.len()).map(MuxGroup) {
                counting.start_counters(turn)?;
                turns.extend(measure(&counting.backend, (index, class), turn)?);
            }
            // SPE was off during the first calibration, and these events count only while it is on.
            let unsteady = class.places.mask(|id| counting.selection.events[id.0].counts_spe());
            for calibration in &mut turns {
                calibration.biases.retain(|&(_, place), _| unsteady >> place & 1 == 0);
            }
            // Toggling BPF statistics during the first calibration spoils only a few batches.
            let is_steady = counting.backend.statistics()? == counting.statistics;
            let class = &mut counting.cores.classes[index];
            let is_first = class.calibration(counting.statistics, MuxGroup(0)).is_none();
            if turns.len() == class.places.turns.len() && (is_steady || is_first) {
                class.learn(counting.statistics, turns);
            }
        }
        self.next_recheck = self.next_recheck.max(started + RECHECK_PAUSE * started.elapsed());
        Ok(())
    }

    /// The labels of the events that could not be calibrated.
    fn uncalibrated<'a>(&self, counting: &'a Counting, class: &CoreClass) -> BTreeSet<&'a str> {
        let lanes = self.hooks.iter().map(|&hook| inside_lane(counting.backend.index_of(hook)));
        let biases = lanes.flat_map(|lane| biases(counting, class, lane));
        biases.filter(|(_, bias)| bias.is_none()).map(|(label, _)| label).collect()
    }
}

/// Each event's label, and what one kind of probe adds to it in its first turn.
fn biases<'a>(
    counting: &'a Counting,
    class: &CoreClass,
    lane: usize,
) -> Vec<(&'a str, Option<Bias>)> {
    let of = |(place, id): (usize, &Option<EventId>)| {
        let turn = class.places.turns.iter().position(|turn| turn >> place & 1 != 0)?;
        let calibration = class.calibration(counting.statistics, MuxGroup(turn))?;
        Some((&*counting.selection.events[(*id)?.0].label, calibration.bias(lane, place)))
    };
    class.places.events.iter().enumerate().filter_map(of).collect()
}

/// Prints a class's calibration under `-v`.
fn show(counting: &Counting, class: &CoreClass, notes: &Notes) {
    let Some(calibration) = class.calibration(counting.statistics, MuxGroup(0)) else { return };
    let show_biases = |lane, each| {
        for (label, bias) in biases(counting, class, lane) {
            if let Some(Bias { per_call, noise }) = bias {
                notes.detail(format_args!(
                    "  {label}: {per_call:.1} a {each} is taken out, noise {noise:.1}"
                ));
            }
        }
    };
    let cpus = &class.cpus;
    for (&hook, ProbeCost { measured, passed_over, window, .. }) in &calibration.costs {
        let mut line = format!("CPUs {cpus}: probes take {measured:.0} ns a call");
        line.extend(
            (*passed_over > 0.0).then(|| format!(", {passed_over:.0} ns if it is passed over")),
        );
        line.extend((*window > 0.0).then(|| format!(", and {window:.0} ns more for a window")));
        notes.detail(format_args!("{line} ({})", counting.backend.hooks()[hook]));
        if counting.backend.hooks()[hook].is_lone() {
            show_biases(outside_lane(hook), "hit");
        } else {
            show_biases(inside_lane(hook), "call");
        }
    }
    if let Some(cost) = calibration.switch {
        notes.detail(format_args!(
                "CPUs {cpus}: a context switch takes {:.0} ns longer, and {:.0} ns more inside a target",
                cost.any, cost.accounted
            ));
        show_biases(SWITCH_LANE, "switch");
    }
}
