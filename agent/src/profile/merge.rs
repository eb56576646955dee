//! Turns a target's pooled readings into the blocks of a report.

use std::{collections::BTreeMap, time::Duration};

use agent_common::threads::Wait;

use super::{
    BpfStats, CoreClass, Cores, CpuView, MuxGroup, Pooled, Pools, Sums, TotalsDelta,
    bias::of_arguments, ledger::Owner, pools::Pool,
};
use crate::{
    base::Cpu,
    event::{Event, EventId},
    model::{
        Bias, Count, Coverage, Measured, Method, Profile, Scope, Status, TargetStats, Waits, share,
    },
};

/// What all targets have in common in one interval.
pub struct Merge<'a> {
    pub cores: &'a Cores,
    pub pools: &'a Pools,
    pub events: &'a [Event],
    pub view: &'a CpuView,
    pub method: Method,
    pub owner: Owner,
    /// How long the probes were detached. `None` if this run never detaches them.
    pub detached: Option<Duration>,
}

/// One stratum of one target.
struct TargetStratum<'a> {
    change: &'a TotalsDelta,
    turn: Option<MuxGroup>,
    pooled: &'a Pooled,
}

impl Merge<'_> {
    /// `timed` is the share of the probes' runs for which the kernel kept statistics.
    pub fn blocks(&self, pooled: &Pooled, timed: f64) -> BTreeMap<Option<Cpu>, TargetStats> {
        let strata = pooled.strata.0.iter();
        let parts: Vec<_> = strata
            .map(|(stratum, (change, _))| TargetStratum { change, turn: stratum.turn, pooled })
            .collect();
        let mut blocks = BTreeMap::<Option<Cpu>, TargetStats>::new();
        for (index, pool) in self.pools.list.iter().enumerate() {
            let framed = pooled.in_flight.as_ref().map(|pools| pools[index]);
            let in_flight = framed.filter(|_| !pooled.lacks_frames);
            let is_charged = pooled.advances.iter().any(|[it, _]| it.cpus[index].observed > 0);
            let is_running = framed > Some(0) && !is_charged;
            let is_busy = parts.iter().any(|part| !part.change.cpus[index].is_idle());
            if pool.is_named || is_busy || is_charged {
                let mut block =
                    TargetStats { in_flight, is_running, ..self.block(index, &parts, timed) };
                block.unseen_calls = self.unseen_calls(index, pooled);
                self.add_advances(&mut block, index, pooled, timed);
                *blocks.entry(pool.place).or_default() += block;
            }
        }
        let attached = pooled.strata.0.values().map(|(_, time)| *time).sum();
        let is_doubtful = parts.iter().any(|part| part.change.is_doubtful);
        for (cpu, block) in &mut blocks {
            block.caveats += Status::SKIPPED_PROBES.when(is_doubtful);
            block.shows_interrupts = self.pools.shape.has_interrupts && !pooled.serves_interrupts;
            let is_all = cpu.is_none() && self.view.whole_host;
            let unplaced = if is_all {
                add_unplaced(block, &parts)
            } else {
                // Any of the calls that were skipped on an unknown CPU may belong here.
                let skipped =
                    parts.iter().map(|it| it.change.unplaced_calls + it.change.unattributed);
                block.calls_margin = skipped.sum::<i64>().max(0) as u64;
                0.0
            };
            block.finish(unplaced, self.method.scale);
            block.coverage = self.detached.map(|detached| Coverage::new(attached, detached));
        }
        blocks
    }

    /// Estimates the calls made while detached. The probes detach under the load that made N
    /// largest, so the call rate at that N stands for the gap.
    fn unseen_calls(&self, index: usize, pooled: &Pooled) -> u64 {
        let strata = &pooled.strata.0;
        let largest = strata.keys().map(|stratum| stratum.every).max().flatten();
        let (mut calls, mut time) = (0, Duration::ZERO);
        for (_, (change, duration)) in strata.iter().filter(|(it, _)| it.every == largest) {
            calls += change.cpus[index].calls;
            time += *duration;
        }
        let detached = self.detached.filter(|_| self.method.scale).unwrap_or_default();
        share(calls as f64 * detached.as_secs_f64(), time.as_secs_f64()).unwrap_or(0.0).round()
            as u64
    }

    fn block(&self, index: usize, parts: &[TargetStratum<'_>], timed: f64) -> TargetStats {
        let mut block = TargetStats::default();
        for TargetStratum { change, .. } in parts {
            let seen = &change.cpus[index];
            block.calls += seen.calls;
            block.lost += seen.lost;
            block.shows_own |= seen.nested > 0;
            block.caveats += Status::MAP_FULL.when(seen.crowded_out > 0)
                | Status::UNREADABLE.when(seen.undecided > 0);
            if self.pools.shape.has_waits {
                *block.waits.get_or_insert_default() += self.waits(change, index);
            }
        }
        block.counts = self.counts(index, parts, Scope::Total, timed);
        if self.owner == Owner::Thread {
            block.own_counts = self.counts(index, parts, Scope::Own, timed);
        }
        block
    }

    fn waits(&self, change: &TotalsDelta, index: usize) -> Waits {
        let (seen, shape) = (&change.cpus[index], self.pools.shape);
        let sums = Sums { lanes: change.lanes_of(index, shape), shape, scope: Scope::Total };
        let calls = if self.method.scale { seen.ended() } else { seen.observed } as f64;
        share(calls, seen.observed as f64).map_or_else(Waits::default, |weight| Waits {
            nanoseconds: Wait::ALL.map(|wait| sums.wait(wait) as f64 * weight),
            calls,
        })
    }

    /// What one call has spent, from its `total` in each lane, and the block that it belongs in.
    pub fn call(
        &self,
        cpu: Cpu,
        lanes: &[u64],
        pooled: &Pooled,
        timed: f64,
    ) -> Option<(Option<Cpu>, TargetStats)> {
        let (index, shape) = (self.pools.of_cpu(self.cores, cpu)?, self.pools.shape);
        let mut change = TotalsDelta::default().emptied(self.pools.list.len(), shape);
        (change.cpus[index].calls, change.cpus[index].observed) = (1, 1);
        let sums = &mut change.sums[index * shape.summed_lanes()..];
        sums.iter_mut().zip(lanes).for_each(|(sum, &lane)| *sum = [lane; 2]);
        let mut call = self.block(
            index,
            &[TargetStratum { change: &change, turn: Some(MuxGroup(0)), pooled }],
            timed,
        );
        call.finish(0.0, true);
        // Scaling holds for a sum of many calls, and not for one.
        call.counts.values_mut().filter(|count| count.running() < 1.0).for_each(Count::discard);
        Some((self.pools.list[index].place, call))
    }

    /// Adds the charges for calls in flight. They are corrected like ended calls, but stand for no
    /// other calls.
    fn add_advances(&self, block: &mut TargetStats, index: usize, pooled: &Pooled, timed: f64) {
        let signed = pooled.advances.iter().flatten().zip([1.0, -1.0]);
        for (change, sign) in signed.filter(|(change, _)| change.cpus[index].observed > 0) {
            let part = [TargetStratum { change, turn: Some(MuxGroup(0)), pooled }];
            let scopes = [(Scope::Total, &mut block.counts), (Scope::Own, &mut block.own_counts)];
            for (scope, counts) in scopes {
                for (id, advance) in self.counts(index, &part, scope, timed) {
                    counts.add(id, advance.advanced(sign));
                }
            }
        }
    }

    fn counts(
        &self,
        index: usize,
        parts: &[TargetStratum<'_>],
        scope: Scope,
        timed: f64,
    ) -> Profile<EventId, Count> {
        let (pool, shape) = (&self.pools.list[index], self.pools.shape);
        let due = parts.iter().map(|part| part.change.cpus[index].ended()).sum();
        let events = (0..).map(EventId).zip(self.events);
        let Some(class) = pool.class.map(|class| &self.cores.classes[class]) else {
            // The CPU came online in mid-run, and has no counters yet.
            return events.map(|(id, _)| (id, Count::missed(due, Status::empty()))).collect();
        };
        let missed = |id| {
            Count::missed(due, Status::NOT_SUPPORTED.when(!class.places.starved.contains(&id)))
        };
        let here = events.filter(|(_, event)| event.cpus.contains(pool.cpu));
        let mut counts: Profile<_, _> = here.map(|(id, _)| (id, missed(id))).collect();
        for (place, id) in class.places.events.iter().enumerate() {
            let mut count = Count::default();
            for part in parts {
                let sums = Sums { lanes: part.change.lanes_of(index, shape), shape, scope };
                let of_arguments = (id.zip(part.pooled.arguments))
                    .map_or_else(Bias::default, |(id, arguments)| {
                        of_arguments(&self.events[id.0], arguments)
                    });
                let counter = PoolCounter { pool, class, place, timed, of_arguments };
                count += counter.count(part, index, sums, self.method);
            }
            // Each part has brought the same times, or none if it was out of turn.
            count.raw = pool.with_times(count.raw, place, shape);
            counts.extend(id.map(|id| (id, count)));
        }
        counts
    }
}

/// One counter on the CPUs of one pool.
struct PoolCounter<'a> {
    pool: &'a Pool,
    class: &'a CoreClass,
    place: usize,
    timed: f64,
    of_arguments: Bias,
}

