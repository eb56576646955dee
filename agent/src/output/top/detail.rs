//! The page of one target: its counters, its levels, and where its slow loads are.

use ratatui::{style::Stylize, text::Line};
use thousands::Separable;

use super::{
    Model, TABS, bar,
    board::TopEntry,
    cells,
    draw::draw,
    figures::{Figure, TimedStats, compact},
};
use crate::{
    base::{Level, Topic},
    model::{
        Dimension, EventId, Label, MemoryStats, Scope, Selected,
        drill::Breakdown,
        rows::{self, MemoryView, TimeView},
        share,
    },
    output::{
        annotation, metrics,
        table::{Cell, Column, Table},
        text_style::percent,
    },
};

const LABEL_WIDTH: usize = 18;
const FIGURE_WIDTH: usize = 9;
const BAR_WIDTH: usize = 30;
/// On a narrower screen, a breakdown has only its shares and its names.
const WIDE: usize = 60;
/// The widths of a breakdown's share, samples, latency and bar.
const BREAKDOWN_WIDTHS: [usize; 4] = [7, 10, 8, 13];
/// The widths of the figures of a breakdown of time.
const TIME_WIDTHS: [usize; 4] = [7, 12, 7, 8];
const NAMES_SHOWN: usize = 200;
const MEAN_LATENCY: &str = "  mean latency";

type ScreenLines = Vec<Line<'static>>;

impl Model {
    pub(super) fn detail(&self, label: &Label, width: usize) -> ScreenLines {
        let prose = |text: &str| cells::wrap(text, width).into_iter().map(Line::from);
        let mut lines = vec![cells::name(&label.to_string(), width).bold().into()];
        let Some(entry) = self.shown().entries.iter().find(|entry| entry.label == *label) else {
            lines.extend(prose("It has been unloaded."));
            return lines;
        };
        lines.extend(entry.remark().iter().flat_map(|remark| prose(remark)));
        let Some(totals) = &entry.totals else { return lines };
        lines.extend(self.counters(entry, totals, width));
        lines.push(Line::default());

        lines.extend(levels(totals, width));
        if let Some(view) = TimeView::of(&totals.block) {
            lines.push(self.tabs("by time"));
            lines.extend(match TABS.get(self.tab) {
                Some(&key) => time(&view, key, width),
                None => annotated(&view.0, width),
            });
            return lines;
        }
        let Some(view) = totals.memory(Scope::Total) else {
            let reason = self.notes.iter().find(|note| note.topic == Topic::NoMemoryLevels);
            let reason = reason.map(|note| &*note.text);
            let unknown =
                "Its memory levels are unknown, and so are its functions, lines and data.";
            lines.extend(prose(unknown).chain(reason.into_iter().flat_map(prose)));
            return lines;
        };
        lines.extend([Line::default(), self.tabs("by the stall")]);
        lines.extend(match TABS.get(self.tab) {
            Some(&key) => breakdown(&view, key, width),
            None => annotated(&view, width),
        });
        lines
    }

