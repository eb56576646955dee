//! PMUs, as sysfs describes them.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result, bail, ensure};

use super::{Config, Unit, cpu_model, table::CpuTable, vendor::VendorFile};
use crate::{
    base::{Cpu, CpuSet},
    sys::Topology,
};

/// The suffixes of the files in `events/` that hold an event's properties.
const PROPERTY_SUFFIXES: [&str; 4] = [".scale", ".unit", ".per-pkg", ".snapshot"];

pub struct Pmus {
    readable: Vec<Pmu>,
    /// The name and error of each unreadable PMU. Only an event that needs one fails.
    unreadable: Vec<(String, String)>,
}

impl Pmus {
    pub fn of_host() -> Result<Self> {
        let mut pmus = Self::read(Path::new("/sys/bus/event_source/devices"))?;
        pmus.identify(|pmu| {
            cpu_model::identity(pmu.serves(&Topology::online().ok()?).iter().next()?, &pmu.name)
        });
        Ok(pmus)
    }

    /// Gives each core PMU its model, and so its table.
    pub(super) fn identify(&mut self, identity: impl Fn(&Pmu) -> Option<String>) {
        self.readable
            .iter_mut()
            .filter(|pmu| pmu.is_core)
            .for_each(|pmu| pmu.identity = identity(pmu));
    }

    /// Adds the events and metrics of vendors' files to the tables.
    pub fn with_files(mut self, paths: &[PathBuf]) -> Result<Self> {
        let is_only = self.cores().count() == 1;
        for path in paths {
            let mut add = || {
                let (file, mut count) = (VendorFile::read(path)?, 0);
                for pmu in self.readable.iter_mut().filter(|pmu| pmu.is_core) {
                    let mut table = pmu.table().clone();
                    count +=
                        file.add_to(&mut table, &pmu.name, is_only, pmu.identity.as_deref())?;
                    pmu.table = table.into();
                }
                ensure!(
                    count > 0,
                    "it has no event or metric for this host's core PMUs; name the file of this CPU's model, and on a hybrid CPU one of perf's"
                );
                Ok(())
            };
            add().with_context(|| format!("cannot use --event-file {}", path.display()))?;
        }
        Ok(self)
    }