impl PoolCounter<'_> {
    fn count(
        &self,
        part: &TargetStratum<'_>,
        index: usize,
        sums: Sums<'_>,
        method: Method,
    ) -> Count {
        let Self { pool, class, place, timed, of_arguments } = *self;
        let seen = &part.change.cpus[index];
        let runs = |&turn: &MuxGroup| class.places.running_in(turn) >> place & 1 != 0;
        let Some(turn) = part.turn.filter(runs) else {
            let is_always_on = (0..class.places.turns.len()).map(MuxGroup).all(|turn| runs(&turn));
            let due = seen.ended();
            return if is_always_on {
                Count::missed(due, Status::empty())
            } else {
                Count::out_of_turn(due)
            };
        };
        let mut raw = pool.with_times(sums.reading(place), place, sums.shape);
        let mut interrupts = sums.interrupts(place);
        if part.pooled.serves_interrupts {
            raw.count += std::mem::take(&mut interrupts);
        }
        let states = [(BpfStats::Off, 1.0 - timed), (BpfStats::On, timed)];
        let states = states.into_iter().filter(|&(_, share)| share > 0.0);
        let of_arguments = of_arguments.times(seen.observed as f64);
        let bias = states.clone().try_fold(of_arguments, |mut bias, (statistics, share)| {
            let calibration = || class.calibration(statistics, turn);
            for (lane, runs) in sums.probes() {
                bias += calibration()?.bias(lane, place)?.times(runs as f64 * share);
            }
            let mut hooks = part.pooled.unlike_hooks.iter();
            let dearest = hooks
                .try_fold(0.0, |most, &it| Some(calibration()?.whole_bias(it, place)?.max(most)))?;
            bias.noise += dearest * seen.observed as f64 * share;
            // The way into and out of an interrupt is taken to cost no more than its handler.
            if part.pooled.uncalibrated_interrupts >> place & 1 != 0 {
                bias.noise += interrupts as f64 * share;
            }
            Some(bias)
        });
        let measured = Measured {
            raw,
            observed: seen.observed,
            passed_over: if sums.shape.is_sampled { seen.passed_over } else { 0 },
            due: seen.ended(),
            paused: sums.paused(place),
            interrupts,
            bias,
            squares: sums.squares(place),
        };
        let is_stale = states.clone().any(|(statistics, _)| !class.knows(statistics));
        let is_corrected = bias.is_some() && seen.observed > 0 && !method.raw;
        Count::measured(measured, method)
            .doubted(Status::STALE_CALIBRATION.when(is_stale && is_corrected))
    }
}

