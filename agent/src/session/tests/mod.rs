//! Runs the real session on a fake kernel, with a clock that skips to the next timer.

mod hotplug;
mod kernel;
mod steering;
mod targets;

use std::{mem, time::Duration};

use kernel::{FakeBackend, Kernel, POSSIBLE, Tally, Truth, no_pmus};
use tokio::time::{self, Instant};

use super::{
    AttachedTarget, AttachedTargets, Calibrating, Counting, Hotplug, OverheadPolicy, Session,
    Supervisor, calibration,
};
use crate::{
    base::{Cpu, CpuSet, Note, ProgramId, Slot},
    event::Selection,
    model::{Method, Report, TargetStats},
    output::{Format, Notes},
    perf::CpuCounters,
    probe::Hook,
    profile::{BpfStats, Cores, CpuView, Limits, ProbeCost},
    targets::{Program, Target, TargetKind, ThreadFilter},
};

const INTERVAL: Duration = Duration::from_secs(1);
/// The time between two bursts of calls.
const STEP: Duration = Duration::from_millis(1);
const COST: ProbeCost = ProbeCost { measured: 1000.0, passed_over: 100.0, inner: 0.0, window: 0.0 };
const SLOTS: u32 = 2;
const FIRST: ProgramId = ProgramId(1);
const SECOND: ProgramId = ProgramId(2);

fn target(id: ProgramId) -> Target {
    let program = Program::fake(id, "filter");
    Target {
        label: program.label.clone(),
        code: TargetKind::Program(program),
        reload_tracker: None,
    }
}

/// A plan for a host whose CPUs 0 and 1 are online.
#[derive(Default)]
struct Setup {
    targets: Vec<Target>,
    budget: Option<Limits>,
    ranks_calls: bool,
    /// The CPUs of `-C`.
    only: Option<CpuSet>,
    /// How long setting up is taken to have lasted.
    took: Duration,
}

struct Run {
    kernel: Kernel,
    supervisor: Supervisor,
    notes: Notes,
    told: Vec<Note>,
}

/// The session's report of an interval, and what has really happened in it.
#[derive(Debug)]
struct Interval {
    report: Report,
    truth: Truth,
}

impl Setup {
    fn of(programs: &[ProgramId]) -> Self {
        Self { targets: programs.iter().copied().map(target).collect(), ..Self::default() }
    }

    async fn start(self) -> Run {
        let asked = Instant::now();
        time::sleep(self.took).await;
        fastrand::seed(1);
        let (kernel, mut notes) = (Kernel::default(), Notes::new(&Format::Text, false));
        let online = CpuSet::from_iter([Cpu(0), Cpu(1)]);
        let counted = self.only.clone().unwrap_or(online.clone());
        {
            let mut state = kernel.state();
            (state.cost, state.online) = (COST, online.clone());
            (state.counting, state.watched) = (counted.clone(), counted.clone());
        }
        let counters = CpuCounters::taking_turns(&[], &counted).unwrap();
        let cores =
            Cores::new(&CpuSet::from_iter(POSSIBLE), calibration::classes(&counters, &no_pmus()));
        let backend = FakeBackend { kernel: kernel.clone(), counters };
        let attach = |target| {
            let mut attached =
                AttachedTarget::new(target, &backend, &ThreadFilter::default(), 1).unwrap();
            attached.attach(&backend).unwrap();
            attached
        };
        let targets = AttachedTargets(Slot::each(self.targets).map(attach).collect());

        let view = CpuView { cpus: counted, whole_host: self.only.is_none(), apart: None };
        let method = Method { scale: true, raw: false };
        let mut counting =
            Box::new(Counting::new(backend, Selection::default(), view, method, cores));
        let mut calibrating = Calibrating::new(vec![Hook::Program], true);
        calibrating.repeat(&mut *counting, BpfStats::Off, &mut notes);
        let policy = OverheadPolicy {
            every: 1,
            budget: self.budget,
            interval: Some(INTERVAL),
            ranks_calls: self.ranks_calls,
        };
        let (host, hotplug) = (Box::new(kernel.clone()), Hotplug::new(online, self.only));
        let session = Session::new(targets, SLOTS, policy, counting, calibrating, host, hotplug);
        let supervisor = Supervisor::start(session, INTERVAL, Some(asked), &mut notes).unwrap();
        Run { kernel, supervisor, notes, told: Vec::new() }
    }
}

impl Run {
    /// Runs to the end of the interval. In each step, each program gets its calls on CPU 0.
    async fn interval(&mut self, load: &[(ProgramId, u64)]) -> Interval {
        let workload = async {
            loop {
                for &(program, calls) in load {
                    self.kernel.call(program, Cpu(0), calls);
                }
                time::sleep(STEP).await;
            }
        };
        let report = tokio::select! {
            biased;
            report = self.supervisor.stream.next(&mut self.notes) => report.unwrap().unwrap(),
            never = workload => never,
        };
        Interval { report, truth: mem::take(&mut self.kernel.state().truth) }
    }

    /// How many notes so far contain `text`.
    fn notes_with(&mut self, text: &str) -> usize {
        self.told.extend(self.notes.take_held());
        self.told.iter().filter(|note| note.text.contains(text)).count()
    }
}

impl Interval {
    fn block(&self, slot: u32) -> &TargetStats {
        &self.report.blocks[&(Slot(slot), None)]
    }

    fn tally(&self, program: ProgramId) -> Tally {
        self.truth.programs[&program]
    }

    /// The share of a CPU that the probes have really taken.
    fn true_overhead(&self) -> f64 {
        self.truth.probe_time / self.report.duration.as_nanos() as f64
    }
}

#[tokio::test(start_paused = true)]
async fn each_call_and_its_cost_are_in_exactly_one_interval() {
    let mut run = Setup::of(&[FIRST, SECOND]).start().await;
    for calls in [3, 0, 7] {
        let interval = run.interval(&[(FIRST, calls), (SECOND, 1)]).await;
        assert_eq!(interval.report.duration, INTERVAL);
        assert_eq!([0, 1].map(|slot| interval.block(slot).calls), [1000 * calls, 1000]);
        assert_eq!(interval.report.probe_time[&Cpu(0)] as u64, (calls + 1) * 1_000_000);
    }
    run.kernel.call(FIRST, Cpu(1), 5);
    let last = run.supervisor.stream.finish(&mut run.notes).unwrap();
    assert_eq!(last.blocks[&(Slot(0), None)].calls, 5);
    assert_eq!(run.kernel.slot_probing(FIRST), None);
}

#[tokio::test(start_paused = true)]
async fn a_stall_makes_one_long_interval_and_does_not_shift_the_later_ones() {
    let mut run = Setup::of(&[FIRST]).start().await;
    time::sleep(Duration::from_millis(2300)).await;
    for milliseconds in [2300, 700, 1000] {
        assert_eq!(run.interval(&[]).await.report.duration.as_millis(), milliseconds);
    }
}
