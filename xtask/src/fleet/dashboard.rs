//! Runs each query of the dashboard, and compares its answer with what `guest.sh` has planted.

use std::{fs, ops::RangeInclusive, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::prometheus::Prometheus;
use crate::workspace;

const MARKS: &str = "syscalls:sys_enter_getppid";
const POSITIVE: RangeInclusive<f64> = 1e-9..=f64::MAX;
const SHARE: RangeInclusive<f64> = 1e-9..=1.0;

/// For each query in order: a word of its panel's title, label values that pick one series, and its value.
const EXPECTED: [(&str, &[&str], RangeInclusive<f64>); 19] = [
    ("Calls per second", &["caller"], POSITIVE),
    ("per call", &["work"], 2.999..=3.001),
    ("Percentiles", &["work"], 1.0..=15.0),
    ("Percentiles", &["work"], 1.0..=15.0),
    ("per cycle", &["caller"], 0.999..=1.001),
    ("memory level", &["caller", "l2"], 0.2..=0.3),
    ("latency", &["caller", "l2"], 11.9..=12.1),
    ("measured", &["work"], 0.999..=1.001),
    ("lost", &["work"], 0.0..=0.0),
    ("doubt", &["work", "instructions", "not-supported"], 0.5..=1.5),
    ("Overhead", &[], SHARE),
    ("Overhead", &[], SHARE),
    ("Overhead", &[], 1.0..=1.0),
    ("SPE data lost", &[], 0.0..=1.0),
    ("SPE data lost", &[], 0.0..=0.0),
    ("SPE data lost", &[], 0.0..=0.0),
    ("wait", &["-b name:never_loaded"], 1.0..=1.0),
    ("trouble", &[], 1.0..=1.0),
    ("trouble", &[], 0.0..=0.0),
];

/// `range` is how long Prometheus has been scraping. Gives the number of queries.
pub fn check(prometheus: &Prometheus, range: Duration) -> Result<usize> {
    let mut text = fs::read_to_string(workspace().join("deploy/dashboard.json"))?;
    let range = format!("{}s", range.as_secs() + 3);
    for (variable, value) in [
        ("$instance", ".+"),
        ("$target", ".+"),
        ("$event", MARKS),
        ("$scope", "self"),
        ("$__rate_interval", &range),
        // A guest whose clock follows the host's cannot count instructions.
        (r#"\"instructions\""#, r#"\"cycles\""#),
    ] {
        text = text.replace(variable, value);
    }
    let dashboard: Value = serde_json::from_str(&text)?;

    let queries = items(&dashboard["panels"])
        .flat_map(|panel| items(&panel["targets"]).map(|query| (words(&panel["title"]), query)));
    let queries: Vec<_> = queries.collect();
    ensure!(
        queries.len() == EXPECTED.len(),
        "each query of the dashboard needs an expected answer"
    );
    for ((title, query), (topic, picks, values)) in queries.into_iter().zip(EXPECTED) {
        ensure!(title.contains(topic), "expected a panel about {topic:?}, and not {title:?}");
        let samples = prometheus.query(words(&query["expr"]))?;
        let picked = samples
            .iter()
            .find(|sample| picks.iter().all(|pick| sample.labels.values().any(|it| it == pick)));
        let sample = picked.filter(|sample| values.contains(&sample.value));
        let sample = sample
            .with_context(|| format!("{title}: {picks:?} is not in {values:?}: {samples:#?}"))?;
        for label in
            words(&query["legendFormat"]).split("{{").skip(1).filter_map(|it| it.split("}}").next())
        {
            ensure!(
                sample.labels.contains_key(label),
                "{title}: the legend's {label} is not in {sample:?}"
            );
        }
    }

    let menus =
        items(&dashboard["templating"]["list"]).filter(|variable| variable["type"] == "query");
    let mut checked = EXPECTED.len();
    for menu in menus.map(|variable| words(&variable["query"])) {
        let parts = menu
            .strip_prefix("label_values(")
            .and_then(|it| it.strip_suffix(')')?.rsplit_once(", "));
        let (series, label) = parts.with_context(|| format!("cannot read {menu}"))?;
        let samples = prometheus.query(series)?;
        ensure!(samples.iter().any(|sample| sample.labels.contains_key(label)), "{menu} is empty");
        checked += 1;
    }
    Ok(checked)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn words(text: &Value) -> &str {
    text.as_str().unwrap_or_default()
}