    fn counters(&self, entry: &TopEntry, totals: &TimedStats, width: usize) -> ScreenLines {
        let events = &self.shown().events;
        let row = |name: &str, figures: &dyn Fn(&TimedStats) -> [String; 2]| {
            let last = entry.last.as_ref().map_or_else(|| ["?"; 2].map(String::from), figures);
            let figures = last.into_iter().chain(figures(totals)).map(Cell::figure);
            [Cell::Name(name.to_owned(), String::new())].into_iter().chain(figures).collect()
        };
        let calls = |of: &TimedStats| of.rate(events, Selected::Calls).text(compact);
        let mut rows = vec![row("calls", &|of| [calls(of), String::new()])];
        if totals.block.lost > 0 {
            let lost = |of: &TimedStats| of.rate(events, Selected::LostCalls).text(compact);
            rows.push(row("  lost", &|of| [lost(of), String::new()]));
        }
        rows.push(row("  observed", &|of| [of.observed().text(percent), String::new()]));
        for (id, event) in (0..).map(EventId).zip(&events.events) {
            rows.push(row(format!("{} {}", event.label, event.unit.name()).trim_end(), &|of| {
                let figures = [of.rate(events, Selected::Event(id)), of.per_call(events, id)];
                figures.map(|figure| figure.text(compact))
            }));
        }
        for (index, metric) in events.metrics.iter().enumerate() {
            rows.push(row(&metrics::title(metric), &|of| {
                let value = rows::metrics(events, &of.block).swap_remove(index);
                [
                    String::new(),
                    if value.count.is_some() {
                        metrics::value(&value).text()
                    } else {
                        "?".to_owned()
                    },
                ]
            }));
        }
        let figures = ["/s", "/call", "/s", "/call"].map(Column::number);
        let columns = [Column::text("")].into_iter().chain(figures).collect();
        let table = Table { columns, rows, ..Table::default() };

        let both = 2 * (FIGURE_WIDTH + 1);
        let all = format!("all {:.0} s", totals.duration.as_secs_f64());
        let periods = cells::right("last interval", LABEL_WIDTH + both) + &cells::right(&all, both);
        let mut lines = vec![periods.bold().into()];
        let widths = [&[LABEL_WIDTH][..], &[FIGURE_WIDTH; 4]].concat();
        lines.extend(draw(&table, &widths, width, None));
        let trend = bar::trend(&entry.trend, width.saturating_sub(LABEL_WIDTH).min(2 * both));
        lines.push(format!("{:LABEL_WIDTH$}{trend}", "trend").into());
        lines
    }

    fn tabs(&self, order: &str) -> Line<'static> {
        let names = TABS.iter().map(|key| key.name()).chain(["annotate"]);
        let tabs = names.enumerate().map(|(index, name)| {
            if index == self.tab {
                format!("[{name}]").reversed()
            } else {
                format!(" {name} ").into()
            }
        });
        tabs.chain([format!("  {order}").into()]).collect()
    }
}

fn annotated(view: &MemoryView<'_>, width: usize) -> ScreenLines {
    let mut lines = ScreenLines::new();
    for table in annotation::of_target(view) {
        lines.push(cells::left(&table.label, width).bold().into());
        lines.extend(cells::wrap(&table.remark, width).into_iter().map(Line::from));
        lines.extend(table.text("").lines().map(|line| Line::from(cells::left(line, width))));
        lines.push(Line::default());
    }
    if lines.is_empty() { vec!["no samples in known code yet".into()] } else { lines }
}

fn time(view: &TimeView<'_>, key: Dimension, width: usize) -> ScreenLines {
    let table = match key {
        key if key.needs_loads() => Err("data takes SPE, PEBS or IBS".to_owned()),
        key => view.table(key, NAMES_SHOWN),
    };
    match table {
        Ok(table) => {
            let figures = TIME_WIDTHS.iter().sum::<usize>() + TIME_WIDTHS.len();
            let widths = [&TIME_WIDTHS[..], &[width.saturating_sub(figures)]].concat();
            let lines = [cells::left(&table.label, width).into()].into_iter();
            lines.chain(draw(&table, &widths, width, None)).chain([table.remark.into()]).collect()
        }
        Err(why) => cells::wrap(&why, width).into_iter().map(Line::from).collect(),
    }
}

