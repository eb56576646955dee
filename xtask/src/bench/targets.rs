//! The figures that the project aims for.

use super::{
    case::{Case, Events, Figure, Load, Tool},
    lab::{Lab, Results},
    plan::{AGENT, EMPTY_PAIR, EVERY_64, FOOTPRINTS, ONE_EVENT},
    table::{Cell, Row, Table},
    tables::Comparison,
};

#[derive(Clone, Copy)]
enum Limit {
    AtMost(f64),
    Under(f64),
}

pub fn table(results: &Results) -> Table {
    let mut rows = Vec::new();
    for comparison in Comparison::all(results).filter(Comparison::has_instructions) {
        let error = comparison.error(AGENT).map(f64::abs);
        rows.push(row(format!("error, {}", comparison.label()), error, 1, Limit::AtMost(5.0)));
    }
    for comparison in Comparison::all(results) {
        let mut ratio = |tool, name, limit| {
            let label = format!("ours / {name}, {}", comparison.label());
            rows.push(row(label, comparison.ratio_to(tool), 3, limit));
        };
        ratio(Tool::MinimalPair, "minimal pair", Limit::AtMost(1.1));
        match comparison.events {
            Events::Hardware(1) => ratio(Tool::Bpftool, "bpftool", Limit::Under(0.8)),
            Events::Hardware(4) | Events::Software(4) => {
                ratio(Tool::Perf, "perf", Limit::AtMost(0.53));
            }
            _ => {}
        }
    }

    let added = |case| results.get(Lab::Main, case, Figure::Added);
    let sampled = added(Case::Cost(Load::ShortProgram, Tool::Agent(EVERY_64), ONE_EVENT));
    let ratio = sampled.zip(added(EMPTY_PAIR)).map(|(sampled, empty)| sampled / empty);
    rows.push(row("`--every 64` / empty pair".to_owned(), ratio, 3, Limit::AtMost(1.25)));

    for (name, load, most) in
        [("kernel", Load::KernelFunction, 1700.0), ("user", Load::UserFunction, 4200.0)]
    {
        let added = added(Case::Cost(load, AGENT, ONE_EVENT));
        rows.push(row(
            format!("instructions added to a {name} function"),
            added,
            0,
            Limit::AtMost(most),
        ));
    }

    for (name, figure, decimals, limit) in [
        ("ms to the first probe", Figure::FirstProbeMs, 0, Limit::AtMost(300.0)),
        ("MiB resident", Figure::PeakResidentMib, 1, Limit::Under(32.0)),
        ("wake-ups while idle", Figure::IdleWakeups, 0, Limit::AtMost(0.0)),
    ] {
        rows.extend(FOOTPRINTS.map(|(load, flag)| {
            let value = results.get(Lab::Main, Case::Footprint(load), figure);
            row(format!("{name}, `{flag}`"), value, decimals, limit)
        }));
    }
    Table { title: "Targets", columns: &["Figure", "Measured", "Target", "Verdict"], rows }
}

fn row(label: String, value: Option<f64>, decimals: usize, limit: Limit) -> Row {
    let (target, is_met) = match limit {
        Limit::AtMost(most) => (format!("at most {most}"), value.map(|value| value <= most)),
        Limit::Under(bound) => (format!("under {bound}"), value.map(|value| value < bound)),
    };
    let verdict = is_met.map_or(Cell::Unmeasured, |is_met| Cell::Verdict { is_met });
    Row { label, cells: vec![Cell::number(value, decimals), Cell::Text(target), verdict] }
}
