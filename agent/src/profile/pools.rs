//! Adds up the CPUs whose readings are to be corrected and scaled alike, which is usually all.

use std::{collections::BTreeMap, time::Duration};

use agent_common::{Reading, threads::Shape};

use super::{
    CallCounts, Cores, Effort, ProbeCost, Strata, Stratum, TotalsDelta,
    change::add_lanes,
    long_calls::{Advances, Spent},
};
use crate::base::{Cpu, CpuGroups, CpuSet};

/// Which CPUs are reported, and how.
pub struct CpuView {
    pub cpus: CpuSet,
    /// Whether `cpus` stands for all, so that calls on any other CPU belong in the report too.
    pub whole_host: bool,
    /// `None` if all CPUs are added up.
    pub apart: Option<CpuGroups>,
}

/// The deltas of each CPU's counters, as user space reads them. `None` for an unreadable counter.
pub type Times = BTreeMap<Cpu, Vec<Option<Reading>>>;

pub struct Pools {
    pub(super) list: Vec<Pool>,
    /// Each possible CPU's index in `list`, in the order of the maps. `None` if it is not reported.
    of_cpus: Vec<Option<usize>>,
    pub(super) shape: Shape,
}

pub(super) struct Pool {
    /// The pool's first CPU.
    pub cpu: Cpu,
    pub place: Option<Cpu>,
    pub class: Option<usize>,
    /// Whether the pool is reported even without calls.
    pub is_named: bool,
    /// Each counter's enabled and running times, unless the probes read those themselves.
    pub times: Vec<Reading>,
}

/// One target's readings for an interval, summed by pool.
#[derive(Default)]
pub struct Pooled {
    /// The `cpus` of each [`TotalsDelta`] in here are indexed by pool, not by CPU.
    pub(super) strata: Strata,
    pub(super) in_flight: Option<Vec<u64>>,
    /// What calls in flight have gained, and what is repaid, as if those were calls that had ended.
    pub(super) advances: Option<[TotalsDelta; 2]>,
    /// See [`super::Ledger::lacks_frames`].
    pub lacks_frames: bool,
    /// Whether the target's job is to call interrupt handlers, whose events it then keeps.
    pub serves_interrupts: bool,
    /// A bit for each counter that keeps an unknown cost of entering and leaving each interrupt.
    pub uncalibrated_interrupts: u32,
    /// How many arguments the target's trampoline saves, if it has one.
    pub arguments: Option<u32>,
    /// The hooks at the ends of a span, if they are of unlike kinds. It then holds an unknown part of each.
    pub unlike_hooks: Vec<usize>,
    /// One entry per possible CPU.
    pub cpus: Vec<Activity>,
}

#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub effort: Effort,
    /// The calls that SPE's windows stand for.
    pub windowed: u64,
}

impl Pooled {
    pub fn effort(&self) -> Effort {
        let mut sum = Effort::default();
        self.cpus.iter().for_each(|cpu| sum += cpu.effort);
        sum
    }

    /// Adds the probes' nanoseconds to each CPU's entry in `times`. `costs` is indexed by class.
    pub fn add_probe_time(&self, cores: &Cores, costs: &[ProbeCost], times: &mut [f64]) {
        for ((time, activity), (_, class)) in times.iter_mut().zip(&self.cpus).zip(&cores.cpus) {
            *time += costs.get(class.unwrap_or(0)).map_or(0.0, |cost| cost.of(activity.effort));
        }
    }

    /// Whether `seen` holds for any stratum of any pool.
    pub fn has(&self, seen: impl Fn(&CallCounts) -> bool) -> bool {
        self.strata.0.values().flat_map(|(change, _)| &change.cpus).any(seen)
    }

    /// The sum of all strata.
    pub fn whole(&self) -> TotalsDelta {
        let mut whole = TotalsDelta::default();
        self.strata.0.values().for_each(|(change, _)| whole += change);
        whole
    }

    pub fn may_join_calls(&self) -> bool {
        self.strata.0.values().any(|(change, _)| change.may_join_calls)
    }

    pub fn has_dropped_pairs(&self) -> bool {
        self.strata.0.values().any(|(change, _)| change.has_dropped_pairs)
    }
}

impl Pool {
    /// Fills in the whole interval's enabled and running times, if the probes read none.
    pub fn with_times(&self, reading: Reading, place: usize, shape: Shape) -> Reading {
        if shape.is_timed { reading } else { Reading { count: reading.count, ..self.times[place] } }
    }
}

