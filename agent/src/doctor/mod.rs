//! Tries all that `stat` needs on the agent's own idle targets, and explains what fails.

mod access;
mod cause;
mod check;
mod diagnose;
mod examiner;
mod facts;
mod hardware;
mod hooks;
mod own_stat;
pub mod print;
pub mod self_test;
mod verdict;

use std::fs;

use anyhow::Result;
#[cfg(test)]
pub use check::Id;
pub use check::{Check, CheckOutcome, Checks};
use examiner::{Examiner, borrowed};
use facts::Facts;
use self_test::SelfTestFigure;
pub use verdict::Verdict;

use crate::{
    event::{Event, Pmus, Resolver},
    sys::{Topology, tracefs},
};

pub struct Examination {
    /// The kernel's release, for whoever reads a report. No check depends on it.
    pub kernel: String,
    pub architecture: &'static str,
    pub checks: Checks,
    pub self_test: Option<self_test::Results>,
}

impl Examination {
    pub fn of_host(with_self_test: bool) -> Result<Self> {
        let host = ExaminedHost::find()?;
        let mut examiner = Examiner { facts: Facts::of_host(), checks: Checks::default() };
        let idle = access::examine(&mut examiner, &host);
        hooks::examine(&mut examiner, &host, borrowed(&idle));
        hardware::examine(&mut examiner, &host);
        own_stat::examine(&mut examiner, borrowed(&idle));
        let checks = examiner.checks;
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        Ok(Self {
            kernel: release.trim().to_owned(),
            architecture: std::env::consts::ARCH,
            self_test: with_self_test.then(|| self_test::run(&checks)).transpose()?,
            checks,
        })
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::of(&self.checks)
    }

    pub fn exit_status(&self) -> u8 {
        let mut comparisons = self.self_test.iter().flat_map(|results| &results.comparisons);
        self.verdict().exit_status(comparisons.any(SelfTestFigure::has_failed))
    }
}

struct ExaminedHost {
    topology: Topology,
    pmus: Pmus,
    /// An event that every host has.
    clock: Event,
}

impl ExaminedHost {
    fn find() -> Result<Self> {
        let (topology, pmus) = (Topology::of_host()?, Pmus::of_host()?);
        let clock = resolve("cpu-clock", &pmus, &topology)?.remove(0);
        Ok(Self { topology, pmus, clock })
    }

    /// Resolves `name` to one event for each kind of core.
    fn events(&self, name: &str) -> Result<Vec<Event>> {
        resolve(name, &self.pmus, &self.topology)
    }
}

fn resolve(name: &str, pmus: &Pmus, topology: &Topology) -> Result<Vec<Event>> {
    let tracefs = tracefs::likely_root();
    Ok(Resolver { pmus, cpus: &topology.online, tracefs }.resolve(&[name])?.events)
}
