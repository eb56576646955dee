//! Runs `stat` on workloads whose answers are known, and compares.

mod bundle;
#[cfg(test)]
mod bundle_tests;
mod judge;
mod memory;
#[cfg(test)]
mod tests;

use std::num::NonZeroU64;

use anyhow::Result;
pub use bundle::Bundle;
pub use judge::{Agreement, SelfTestFigure};
use judge::{Conditions, WorkloadRows};
use memory::WorkloadMemory;

use super::{
    check::{Checks, Id},
    hardware::bound_to,
    own_stat::{self, AGENT, user_target},
};
use crate::{
    event::Pmus,
    perf::SpeCpus,
    probe::trial::workloads::{self, Chain, WalkFunction},
    sys::Topology,
};

const SHORT_CALLS: u64 = 2000;
const WALKS: u64 = 200;
const ROUNDS: NonZeroU64 = NonZeroU64::new(2000).unwrap();
/// A quarter of the smallest L1 data cache.
const L1_BYTES: usize = 4 << 10;

/// Flags that give about 600 samples of each walker's loads. At this period, a sampled load has
/// long finished when SPE picks the next operation, and no CPU fills the ring between two drains.
const SPE_FLAGS: [&str; 3] = ["--mem", "--spe-period=16384", "--spe-buffer=256K"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "kebab-case")]
pub enum Workload {
    Short,
    #[display("l1-loop")]
    L1Loop,
    Chase,
}

impl Workload {
    const ALL: [Self; 3] = [Self::Short, Self::L1Loop, Self::Chase];

    fn code(self) -> *const () {
        match self {
            Self::Short => workloads::short as *const (),
            Self::L1Loop => WalkFunction::Near.code(),
            Self::Chase => WalkFunction::Far.code(),
        }
    }
}

pub struct Results {
    /// The arguments of `stat`, if it ran. Its targets are the workloads, in their order.
    pub arguments: Option<Vec<String>>,
    /// Why `stat` failed, if it did.
    pub error: Option<String>,
    /// The size of the largest cache that sysfs shows.
    pub cache_bytes: Option<u64>,
    pub chase_bytes: u64,
    pub comparisons: Vec<SelfTestFigure>,
}

pub fn run(checks: &Checks) -> Result<Results> {
    let memory = WorkloadMemory::of_host();
    let counts = checks.require(&[Id::Uprobes, Id::Stat]);
    let after = |ids| counts.and(checks.require(ids));
    let conditions = Conditions {
        counts,
        cycles: after(&[Id::Pmu]),
        instructions: after(&[Id::PmuInstructions]),
        levels: after(&[Id::SpeSampling, Id::KptrRestrict]),
        knows_sources: checks.passed(Id::SpeDataSources),
        outgrows_caches: memory.outgrows_caches(),
    };
    // Only SPE can tell where the chase's loads come from.
    let is_large = conditions.levels.is_ok() && conditions.outgrows_caches;
    let chase_bytes = if is_large { memory.chase_bytes() } else { L1_BYTES as u64 };
    let arguments = counts.ok().map(|()| arguments(conditions, chase_bytes)).transpose()?;
    let (rows, error) = match arguments.as_deref().map(own_stat::run) {
        Some(Err(error)) => (Vec::new(), Some(format!("{error:#}"))),
        rows => (rows.and_then(Result::ok).unwrap_or_default(), None),
    };
    let comparisons = judge::compare(&WorkloadRows::new(&rows), conditions);
    Ok(Results { arguments, error, cache_bytes: memory.cache_bytes, chase_bytes, comparisons })
}

fn arguments(conditions: Conditions, chase_bytes: u64) -> Result<Vec<String>> {
    let mut arguments = Vec::new();
    for workload in Workload::ALL {
        arguments.extend(["-u".to_owned(), user_target(workload.code())?]);
    }
    // With `:u`, interrupts add nothing to a call's counts.
    let events = match (conditions.cycles, conditions.instructions) {
        (Ok(()), Ok(())) => "cycles:u,instructions:u",
        (Ok(()), Err(_)) => "cycles:u",
        (Err(_), _) => "cpu-clock",
    };
    let spe = if conditions.levels.is_ok() { &SPE_FLAGS[..] } else { &["--no-mem"] };
    let workload = ["--", AGENT, "doctor", &format!("--workload={chase_bytes}")];
    arguments.extend(["-e", events].iter().chain(spe).chain(&workload).map(|&it| it.to_owned()));
    Ok(arguments)
}

/// The command that the self-test counts.
pub fn work(chase_bytes: usize) -> Result<()> {
    let online = Topology::of_host()?.online;
    let spe = SpeCpus::find(&Pmus::of_host()?, &online);
    // On one CPU, the caches stay warm, and the memory is that of its own socket.
    bound_to(&spe.map_or(online, |spe| spe.cpus()), |_| {
        (0..SHORT_CALLS).for_each(|_| workloads::short());
        for (walker, bytes) in [(WalkFunction::Near, L1_BYTES), (WalkFunction::Far, chase_bytes)] {
            let mut chain = Chain::new(bytes)?;
            (0..WALKS).for_each(|_| chain.walk(walker, ROUNDS));
        }
        Ok(())
    })
}
