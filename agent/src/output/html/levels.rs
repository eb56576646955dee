//! Memory levels on a page. Each has a colour and a pattern, under the class of its name.

use maud::{Markup, html};

use super::{
    chart::{self, Scale},
    page::{Bar, MemorySection, Tile},
    words::{self, percent},
};
use crate::{
    base::Level,
    model::{ByLevel, Latencies, MemoryStats, share},
    output::table::{Cell, Column, Table},
};

/// With a smaller share, a part of a large bar has no room for its label.
const SHARE_FOR_A_LABEL: f64 = 0.09;

fn shares(amounts: &ByLevel<f64>) -> Vec<(Level, f64)> {
    let all = amounts.iter().sum();
    let present = Level::ALL.into_iter().zip(amounts).filter(|&(_, &amount)| amount > 0.0);
    present.filter_map(|(level, &amount)| Some((level, share(amount, all)?))).collect()
}

fn label((level, share): (Level, f64)) -> String {
    format!("{} {}", level.name(), percent(share))
}

fn growth(share: f64) -> String {
    format!("flex:{:.2}", 100.0 * share)
}

pub fn bar(amounts: &ByLevel<f64>) -> Markup {
    let shares = shares(amounts);
    let labels = shares.iter().copied().map(label).collect::<Vec<_>>().join(", ");
    html! {
        @if !shares.is_empty() {
            .stack role="img" title=(labels) {
                @for (level, share) in shares { i class=(level.name()) style=(growth(share)) {} }
            }
        }
    }
}

/// The loads beside their latency, which shows how few of them take most of the time.
pub fn overview(total: &MemoryStats) -> Markup {
    let cycles = Level::ALL.map(|it| Some(total.operations_at(it) * total.at(it).mean_latency()?));
    let is_timed = total.levels().all(|level| cycles[level as usize].is_some());
    let cycles = is_timed.then(|| cycles.map(Option::unwrap_or_default));
    html! {
        .overview {
            @for (title, amounts) in [("Loads", Some(total.by_level())), ("Their latency", cycles)] {
                b { (title) }
                @if let Some(amounts) = amounts {
                    div {
                        (bar(&amounts))
                        .labels aria-hidden="true" {
                            @for part in shares(&amounts) {
                                span style=(growth(part.1)) {
                                    @if part.1 >= SHARE_FOR_A_LABEL { span { (label(part)) } }
                                }
                            }
                        }
                    }
                } @else {
                    p.faint { "Unknown: the loads of some level came without a latency." }
                }
            }
        }
        (chart::legend(total.levels()))
    }
}

/// A histogram for each level, on one axis.
pub fn latencies(MemorySection { total, latencies, unit, .. }: &MemorySection) -> Markup {
    let bars = |level| {
        let filled = latencies.at(level).enumerate().filter(|&(_, count)| count > 0.0);
        let bar = |(bucket, count)| {
            let (first, last) = Latencies::cycles_in(bucket).into_inner();
            Bar { values: first as f64..last as f64 + 1.0, count }
        };
        filled.map(bar).collect::<Vec<_>>()
    };
    let levels: Vec<_> = total.levels().map(|level| (level, bars(level))).collect();
    let Some(scale) = Scale::of(levels.iter().flat_map(|(_, bars)| bars)) else {
        return html! { p.empty { "No load came with a latency." } };
    };
    html! {
        .ridges {
            @for (level, bars) in &levels {
                div {
                    (chart::key(*level))
                    small {
                        (percent(total.operations_at(*level) / total.load_operations())) ", mean "
                        (total.at(*level).mean_latency().map_or("unknown".into(), words::whole))
                    }
                }
                (scale.histogram(bars, level.name(), level.name(), unit))
            }
            small { "cycles" }
            (scale.axis())
        }
        (chart::numbers(&buckets(total, latencies)))
    }
}

fn buckets(total: &MemoryStats, latencies: &Latencies) -> Table {
    let levels: Vec<Vec<_>> = total.levels().map(|level| latencies.at(level).collect()).collect();
    let filled = (0..latencies.at(Level::L1).count())
        .filter(|&bucket| levels.iter().any(|loads| loads[bucket] > 0.0));
    let row = |bucket| {
        let ends = <[_; 2]>::from(Latencies::cycles_in(bucket).into_inner());
        let ends = ends.map(|cycles| Cell::of(Some(cycles as f64), words::whole));
        let loads = levels.iter().map(|loads| Cell::unless_zero(loads[bucket], words::whole));
        ends.into_iter().chain(loads).collect()
    };
    let ends = ["From cycles", "To cycles"].map(Column::number);
    Table {
        label: "Latencies".to_owned(),
        columns: ends.into_iter().chain(total.levels().map(Column::Level)).collect(),
        rows: filled.map(row).collect(),
        ..Table::default()
    }
}

impl MemorySection {
    pub fn tiles(&self) -> [Tile; 2] {
        let Self { total, unit, .. } = self;
        let known = total.load_operations() - total.operations_at(Level::Unknown);
        [
            Tile {
                label: "Missed L1",
                value: total.missed_l1().map(percent),
                remark: format!("of {} {unit}", words::whole(known)),
            },
            Tile {
                label: "Mean latency",
                value: total.mean_latency().map(words::number),
                remark: "cycles for a load".to_owned(),
            },
        ]
    }
}
