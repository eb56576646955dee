//! The events and metrics of one kind of CPU, from `tables.toml`.

use std::{collections::BTreeMap, iter, sync::LazyLock};

use indexmap::IndexMap;
use regex_lite::Regex;
use serde::Deserialize;

use super::ratios::RATIOS;

pub const TOPDOWN: &str = "topdown";
const ANY_CPU: &str = "any CPU";

/// All names are in lower case.
#[derive(Clone, Debug, Default)]
pub struct CpuTable {
    pub name: String,
    /// Each event's terms, as in sysfs.
    pub events: BTreeMap<String, String>,
    /// Every metric that can be named, and the formulas that are only parts of others.
    pub definitions: IndexMap<String, MetricDefinition>,
    pub never_zero: Vec<String>,
    /// Why a CPU that is known has no top-down split.
    pub lacks_topdown: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricDefinition {
    /// `None` if this CPU has none.
    pub formula: Option<String>,
    pub unit: String,
    pub groups: Vec<String>,
    /// Empty for a formula that is only a part of others.
    pub about: String,
    /// What the formula's value is multiplied by, where that is not 1.
    pub scale: Option<f64>,
    /// What the short names in the formula stand for.
    pub aliases: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredTables {
    metrics: IndexMap<String, MetricDefinition>,
    cpus: IndexMap<String, StoredTable>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StoredTable {
    identity: Option<String>,
    extends: Option<String>,
    events: BTreeMap<String, u64>,
    formulas: IndexMap<String, String>,
    never_zero: Vec<String>,
    lacks_topdown: Option<String>,
}

static STORED: LazyLock<StoredTables> = LazyLock::new(|| {
    toml::from_str(include_str!("tables.toml")).expect("a test has read the tables")
});

impl CpuTable {
    /// The table for a [`super::cpu_model::identity`], or else the one of generic events.
    pub fn of(identity: Option<&str>) -> Self {
        let matches = |pattern: &str| {
            let pattern =
                Regex::new(&format!("^({pattern})$")).expect("a test has read the tables");
            identity.is_some_and(|it| pattern.is_match(it))
        };
        let found = STORED.cpus.iter().find(|(_, it)| it.identity.as_deref().is_some_and(matches));
        let name = found.map_or(ANY_CPU, |(name, _)| name);
        let line = iter::successors(Some(&STORED.cpus[name]), |it| {
            Some(&STORED.cpus[it.extends.as_ref()?])
        });
        let mut table =
            Self { name: name.to_owned(), definitions: STORED.metrics.clone(), ..Self::default() };
        for stored in line.collect::<Vec<_>>().into_iter().rev() {
            table.events.extend(
                stored
                    .events
                    .iter()
                    .map(|(name, code)| (name.clone(), format!("config={code:#x}"))),
            );
            for (name, formula) in &stored.formulas {
                table.definitions.entry(name.clone()).or_default().formula = Some(formula.clone());
            }
            table.never_zero.extend_from_slice(&stored.never_zero);
            table.lacks_topdown.clone_from(&stored.lacks_topdown);
        }
        table.definitions.extend(RATIOS.iter().map(|ratio| {
            let unit = if ratio.is_percentage { "%" } else { "" }.to_owned();
            let (formula, about) = (Some(ratio.text.clone()), ratio.caption.clone());
            (
                ratio.name.clone(),
                MetricDefinition { formula, unit, about, ..MetricDefinition::default() },
            )
        }));
        table.definitions.values_mut().for_each(|it| it.scale = (it.unit == "%").then_some(100.0));
        table
    }

    pub fn is_generic(&self) -> bool {
        self.name == ANY_CPU
    }

    /// The metrics that `-M` takes on this CPU.
    pub fn metrics(&self) -> impl Iterator<Item = (&String, &MetricDefinition)> {
        self.definitions.iter().filter(|(_, it)| !it.about.is_empty())
    }
}
