//! CPUs and sets of them, in the kernel's list syntax.

use std::{collections::BTreeSet, fmt, fs, path::Path, str::FromStr};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

/// Far above any kernel's `NR_CPUS`. It keeps a mistyped range from filling memory.
const MAX_CPU: u32 = 65_535;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    derive_more::Display,
    Serialize,
    Deserialize,
)]
pub struct Cpu(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(BTreeSet<Cpu>);

impl CpuSet {
    pub fn read(path: &Path) -> Result<Self> {
        let list =
            fs::read_to_string(path).map_err(anyhow::Error::from).and_then(|list| list.parse());
        list.with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn iter(&self) -> impl Iterator<Item = Cpu> + '_ {
        self.0.iter().copied()
    }

    /// The highest CPU number plus one, or 0 if the set is empty.
    pub fn end(&self) -> u32 {
        self.iter().last().map_or(0, |last| last.0 + 1)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, cpu: Cpu) -> bool {
        self.0.contains(&cpu)
    }

    pub fn insert(&mut self, cpu: Cpu) {
        self.0.insert(cpu);
    }

    #[must_use]
    pub fn within(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }
}

impl FromIterator<Cpu> for CpuSet {
    fn from_iter<I: IntoIterator<Item = Cpu>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl FromStr for CpuSet {
    type Err = anyhow::Error;

    fn from_str(ranges: &str) -> Result<Self> {
        let mut cpus = BTreeSet::new();
        for range in ranges.split(',').map(str::trim).filter(|range| !range.is_empty()) {
            let number = |text: &str| {
                let number = text.trim().parse().ok().filter(|&number| number <= MAX_CPU);
                number.ok_or_else(|| anyhow!("{range:?} is no CPU or range; write them like 0,4-7"))
            };
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (number(first)?, number(last)?);
            ensure!(first <= last, "the range {range} runs backwards; write {last}-{first}");
            cpus.extend((first..=last).map(Cpu));
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<_> = self.iter().collect();
        let ranges = cpus.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&ranges.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_typed_and_printed_as_the_kernel_does() {
        let set: CpuSet = " 7, 0-2 ,4 - 5,1,\n".parse().unwrap();
        assert_eq!(set.to_string(), "0-2,4-5,7");
    }

    #[test]
    fn bad_lists_are_refused() {
        for list in ["a", "3-1", "-1", "1-", "0-4000000000", "0 1"] {
            assert!(list.parse::<CpuSet>().is_err(), "{list}");
        }
    }
}
