//! Ends an interval, and makes its report.

use std::{collections::BTreeMap, mem, time::Duration};

use anyhow::Result;

use super::{
    Phase, Session, explain,
    sampler::Sampled,
    watch::{Reading, Watch},
};
use crate::{
    event::Cpu,
    output::Notes,
    probe::Hook,
    profile::{Block, Pooled, Report, Statistics, Status, share},
};

use super::counting::Counting;

/// How often to look again for tail-call maps while a target has yet to be called.
const TAIL_CALL_SEARCH_EVERY: Duration = Duration::from_secs(10);

impl Session {
    /// Ends an interval and starts the next, with nothing lost between them.
    pub(super) fn interval(&mut self, is_last: bool, notes: &mut Notes) -> Result<Report> {
        let pools = self.counting.pools()?;
        let stretch = self.end_stretch()?;
        let (now, detached) = (self.last_look, mem::take(&mut self.detached));
        let mut report = Report {
            duration: now - mem::replace(&mut self.interval_start, now),
            probe_time: mem::take(&mut self.switch_time),
            ..Report::default()
        };
        self.online.iter().for_each(|cpu| _ = report.probe_time.entry(cpu).or_default());
        let mut readings = Vec::new();
        for (index, watch) in self.watches.iter_mut().enumerate() {
            let (reading, effort) = watch.end_interval(stretch, &pools, &mut self.counting)?;
            self.budget.iter_mut().for_each(|budget| budget.efforts[index] += effort);
            readings.push(reading);
        }
        self.counting.meter.threads_mut().into_iter().for_each(|threads| threads.flush_log());
        let tuned = self.counting.statistics;
        let timed = self.keep_calibrated(&readings, notes)?;
        self.mark_caveats(&mut readings, is_last, notes)?;

        let mut sampled = self.sampler.as_mut().map(super::Sampler::interval).transpose()?;
        report.sampling = sampled.as_ref().map(|sampled| sampled.sampling);
        let merge = self.counting.merge(&pools, self.budget.is_some().then_some(detached));
        let mut probe_time = vec![0.0; self.counting.cores.cpus.len()];
        for ((watch, reading), timed) in self.watches.iter_mut().zip(readings).zip(timed) {
            let mut blocks = merge.blocks(&reading.pooled, timed);
            watch.distribution.add_to(&mut blocks, watch.hook, (tuned, timed), &self.counting);
            let costs: Vec<_> = (0..self.counting.cores.classes.len())
                .map(|class| self.counting.cost(watch.hook, Some(class)))
                .collect();
            reading.pooled.add_probe_time(&self.counting.cores, &costs, &mut probe_time);
            if let Some(sampled) = &mut sampled {
                add_memory(
                    &mut blocks,
                    watch,
                    &reading.pooled,
                    sampled,
                    &self.counting,
                    &mut probe_time,
                );
            }
            for (cpu, mut block) in blocks {
                (block.blind_spot, block.caveats) =
                    (watch.blind_spot, block.caveats | reading.caveats);
                let has_dropped_pairs =
                    Status::SKIPPED_PROBES.when(reading.pooled.has_dropped_pairs());
                block
                    .histogram
                    .iter_mut()
                    .for_each(|histogram| histogram.status += has_dropped_pairs);
                self.shows_own |= block.shows_own;
                report.blocks.insert((watch.slot, cpu), block);
            }
        }
        for (&(cpu, _), time) in
            self.counting.cores.cpus.iter().zip(probe_time).filter(|(_, time)| *time > 0.0)
        {
            *report.probe_time.entry(cpu).or_default() += time;
        }
        report.blocks.values_mut().for_each(|block| block.shows_own = self.shows_own);
        let is_full = report.blocks.values().any(|block| block.caveats.contains(Status::MAP_FULL));
        if is_full && !mem::replace(&mut self.map_was_full, true) {
            notes.note("a map of the probes is full, so some calls are not measured; narrow the targets or the filter");
        }
        if is_last {
            explain::silence(&self.watches, notes);
        }
        Ok(report)
    }