fn breakdown(view: &MemoryView<'_>, key: Dimension, width: usize) -> ScreenLines {
    let breakdown = view.memory.breakdowns.get(&key);
    let ranked = breakdown.map(Breakdown::ranked).unwrap_or_default();
    if ranked.is_empty() {
        return vec!["no samples yet".into()];
    }
    let total = view.memory.stats(Scope::Total);
    let shown = if width >= WIDE { BREAKDOWN_WIDTHS.len() } else { 1 };
    let row = |(name, stats): &(String, MemoryStats)| {
        let is_firm = !stats.stall().has_few_samples();
        let stall = stats.share_of_stall(total);
        let stall = stall.map_or(Figure::Undefined, |part| Figure::new(Some(part), is_firm));
        let samples = stats.load_records().separate_with_commas();
        let figures = [stall.text(percent), samples, latency(stats, |_| true)].map(Cell::figure);
        let figures = figures.into_iter().chain([Cell::Bar(stats.by_level())]).take(shown);
        figures.chain([Cell::Name(format!(" {name}"), String::new())]).collect()
    };
    let figures = ["stall", "samples", "latency"].map(Column::number);
    let figures = figures.into_iter().chain([Column::text(" levels")]).take(shown);
    let table = Table {
        columns: figures.chain([Column::Text(format!(" {}", key.name()))]).collect(),
        rows: ranked.iter().take(NAMES_SHOWN).map(row).collect(),
        ..Table::default()
    };
    let mut widths = BREAKDOWN_WIDTHS[..shown].to_vec();
    widths.push(width.saturating_sub(widths.iter().sum::<usize>() + shown));
    let mut lines = draw(&table, &widths, width, None);
    let hidden = ranked.len().saturating_sub(NAMES_SHOWN);
    lines.extend((hidden > 0).then(|| format!("and {hidden} more").into()));
    lines
}

/// The memory levels over all the time that the target was watched, as an interval has few samples.
fn levels(totals: &TimedStats, width: usize) -> ScreenLines {
    let mut lines = ScreenLines::new();
    let mut widest = None;
    for (name, scope) in [("loads, self", Scope::Own), ("  with callees", Scope::Total)] {
        let Some(view) = totals.memory(scope) else { continue };
        let stats = view.memory.stats(scope);
        let loads = stats.loads(|_| true).all;
        let mut line = Line::from(cells::left(name, LABEL_WIDTH));
        line.extend(bar::levels(
            &stats.by_level(),
            width.saturating_sub(LABEL_WIDTH).clamp(1, BAR_WIDTH),
        ));
        line.push_span(format!("  {} samples", loads.records.separate_with_commas()));
        let doubts = view.status(&loads);
        line.extend((!doubts.is_empty()).then(|| format!(" ({doubts})").into()));
        lines.push(line);
        widest = Some(stats);
    }
    if let Some(stats) = widest.filter(|stats| stats.load_operations() > 0.0) {
        lines.extend(shares(stats, width));
    }
    lines
}

/// The share and the mean latency of each level that has loads.
fn shares(stats: &MemoryStats, width: usize) -> ScreenLines {
    let row = |name: &str, figure: &dyn Fn(Level) -> String| {
        [Cell::Text(name.to_owned())]
            .into_iter()
            .chain(stats.levels().map(figure).map(Cell::figure))
            .collect()
    };
    let part =
        |level| Figure::new(share(stats.operations_at(level), stats.load_operations()), true);
    let table = Table {
        columns: [Column::text("")].into_iter().chain(stats.levels().map(Column::Level)).collect(),
        rows: vec![
            row("  share", &|level| part(level).text(percent)),
            row(MEAN_LATENCY, &|level| latency(stats, |other| other == level)),
        ],
        ..Table::default()
    };
    let widths = stats.levels().map(|level| level.name().len().max(6) + 3);
    draw(&table, &[MEAN_LATENCY.len()].into_iter().chain(widths).collect::<Vec<_>>(), width, None)
}

fn latency(stats: &MemoryStats, levels: impl Fn(Level) -> bool) -> String {
    let loads = stats.loads(levels);
    let mean = Figure::new(loads.mean_latency(), !loads.too_few_for_a_mean());
    if loads.all.records == 0 { Figure::Undefined } else { mean }.text(|mean| format!("{mean:.0}"))
}
