//! Measures the probes on interrupts, and the part of an interrupt that they cannot read.

use std::{
    hint::black_box,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use agent_common::{
    interrupts::{Handlers, InterruptKind, InterruptTuning},
    threads::Role,
};
use anyhow::{Context, Result};
use nix::sys::signal::{Signal, raise};

use super::InterruptProbes;
use crate::{
    perf::Timer,
    probe::{Bench, Calibrator, bench::nanoseconds},
    profile::{InterruptCost, Spread},
    sys::{
        bpf::{self, explained},
        sched::disturbances,
    },
};

const BATCHES: usize = 9;
/// On a busy CPU, many batches are disturbed and have to be run again.
const TRIES: usize = 4 * BATCHES;
/// The timer is off while the counters are read, so a batch lasts up to this many periods for each interrupt.
const MOST_BEATS: u64 = 4;
/// The lengths of the busy loops that calibration interrupts, and the interrupts wanted in each.
const KERNEL_LOOP_ROUNDS: u32 = 4096;
const USER_LOOP_ROUNDS: u32 = 1 << 16;
const INTERRUPTS_IN_LOOP: u32 = 24;
const SHORTEST_PERIOD: Duration = Duration::from_micros(10);
const NEVER: Duration = Duration::from_hours(1);

/// What the probes have seen of some work on one CPU.
struct InterruptReadings {
    /// The runs of hard interrupts' handlers.
    interrupts: u64,
    /// For each counter and then for time, what lay between the readings around any handler.
    spent: Vec<f64>,
}

impl InterruptProbes {
    /// Measures the probes themselves, while they are detached. Both softirq programs go on one
    /// tracepoint, so only half of each lies between their readings. The other halves take as long.
    pub fn calibrate_alone(&self, bench: Bench<'_>) -> Result<InterruptCost> {
        let programs = self.programs[InterruptKind::Soft as usize].iter();
        let links = programs.map(|it| {
            explained("attach", bpf::link_tracepoint(it.as_fd(), c"signal_generate"), None)
        });
        let _links = links.collect::<Result<Vec<_>, _>>()?;
        let halves = |counters| {
            tune(bench, counters, true)?;
            // Nothing happens on this signal.
            let batch = |_| Ok(observe(bench, || Ok(raise(Signal::SIGURG)?))?.0.spent);
            anyhow::Ok(medians(&(0..BATCHES).map(batch).collect::<Result<Vec<_>>>()?))
        };
        let (idle, mut soft) = (halves(0)?.pop(), halves(self.counters)?);
        let [any, measured] = [idle, soft.pop()].map(|half| 2.0 * half.unwrap_or(0.0));
        let accounted = (measured - any).max(0.0);
        Ok(InterruptCost {
            any,
            accounted,
            outside: [soft, Vec::new()],
            ..InterruptCost::default()
        })
    }

    /// For each counter, what a hard interrupt adds to a call beyond what the probes read, or
    /// `None` where the noise is larger. An interrupt costs more in user mode than in the kernel.
    pub fn calibrate_hard(
        &self,
        bench: Bench<'_>,
        calibrator: &Calibrator,
        in_user_mode: bool,
    ) -> Result<Vec<Option<f64>>> {
        let enclose = |role| {
            bench.probe_set.threads().map_or(Ok(()), |it| it.enclose(calibrator.outer_slot(), role))
        };
        let spin = || {
            if in_user_mode {
                (0..USER_LOOP_ROUNDS).for_each(|round| _ = black_box(round));
                return Ok(());
            }
            bpf::test_filter(calibrator.programs.empty.as_fd(), KERNEL_LOOP_ROUNDS).map(drop)
        };
        tune(bench, self.counters, false)?;
        let batches = |period| {
            let timer = Timer::open(bench.cpu, period)?;
            let spin = || {
                enclose(Role::ENTRY)?;
                timer.during(spin).and(enclose(Role::EXIT))
            };
            // The counters are the CPU's, so another task's turn would pass for the interrupts' cost.
            // So would a hypervisor's, which shows only in a timer that has missed its beats.
            let undisturbed = |_| {
                let (before, start) = (disturbances()?, Instant::now());
                let batch = observe(bench, spin)?;
                let beats = start.elapsed().div_duration_f64(period) as u64;
                let is_clean =
                    disturbances()? == before && batch.0.interrupts >= beats / MOST_BEATS;
                anyhow::Ok(is_clean.then_some(batch))
            };
            let found = (0..TRIES).map(undisturbed).filter_map(Result::transpose).take(BATCHES);
            found.collect::<Result<Vec<_>>>()
        };
        let time = nanoseconds(|| {
            let start = Instant::now();
            Ok(spin().map(|()| start.elapsed())?)
        })?;
        let period = Duration::from_nanos(time as u64) / INTERRUPTS_IN_LOOP;
        let (quiet, interrupted) = (batches(NEVER)?, batches(period.max(SHORTEST_PERIOD))?);

        let has_enough = quiet.len().min(interrupted.len()) > BATCHES / 2;
        let outside = |place: usize| {
            let unread = |(seen, around): &(InterruptReadings, Vec<Option<f64>>)| {
                Some((around[place]? - seen.spent[place], seen.interrupts as f64))
            };
            // The host has interrupts of its own, so each batch is compared with each quiet one.
            let slopes =
                interrupted.iter().filter_map(unread).flat_map(|(unread_here, interrupts)| {
                    let fewer = quiet.iter().filter_map(unread).filter(move |it| it.1 < interrupts);
                    fewer.map(move |(base, others)| (unread_here - base) / (interrupts - others))
                });
            let each = Spread::of(slopes.collect()).filter(|_| has_enough)?;
            Some(each.median).filter(|&median| median > each.width)
        };
        Ok((0..bench.probe_set.counters.width()).map(outside).collect())
    }
}

/// Makes the probes measure every interrupt on the bench's CPU.
fn tune(bench: Bench<'_>, counters: u32, is_timed: bool) -> Result<()> {
    bench.probe_set.maps.tune_interrupts(|cpu| InterruptTuning {
        counters,
        measures_all: (cpu == bench.cpu).into(),
        is_timed: is_timed.into(),
        ..InterruptTuning::default()
    })
}

/// What the probes see of interrupts during `work`, and what the CPU's counters read around it.
fn observe(
    bench: Bench<'_>,
    work: impl FnOnce() -> Result<()>,
) -> Result<(InterruptReadings, Vec<Option<f64>>)> {
    let (maps, width) = (&bench.probe_set.maps, bench.probe_set.counters.width());
    let position = maps.position_of(bench.cpu).context("a CPU has no totals")?;
    let mut states = None;
    let around = bench.around(|| {
        let before = maps.interrupts()?[position].handlers;
        work()?;
        states = Some((before, maps.interrupts()?[position].handlers));
        Ok(())
    })?;
    let (before, after) = states.unwrap_or_default();
    let grown = |word: &dyn Fn(&Handlers<u64>) -> u64| {
        before.iter().zip(&after).map(|(old, new)| word(new).wrapping_sub(word(old)) as f64).sum()
    };
    let spent = (0..width).map(|place| grown(&|it| it.spent[place])).chain([grown(&|it| it.time)]);
    let interrupts =
        after[InterruptKind::Hard as usize].runs - before[InterruptKind::Hard as usize].runs;
    Ok((InterruptReadings { interrupts, spent: spent.collect() }, around))
}

/// The median of each column.
fn medians(rows: &[Vec<f64>]) -> Vec<f64> {
    let median = |column: usize| Spread::of(rows.iter().map(|row| row[column]).collect());
    (0..rows[0].len()).filter_map(median).map(|spread| spread.median).collect()
}