    pub fn read(root: &Path) -> Result<Self> {
        ensure!(root.is_dir(), "{} is missing: mount sysfs, on a kernel with perf", root.display());
        let mut pmus = Self { readable: Vec::new(), unreadable: Vec::new() };
        for name in file_names(root) {
            match Pmu::read(root, name.clone()) {
                Ok(pmu) => pmus.readable.push(pmu),
                // Without a core PMU, the calls on some CPUs would go uncounted.
                Err(error) if is_core(&root.join(&name)) => return Err(error),
                Err(error) => pmus.unreadable.push((name, error.to_string())),
            }
        }
        Ok(pmus)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pmu> {
        self.readable.iter()
    }

    /// Fails if [`Self::named`] lacks a PMU because sysfs describes it wrongly.
    pub fn require_readable(&self, name: &str) -> Result<()> {
        let broken = self.unreadable.iter().find(|(own, _)| own == name || family(own) == name);
        broken.map_or(Ok(()), |(_, cause)| bail!("{cause}; see what dmesg says of its driver"))
    }

    /// The core PMUs. A hybrid CPU has more than one.
    pub fn cores(&self) -> impl Iterator<Item = &Pmu> {
        self.iter().filter(|pmu| pmu.is_core)
    }

    /// Which of [`Self::cores`] names this CPU, if any does.
    pub fn core_of(&self, cpu: Cpu) -> Option<usize> {
        self.cores().position(|pmu| pmu.cpus.as_ref().is_some_and(|cpus| cpus.contains(cpu)))
    }

    /// The PMU of this name, or else all that are called `name_N`.
    pub fn named(&self, name: &str) -> Vec<&Pmu> {
        match self.iter().find(|pmu| pmu.name == name) {
            Some(pmu) => vec![pmu],
            None => self.iter().filter(|pmu| family(&pmu.name) == name).collect(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Pmu {
    pub name: String,
    /// The `type` of `perf_event_attr`.
    pub kind: u32,
    pub is_core: bool,
    /// The CPUs on which its events can be opened, or `None` for all.
    pub cpus: Option<CpuSet>,
    directory: PathBuf,
    /// A core PMU's model, and its table, which most runs never need.
    identity: Option<String>,
    table: OnceLock<CpuTable>,
}

/// An event that a PMU's driver names.
pub struct PmuAlias {
    pub terms: String,
    pub unit: Unit,
}

impl Pmu {
    pub const SPE: &str = "arm_spe";

    fn read(root: &Path, name: String) -> Result<Self> {
        let directory = root.join(&name);
        let kind = read_line(&directory.join("type")).and_then(|text| text.parse().ok());
        let path =
            ["cpus", "cpumask"].iter().map(|file| directory.join(file)).find(|path| path.exists());
        // Some drivers print this for a die whose CPUs are all offline.
        let is_nowhere = |path: &Path| read_line(path).is_some_and(|text| text == "-1");
        let read = |path| if is_nowhere(path) { Ok(CpuSet::default()) } else { CpuSet::read(path) };
        Ok(Self {
            kind: kind.with_context(|| format!("cannot read the type of the PMU {name}"))?,
            is_core: is_core(&directory),
            cpus: path.as_deref().map(read).transpose()?,
            name,
            directory,
            identity: None,
            table: OnceLock::new(),
        })
    }

    pub fn table(&self) -> &CpuTable {
        self.table.get_or_init(|| CpuTable::of(self.identity.as_deref()))
    }

    pub fn is_spe(&self) -> bool {
        family(&self.name) == Self::SPE
    }

    /// Whether this is an uncore PMU, of a package or device, which no call can be charged with.
    pub fn is_shared(&self) -> bool {
        !self.is_core && !self.is_spe() && self.cpus.is_some()
    }

    /// The part of `cpus` that this PMU serves.
    pub fn serves(&self, cpus: &CpuSet) -> CpuSet {
        self.cpus.as_ref().map_or_else(|| cpus.clone(), |own| own.within(cpus))
    }

    pub fn capability(&self, name: &str) -> Option<u64> {
        let text = read_line(&self.directory.join("caps").join(name))?;
        text.strip_prefix("0x")
            .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16))
            .ok()
    }

    /// The files that describe this PMU, each with its path from the directory of all PMUs.
    pub fn description(&self) -> Vec<(String, String)> {
        let below = ["caps", "events", "format"].into_iter().flat_map(|folder| {
            file_names(&self.directory.join(folder))
                .into_iter()
                .map(move |it| format!("{folder}/{it}"))
        });
        let files = ["type", "cpus", "cpumask"].map(str::to_owned).into_iter().chain(below);
        let read =
            |file| Some((format!("{}/{file}", self.name), read_line(&self.directory.join(file))?));
        files.filter_map(read).collect()
    }

    pub fn field_names(&self) -> Vec<String> {
        file_names(&self.directory.join("format"))
    }

    /// The events that the driver names, and then those of the table.
    pub fn alias_names(&self) -> Vec<String> {
        let (mut names, table) = (self.names_in_sysfs(), self.is_core.then(|| self.table()));
        let more =
            table.into_iter().flat_map(|it| it.events.keys()).filter(|it| !names.contains(it));
        names.extend(more.cloned().collect::<Vec<_>>());
        names
    }

    fn names_in_sysfs(&self) -> Vec<String> {
        let mut names = file_names(&self.directory.join("events"));
        names.retain(|name| !PROPERTY_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)));
        names
    }

    pub fn alias(&self, name: &str) -> Option<PmuAlias> {
        let Some(name) =
            self.names_in_sysfs().into_iter().find(|known| known.eq_ignore_ascii_case(name))
        else {
            let terms = self.is_core.then(|| self.table().events.get(&name.to_lowercase()))??;
            return Some(PmuAlias { terms: terms.clone(), unit: Unit::Count });
        };
        let file = |suffix| read_line(&self.directory.join(format!("events/{name}{suffix}")));
        let unit = match (file(".unit"), file(".scale").and_then(|text| text.parse().ok())) {
            (None, None) => Unit::Count,
            (name, scale) => {
                Unit::Scaled { name: name.unwrap_or_default(), scale: scale.unwrap_or(1.0) }
            }
        };
        Some(PmuAlias { terms: file("")?, unit })
    }

    /// Stores `value` in the bits that the format field `name` occupies.
    pub fn set_field(&self, config: &mut Config, name: &str, value: u64) -> Result<()> {
        let names = self.field_names();
        let Some(name) = names.iter().find(|known| known.eq_ignore_ascii_case(name)) else {
            bail!("{} has no term {name:?}; it has: {}", self.name, names.join(", "));
        };
        let (word, bits) = read_line(&self.directory.join("format").join(name))
            .and_then(|format| parse_format(&format))
            .with_context(|| format!("cannot use the format of {}'s term {name}", self.name))?;
        let most = u64::MAX >> (64 - bits.len());
        ensure!(value <= most, "{name} is at most {most} ({most:#x}), not {value}");
        for (from, to) in bits.into_iter().enumerate() {
            config[word] = config[word] & !(1 << to) | (value >> from & 1) << to;
        }
        Ok(())
    }
}

/// The name without an instance number.
fn family(name: &str) -> &str {
    let numbered = name.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok());
    numbered.map_or(name, |(family, _)| family)
}

fn is_core(directory: &Path) -> bool {
    directory.ends_with("cpu") || directory.join("cpus").exists()
}

/// The index in a [`Config`] of `config`, `config1` and so on.
pub fn config_word(name: &str) -> Option<usize> {
    ["config", "config1", "config2", "config3", "config4"].iter().position(|word| *word == name)
}

/// Reads `config1:0-7,32` as a word and its bits, lowest first.
fn parse_format(format: &str) -> Option<(usize, Vec<u32>)> {
    let (word, bits) = format.split_once(':')?;
    // Bits are listed as CPUs are.
    let bits: Vec<_> = bits.parse::<CpuSet>().ok()?.iter().map(|bit| bit.0).collect();
    (*bits.last()? < 64).then_some((config_word(word)?, bits))
}

fn read_line(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

/// The sorted names in a directory, or none if it cannot be read.
fn file_names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
