//! Reads a vendor's JSON file of events or metrics: Arm's, Intel's, or one in the form of perf's.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::table::{CpuTable, MetricDefinition};

const LARGEST_FILE: u64 = 16 << 20;
/// Each field of an event, and its term in sysfs.
const TERMS: [(&str, &str); 7] = [
    ("EventCode", "event"),
    ("UMask", "umask"),
    ("CounterMask", "cmask"),
    ("Invert", "inv"),
    ("EdgeDetect", "edge"),
    ("AnyThread", "any"),
    ("Equal", "eq"),
];
/// Intel's further registers, by their numbers.
const REGISTERS: [(u64, &str); 4] =
    [(0x1a6, "offcore_rsp"), (0x1a7, "offcore_rsp"), (0x3f6, "ldlat"), (0x3f7, "frontend")];
/// Intel lists these for fixed counters, under codes that Linux does not take.
const FIXED: [(&str, &str); 3] = [
    ("inst_retired.any", "event=0xc0"),
    ("cpu_clk_unhalted.thread", "event=0x3c"),
    ("cpu_clk_unhalted.core", "event=0x3c"),
];

pub struct VendorFile(Value);

impl VendorFile {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))?;
        ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is larger than 16 MiB");
        let text =
            String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8; save it as that"))?;
        let value = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        value.map(Self).map_err(|error| {
            anyhow!("it is not JSON ({error}); save the file itself, and not a page that shows it")
        })
    }

    /// Adds what is meant for a core PMU, and returns how many entries those are. An entry that names
    /// no PMU is meant for the only one.
    pub fn add_to(
        &self,
        table: &mut CpuTable,
        pmu: &str,
        is_only: bool,
        identity: Option<&str>,
    ) -> Result<usize> {
        let (events, metrics) = if let Some(product) = self.0.get("product_configuration") {
            let part =
                number(&product["part_num"]).context("it does not say which core it is for")?;
            let is_ours = identity.and_then(|it| it.get(6..9)) == Some(&format!("{part:03x}"));
            if is_ours { self.of_arm() } else { Default::default() }
        } else {
            let lists = [&self.0, &self.0["Events"], &self.0["Metrics"]];
            let is_ours =
                |entry: &&Value| entry["Unit"].as_str().map_or(is_only, |unit| unit == pmu);
            let entries = lists.into_iter().filter_map(Value::as_array).flatten().filter(is_ours);
            (entries.clone().filter_map(event).collect(), entries.filter_map(metric).collect())
        };
        let count = events.len() + metrics.len();
        table.events.extend(events);
        table.definitions.extend(metrics);
        Ok(count)
    }

    #[expect(clippy::type_complexity, reason = "the two lists of a table")]
    fn of_arm(&self) -> (Vec<(String, String)>, Vec<(String, MetricDefinition)>) {
        let entries = |value: &Value| value.as_object().cloned().into_iter().flatten();
        // Only the kernel knows which of the common events a guest's PMU has, and it names those.
        let codes =
            entries(&self.0["events"]).filter_map(|(name, it)| Some((name, number(&it["code"])?)));
        let events = codes
            .filter(|&(_, code)| code >= 0x40)
            .map(|(name, code)| (name.to_lowercase(), format!("config={code:#x}")));
        let groups: Vec<_> = entries(&self.0["groups"]["metrics"]).collect();
        let metrics = entries(&self.0["metrics"]).map(|(name, it)| {
            let has = |group: &Value| {
                group["metrics"].as_array().is_some_and(|all| all.iter().any(|it| *it == name))
            };
            let unit = text(&it["units"]);
            let definition = MetricDefinition {
                formula: Some(text(&it["formula"])),
                unit: if unit.starts_with("percent") { "%".to_owned() } else { unit },
                groups: groups.iter().filter(|it| has(&it.1)).map(|it| group_name(&it.0)).collect(),
                about: it["title"].as_str().unwrap_or(&name).to_owned(),
                ..MetricDefinition::default()
            };
            (name.to_lowercase(), definition)
        });
        (events.collect(), metrics.collect())
    }
}

/// Each vendor has its own name for the first level of the top-down split.
pub fn group_name(typed: &str) -> String {
    let name = typed.trim().to_lowercase();
    let is_topdown = ["topdownl1", "topdown_l1", "pipelinel1", "tmal1"].contains(&&*name);
    if is_topdown { super::table::TOPDOWN.to_owned() } else { name }
}

fn event(entry: &Value) -> Option<(String, String)> {
    let name = entry["EventName"].as_str()?.to_lowercase();
    if let Some((_, terms)) = FIXED.iter().find(|it| it.0 == name) {
        return Some((name, (*terms).to_owned()));
    }
    entry.get("EventCode").or(entry.get("UMask"))?;
    let register = number(&entry["MSRIndex"]).filter(|&index| index != 0);
    let register = register
        .map(|index| REGISTERS.iter().find(|it| it.0 == index).map(|it| ("MSRValue", it.1)));
    // An event that needs a register which Linux has no term for would count something else.
    let fields = TERMS.into_iter().chain(register.map_or(Some(None), |known| known.map(Some))?);
    let terms = fields.filter_map(|(field, term)| {
        let high = if field == "UMask" { number(&entry["UMaskExt"]).unwrap_or(0) << 8 } else { 0 };
        let value = number(&entry[field]).unwrap_or(0) | high;
        (value != 0 || term == "event").then(|| format!("{term}={value:#x}"))
    });
    Some((name, terms.collect::<Vec<_>>().join(",")))
}

fn metric(entry: &Value) -> Option<(String, MetricDefinition)> {
    let name = entry["MetricName"].as_str()?;
    // As in `100%`, or `1MPKI`.
    let scaled = text(&entry["ScaleUnit"]);
    let (scale, unit) = (1..=scaled.len())
        .rev()
        .find_map(|at| Some((scaled.get(..at)?.parse().ok()?, scaled.get(at..)?)))
        .unzip();
    let unit = unit.or(entry["UnitOfMeasure"].as_str()).unwrap_or_default().trim();
    let named =
        ["Events", "Constants"].into_iter().filter_map(|list| entry[list].as_array()).flatten();
    let definition = MetricDefinition {
        formula: Some(entry["MetricExpr"].as_str().or(entry["Formula"].as_str())?.to_owned()),
        unit: if unit.starts_with("percent") { "%" } else { unit }.to_owned(),
        groups: text(&entry["MetricGroup"])
            .split(';')
            .filter(|it| !it.is_empty())
            .map(group_name)
            .collect(),
        about: entry["BriefDescription"]
            .as_str()
            .filter(|it| !it.is_empty())
            .unwrap_or(name)
            .chars()
            .take(100)
            .collect(),
        scale,
        aliases: named.map(|it| (text(&it["Alias"]).to_lowercase(), text(&it["Name"]))).collect(),
    };
    Some((name.to_lowercase(), definition))
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The first number of a field such as `0xB7, 0xBB`.
fn number(value: &Value) -> Option<u64> {
    let first = || value.as_str()?.split(',').next().map(|it| it.trim().to_lowercase());
    value.as_u64().or_else(|| {
        let text = first()?;
        text.strip_prefix("0x")
            .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16))
            .ok()
    })
}