/// Adds the skipped calls whose CPU is unknown, and returns `unplaced` for [`TargetStats::finish`].
fn add_unplaced(block: &mut TargetStats, parts: &[TargetStratum<'_>]) -> f64 {
    let changes = || parts.iter().map(|part| part.change);
    // Assume that skipped calls match the filter as often as the calls that were seen.
    let skipped = changes().map(|change| change.unattributed).sum::<i64>().max(0) as u64;
    let left_out: u64 = changes().map(|change| change.effort().left_out).sum();
    let likely = share(block.calls as f64, (block.calls + left_out) as f64).unwrap_or(0.0);
    let likely = (likely * skipped as f64).round() as u64;
    block.calls_margin = likely.max(skipped - likely);
    let lost = likely as i64 + changes().map(|change| change.unplaced_lost).sum::<i64>();
    let calls = likely as i64 + changes().map(|change| change.unplaced_calls).sum::<i64>();
    block.calls = block.calls.saturating_add_signed(calls);
    block.lost = block.lost.saturating_add_signed(lost);
    let ended: u64 = changes().flat_map(|change| &change.cpus).map(super::CallCounts::ended).sum();
    share(lost as f64, ended as f64).unwrap_or_else(|| {
        let missed = Count::missed(lost.max(0) as u64, Status::empty());
        block
            .counts
            .values_mut()
            .chain(block.own_counts.values_mut())
            .for_each(|count| *count += missed);
        0.0
    })
}
