//! How long one interval takes to merge, for 256 targets that all run on all of 256 CPUs.
//!
//! The kernel's copying of the maps is not in it, nor is printing.

use std::time::Duration;

use agent_common::{
    Calls, Reading, Skips, Totals,
    threads::{Shape, Shaped, ThreadCalls, ThreadTotals, inside_lane},
};
use bytemuck::cast_slice;
use nix::time::{ClockId, clock_gettime};
use spe_agent::internals::{
    Bias, BpfStats, Calibration, CoreClass, Cores, Cpu, CpuSet, CpuView, Event, EventId, Ledger,
    MapLayout, Merge, Method, Modifiers, MuxGroup, Owner, Places, Pools, ProbeCost, Report, Slot,
    Strata, Stratum, TotalsDelta, Unit,
};

const TARGETS: usize = 256;
const CPUS: u32 = 256;
const EVENTS: usize = 2;
const TARGET_MS: f64 = 10.0;
/// The first only grows the buffers.
const INTERVALS: u64 = 22;

/// Of each target on each CPU in each interval.
const CALLS: u64 = 1000;
/// For each call and event.
const COST: u64 = 70;
const PROBE: u64 = 400;

fn main() {
    // A kernel function may need either of two hooks.
    for (name, owner, hooks) in [("by CPU", Owner::Cpu, 1), ("by thread", Owner::Thread, 2)] {
        let mut run = Run::new(MapLayout {
            owner,
            shape: Shape { events: EVENTS, hooks, ..Shape::default() },
        });
        let mut times: Vec<_> =
            (1..=INTERVALS).map(|number| run.interval(number)).skip(1).collect();
        times.sort();
        let [least, median, most] =
            [0, times.len() / 2, times.len() - 1].map(|index| times[index].as_secs_f64() * 1e3);
        println!(
            "Merge {name}: {median:.1} ms of CPU time an interval ({least:.1} to {most:.1}); the target is {TARGET_MS}"
        );
    }
}

struct Run {
    layout: MapLayout,
    cores: Cores,
    view: CpuView,
    events: Vec<Event>,
    ledgers: Vec<Ledger>,
    change: TotalsDelta,
}

impl Run {
    fn new(layout: MapLayout) -> Self {
        let cpus: CpuSet = (0..CPUS).map(Cpu).collect();
        let events = (0..EVENTS).map(|id| Some(EventId(id))).collect();
        let mut class = CoreClass::new(
            cpus.clone(),
            Places { events, turns: vec![u32::MAX], starved: Vec::new() },
        );
        let bias = |place| ((inside_lane(0), place), Bias { per_call: PROBE as f64, noise: 0.0 });
        class.learn(
            BpfStats::Off,
            vec![Calibration { biases: (0..EVENTS).map(bias).collect(), ..Calibration::default() }],
        );
        let event = Event {
            label: String::new(),
            kind: 0,
            config: [0; 5],
            modifiers: Modifiers::empty(),
            cpus: cpus.clone(),
            unit: Unit::Count,
            meaning: None,
            group: None,
        };
        Self {
            layout,
            cores: Cores::new(&cpus, vec![class]),
            view: CpuView { cpus, whole_host: true, apart: None },
            events: vec![event; EVENTS],
            ledgers: (0..TARGETS).map(|_| Ledger::new(layout, false)).collect(),
            change: TotalsDelta::default(),
        }
    }

    /// The steps of a live run's interval, and the time that they took.
    fn interval(&mut self, number: u64) -> Duration {
        // A live run reads each target's map into the same buffer.
        let snapshot = self.row(number * CALLS).repeat(CPUS as usize);
        let ran = vec![Some(Reading { count: 0, enabled: 1, running: 1 }); EVENTS];
        let times = self.view.cpus.iter().map(|cpu| (cpu, ran.clone())).collect();
        let Self { layout, cores, view, events, ledgers, change } = self;

        let start = cpu_time();
        let pools = Pools::new(cores, view, layout.shape, &times);
        let mut pool = |ledger: &mut Ledger| {
            ledger.advance(&snapshot, Skips::default(), change);
            let last = (
                Stratum { every: Some(1), turn: Some(MuxGroup(0)) },
                &*change,
                Duration::from_secs(1),
            );
            pools.pool(&Strata::default(), last, ledger.in_flight())
        };
        let targets: Vec<_> = ledgers.iter_mut().map(&mut pool).collect();
        let method = Method { scale: true, raw: false };
        let merge = Merge {
            cores,
            pools: &pools,
            events,
            view,
            method,
            owner: layout.owner,
            detached: None,
        };
        let (mut report, mut probe_time) = (Report::default(), vec![0.0; CPUS as usize]);
        for (slot, pooled) in Slot::each(targets) {
            pooled.add_probe_time(cores, &[ProbeCost::default()], &mut probe_time);
            report.blocks.extend(
                merge.blocks(&pooled, 0.0).into_iter().map(|(cpu, block)| ((slot, cpu), block)),
            );
        }
        let time = cpu_time().saturating_sub(start);

        let calls = u64::from(CPUS) * CALLS;
        assert_eq!(report.blocks.len(), TARGETS);
        for block in report.blocks.values() {
            let counts: Vec<_> =
                block.counts.values().map(|count| count.value().unwrap() as u64).collect();
            assert_eq!((block.calls, counts), (calls, vec![calls * COST; EVENTS]));
        }
        time
    }

    /// One CPU's words after so many calls.
    fn row(&self, calls: u64) -> Vec<u64> {
        let (shape, reading) = (self.layout.shape, calls * (COST + PROBE));
        if self.layout.owner == Owner::Cpu {
            let totals = Totals { entries: calls, certain: calls, ..Totals::default() };
            let mut column = Calls::default().columns[0];
            column.certain.count = reading;
            return [
                &[0; Calls::TOTALS_AT / 8],
                cast_slice(&[totals]),
                cast_slice(&[column; EVENTS]),
            ]
            .concat();
        }
        let header =
            ThreadCalls { entries: calls, exits: calls, observed: calls, ..ThreadCalls::default() };
        let mut lanes = vec![[0; 2]; shape.summed_lanes()];
        shape.events().for_each(|event| lanes[shape.of_event(event)] = [reading; 2]);
        lanes[shape.of_probes().start + inside_lane(0)] = [calls; 2];
        [&[0; ThreadTotals::CALLS_AT / 8], cast_slice(&[header]), lanes.as_flattened()].concat()
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap().into()
}