impl CpuView {
    /// The block that a CPU's calls belong in, if they are reported.
    pub fn place_of(&self, cpu: Cpu) -> Option<Option<Cpu>> {
        (self.whole_host || self.cpus.contains(cpu))
            .then_some(self.apart.as_ref().map(|it| it.first_of(cpu)))
    }
}

impl Pools {
    pub fn new(cores: &Cores, view: &CpuView, shape: Shape, times: &Times) -> Self {
        let (mut list, mut indices) = (Vec::<Pool>::new(), BTreeMap::new());
        let mut pool_of = |&(cpu, class): &(Cpu, Option<usize>)| {
            let (place, is_named) = (view.place_of(cpu)?, view.cpus.contains(cpu));
            let times =
                times.get(&cpu).into_iter().flatten().map(|times| times.unwrap_or_default());
            // Each CPU that is multiplexed is scaled by itself.
            let is_apart =
                shape.is_timed || times.clone().any(|times| times.running != times.enabled);
            let ran: Vec<_> = times.clone().map(|times| times.running > 0).collect();
            let key = (place, class, is_named, is_apart.then_some(cpu), ran);
            let index = *indices.entry(key).or_insert_with(|| {
                let times = vec![Reading::default(); shape.events];
                list.push(Pool { cpu, place, class, is_named, times });
                list.len() - 1
            });
            list[index].times.iter_mut().zip(times).for_each(|(sum, times)| *sum += times);
            Some(index)
        };
        let of_cpus = cores.cpus.iter().map(&mut pool_of).collect();
        Self { list, of_cpus, shape }
    }

    /// Sums by pool the finished strata, the one that is ending, and each CPU's calls in flight.
    pub fn pool(
        &self,
        earlier: &Strata,
        last: (Stratum, &TotalsDelta, Duration),
        in_flight: Option<impl Iterator<Item = u64>>,
    ) -> Pooled {
        let cpus = vec![Activity::default(); self.of_cpus.len()];
        let mut pooled = Pooled { cpus, ..Pooled::default() };
        let width = self.shape.summed_lanes();
        let earlier = earlier.0.iter().map(|(&stratum, (change, time))| (stratum, change, *time));
        for (stratum, change, duration) in earlier.chain([last]) {
            let mut sum = change.emptied(self.list.len(), self.shape);
            let rows = change.cpus.iter().zip(change.sums.chunks_exact(width));
            for ((seen, lanes), (activity, &pool)) in
                rows.zip(pooled.cpus.iter_mut().zip(&self.of_cpus))
            {
                activity.effort += seen.effort;
                activity.windowed += if stratum.every.is_some() { seen.windowed } else { 0 };
                if let Some(pool) = pool.filter(|_| !seen.is_idle()) {
                    sum.cpus[pool] += *seen;
                    add_lanes(&mut sum.sums[pool * width..], lanes);
                }
            }
            if stratum.every.is_some() {
                pooled.strata.add(stratum, &sum, duration);
            }
        }
        pooled.in_flight = in_flight.map(|cpus| {
            let mut pools = vec![0; self.list.len()];
            for (calls, pool) in
                cpus.zip(&self.of_cpus).filter_map(|(calls, &pool)| Some((calls, pool?)))
            {
                pools[pool] += calls;
            }
            pools
        });
        pooled
    }

    /// The index of a CPU's pool, if it is reported.
    pub(super) fn of_cpu(&self, cores: &Cores, cpu: Cpu) -> Option<usize> {
        self.of_cpus[cores.cpus.binary_search_by_key(&cpu, |&(cpu, _)| cpu).ok()?]
    }

    pub fn add_advances(&self, pooled: &mut Pooled, advances: Advances, cores: &Cores) {
        let pool = |calls: Vec<Spent>| {
            let mut sum = TotalsDelta::default().emptied(self.list.len(), self.shape);
            for Spent { cpu, lanes } in calls {
                if let Some(pool) = self.of_cpu(cores, cpu) {
                    sum.cpus[pool].observed += 1;
                    add_lanes(&mut sum.sums[pool * self.shape.summed_lanes()..], &lanes);
                }
            }
            sum
        };
        pooled.advances = Some([advances.gained, advances.repaid].map(pool));
    }
}
