//! Which CPUs the host has.

use std::{fs, path::Path};

use anyhow::{Result, ensure};

use crate::base::{Cpu, CpuGroups, CpuSet};

/// Which CPUs are reported together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    Cpu,
    Core,
    Socket,
    Node,
}

impl Aggregation {
    /// Groups `cpus`, under the names that perf gives.
    pub fn groups(self, cpus: &CpuSet) -> CpuGroups {
        // The kernel writes -1 or nothing where the firmware does not say.
        let id = |cpu, name| {
            cpu_file(cpu, &format!("topology/{name}_id"))
                .and_then(|it| it.trim().parse().ok())
                .unwrap_or(0u32)
        };
        let node = |cpu| {
            let entries = fs::read_dir(format!("/sys/devices/system/cpu/cpu{cpu}"))
                .into_iter()
                .flatten()
                .flatten();
            let mut numbers = entries
                .filter_map(|it| it.file_name().to_str()?.strip_prefix("node")?.parse().ok());
            numbers.next().unwrap_or(0u32)
        };
        let socket = |cpu| format!("S{}", id(cpu, "physical_package"));
        let named = |kind, name: &dyn Fn(Cpu) -> String| {
            CpuGroups::new(kind, cpus.iter().map(|cpu| (cpu, name(cpu))))
        };
        match self {
            Self::Cpu => CpuGroups::default(),
            Self::Core => named("core", &|cpu| {
                format!("{}-D{}-C{}", socket(cpu), id(cpu, "die"), id(cpu, "core"))
            }),
            Self::Socket => named("socket", &socket),
            Self::Node => named("node", &|cpu| format!("N{}", node(cpu))),
        }
    }
}

/// A file below a CPU's directory in sysfs.
pub fn cpu_file(cpu: Cpu, name: &str) -> Option<String> {
    fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/{name}")).ok()
}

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
