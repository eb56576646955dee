//! CPUs that are reported together, such as those of a socket.

use std::collections::BTreeMap;

use super::cpus::Cpu;

/// A group goes by its first CPU. A CPU that is in none is reported by itself.
#[derive(Clone, Debug, Default)]
pub struct CpuGroups {
    /// Such as `socket`, or empty if no CPU is in a group.
    pub kind: &'static str,
    firsts: BTreeMap<Cpu, Cpu>,
    /// Each group's name and size.
    groups: BTreeMap<Cpu, (String, usize)>,
}

impl CpuGroups {
    /// Groups the CPUs that have the same name.
    pub fn new(kind: &'static str, named: impl Iterator<Item = (Cpu, String)>) -> Self {
        let (mut all, mut by_name) = (Self { kind, ..Self::default() }, BTreeMap::new());
        for (cpu, name) in named {
            let first = *by_name.entry(name.clone()).or_insert(cpu);
            all.firsts.insert(cpu, first);
            all.groups.entry(first).or_insert((name, 0)).1 += 1;
        }
        all
    }

    pub fn first_of(&self, cpu: Cpu) -> Cpu {
        self.firsts.get(&cpu).copied().unwrap_or(cpu)
    }

    /// The name and the size of the group that goes by `first`.
    pub fn get(&self, first: Cpu) -> Option<(&str, usize)> {
        self.groups.get(&first).map(|(name, size)| (&**name, *size))
    }

    /// How many places `cpus` CPUs are reported in.
    pub fn places(&self, cpus: usize) -> usize {
        cpus.saturating_sub(self.firsts.len()) + self.groups.len()
    }

    /// Such as `CPU 3` or `socket S0`.
    pub fn describe(&self, first: Cpu) -> String {
        self.get(first)
            .map_or_else(|| format!("CPU {first}"), |(name, _)| format!("{} {name}", self.kind))
    }
}