    /// Calibrates again if that is due. Returns for each target the share of its probes' runs for
    /// which the kernel kept statistics.
    fn keep_calibrated(&mut self, readings: &[Reading], notes: &mut Notes) -> Result<Vec<f64>> {
        let calls: Vec<_> =
            readings.iter().map(|reading| reading.pooled.effort().calls()).collect();
        // All uprobes share their programs, which run at least twice in a call.
        let is_uprobe = |watch: &Watch| watch.hook.is_some_and(Hook::is_uprobe);
        let of_uprobes = self.watches.iter().zip(&calls).filter(|(watch, _)| is_uprobe(watch));
        let uprobe_runs = 2 * of_uprobes.map(|(_, calls)| calls).sum::<u64>();
        let timed_uprobes = self.take_timed_uprobes()?;
        let shares =
            self.watches.iter().zip(readings).zip(&calls).map(|((watch, reading), &calls)| {
                let (timed, runs) = if is_uprobe(watch) {
                    (timed_uprobes, uprobe_runs)
                } else {
                    (reading.timed, calls)
                };
                share(timed as f64, runs as f64).map_or(0.0, |share| share.min(1.0))
            });
        let mut shares: Vec<_> = shares.collect();

        let (tuned, now) =
            (self.counting.statistics, self.calibrating.calibrator.programs.statistics()?);
        let due =
            self.calibrating.is_due(&self.counting, now, shares.iter().any(|&share| share > 0.0));
        let has_run = calls.iter().any(|&calls| calls > 0);
        if let Some(state) =
            due.filter(|_| self.phase == Phase::Measuring && (has_run || now != tuned))
        {
            if self.is_rotating() {
                self.enter(Phase::BetweenTurns)?;
            }
            self.calibrating.repeat(&mut self.counting, state, notes);
            self.take_timed_uprobes()?;
        }
        if due.is_some() || now != tuned {
            self.counting.statistics = now;
            self.counting.take_turn(self.counting.turn)?;
        }
        if self.phase == Phase::BetweenTurns {
            self.enter(Phase::Measuring)?;
        }
        // The kernel's count and ours are not read at the same moment.
        if [tuned, now] == [Statistics::On; 2] {
            shares.iter_mut().filter(|share| **share > 0.5).for_each(|share| *share = 1.0);
        }
        Ok(shares)
    }

    pub(super) fn take_timed_uprobes(&mut self) -> Result<u64> {
        let now = self.counting.meter.threads().map_or(Ok(0), |threads| threads.timed_uprobes())?;
        Ok(now - mem::replace(&mut self.timed_uprobes, now))
    }

    fn mark_caveats(
        &mut self,
        readings: &mut [Reading],
        is_last: bool,
        notes: &mut Notes,
    ) -> Result<()> {
        let search_is_due =
            is_last || self.last_tail_call_search.elapsed() >= TAIL_CALL_SEARCH_EVERY;
        if search_is_due && self.watches.iter().any(Watch::looks_idle) {
            self.mark_tail_called(notes);
        }
        let threads = self.counting.meter.threads();
        let kin_is_unknown =
            threads.map(|threads| threads.gates.has_overflowed()).transpose()? == Some(true);
        let had_company: Vec<_> = self.watches.iter().map(|watch| watch.has_company).collect();
        self.find_other_probes(notes)?;
        for ((watch, reading), had_company) in self.watches.iter().zip(readings).zip(had_company) {
            reading.caveats += Status::MAP_FULL.when(kin_is_unknown && watch.is_filtered)
                | Status::OTHER_PROBES.when(had_company || watch.has_company);
        }
        Ok(())
    }
}

/// Also adds the time that windows took to each CPU's `probe_time`.
fn add_memory(
    blocks: &mut BTreeMap<Option<Cpu>, Block>,
    watch: &Watch,
    pooled: &Pooled,
    sampled: &mut Sampled<'_>,
    counting: &Counting,
    probe_time: &mut [f64],
) {
    let mut ran_without_spe = false;
    for ((&(cpu, class), activity), time) in
        counting.cores.cpus.iter().zip(&pooled.cpus).zip(probe_time)
    {
        let block = counting.view.place_of(cpu).and_then(|place| blocks.get_mut(&place));
        let Some((stretch, block)) =
            block.and_then(|block| Some((block.calls_for_each_seen()?, block)))
        else {
            continue;
        };
        let calls = (activity.windowed as f64 * stretch).round() as u64;
        let Some(mut memory) = sampled.memory(watch, cpu, calls) else {
            ran_without_spe |= activity.effort.calls() > 0 && calls > 0;
            continue;
        };
        *time += counting.cost(watch.hook, class).window * memory.windows as f64;
        memory.status += Status::DETACHED.when(block.was_detached());
        *block.memory.get_or_insert_default() += memory;
    }
    for (cpu, memory) in
        blocks.iter_mut().filter_map(|(cpu, block)| Some((cpu, block.memory.as_mut()?)))
    {
        memory.status += Status::PARTLY_SAMPLED.when(ran_without_spe && cpu.is_none());
        memory.round();
    }
}
