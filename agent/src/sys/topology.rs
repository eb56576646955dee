//! Which CPUs the host has.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::base::CpuSet;

/// The host's CPUs.
#[derive(Clone, Debug)]
pub struct Topology {
    /// Per-CPU maps have one value for each of these, in order.
    pub possible: CpuSet,
    pub online: CpuSet,
}

impl Topology {
    pub fn of_host() -> Result<Self> {
        let possible = CpuSet::read(Path::new("/sys/devices/system/cpu/possible"))?;
        Ok(Self { possible, online: Self::online()? })
    }

    pub fn online() -> Result<CpuSet> {
        CpuSet::read(Path::new("/sys/devices/system/cpu/online"))
    }

    /// The CPUs of `-C`, or else all that are online.
    pub fn choose(&self, named: Option<&CpuSet>) -> Result<CpuSet> {
        let online = &self.online;
        let cpus = named.unwrap_or(online);
        let absent = cpus.without(online);
        ensure!(!cpus.is_empty(), "-C names no CPU; choose among {online}");
        ensure!(
            absent.is_empty(),
            "-C names CPUs that are not online ({absent}); choose among {online}"
        );
        Ok(cpus.clone())
    }
}
