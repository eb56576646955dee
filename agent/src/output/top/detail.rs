//! The page of one target: its counters, its levels, and where its slow loads are.

use ratatui::{style::Stylize, text::Line};
use thousands::Separable;

use super::{
    Model, TABS, bar,
    board::TopEntry,
    cells,
    figures::{Figure, TimedStats, compact},
};
use crate::{
    base::{Level, Topic},
    model::{
        EventId, Label, MemoryStats, Scope, Selected, drill::Breakdown, rows::MemoryView, share,
    },
    output::text_style::percent,
};

const LABEL_WIDTH: usize = 18;
const FIGURE_WIDTH: usize = 10;
const BAR_WIDTH: usize = 30;
/// On a narrower screen, a breakdown has only its shares and its names.
const WIDE: usize = 60;
const NAMES_SHOWN: usize = 200;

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
        let Some(view) = totals.memory(Scope::Total) else {
            let reason = self.notes.iter().find(|note| note.topic == Topic::NoMemoryLevels);
            let reason = reason.map(|note| &*note.text);
            let unknown =
                "Its memory levels are unknown, and so are its functions, lines and data.";
            lines.extend(prose(unknown).chain(reason.into_iter().flat_map(prose)));
            return lines;
        };
        lines.extend([Line::default(), self.tabs()]);
        lines.extend(self.breakdown(&view, width));
        lines
    }

    fn counters(&self, entry: &TopEntry, totals: &TimedStats, width: usize) -> ScreenLines {
        let events = &self.shown().events;
        let row = |name: &str, figures: &dyn Fn(&TimedStats) -> [String; 2]| {
            let last = entry.last.as_ref().map_or_else(|| ["?"; 2].map(String::from), figures);
            let figures = last.into_iter().chain(figures(totals));
            let figures: String = figures.map(|text| cells::right(&text, FIGURE_WIDTH)).collect();
            Line::from(cells::name(name, LABEL_WIDTH) + &figures)
        };
        let both = 2 * FIGURE_WIDTH;
        let all = format!("all {:.0} s", totals.duration.as_secs_f64());
        let mut lines = vec![
            format!("{:LABEL_WIDTH$}{:>both$}{all:>both$}", "", "last interval").bold().into(),
            row("", &|_| ["/s", "/call"].map(String::from)).bold(),
            row("calls", &|of| [of.rate(events, Selected::Calls).text(compact), String::new()]),
        ];
        if totals.block.lost > 0 {
            let lost = |of: &TimedStats| of.rate(events, Selected::LostCalls).text(compact);
            lines.push(row("  lost", &|of| [lost(of), String::new()]));
        }
        lines.push(row("  observed", &|of| [of.observed().text(percent), String::new()]));
        for (id, event) in (0..).map(EventId).zip(&events.events) {
            lines.push(row(format!("{} {}", event.label, event.unit.name()).trim_end(), &|of| {
                let figures = [of.rate(events, Selected::Event(id)), of.per_call(events, id)];
                figures.map(|figure| figure.text(compact))
            }));
        }
        let trend = bar::trend(&entry.trend, width.saturating_sub(LABEL_WIDTH).min(2 * both));
        lines.push(format!("{:LABEL_WIDTH$}{trend}", "trend").into());
        lines
    }

    fn tabs(&self) -> Line<'static> {
        let tabs = TABS.iter().enumerate().map(|(index, key)| {
            let name = key.name();
            if index == self.tab {
                format!("[{name}]").reversed()
            } else {
                format!(" {name} ").into()
            }
        });
        tabs.chain(["  by the latency lost".into()]).collect()
    }

    fn breakdown(&self, view: &MemoryView<'_>, width: usize) -> ScreenLines {
        let breakdown = view.memory.breakdowns.get(&TABS[self.tab]);
        let ranked = breakdown.map(Breakdown::ranked).unwrap_or_default();
        if ranked.is_empty() {
            return vec!["no samples yet".into()];
        }
        let all = view.memory.mix(Scope::Total).lost_cycles();
        let finish = |mut line: Line<'static>, name: &str| {
            line.push_span(format!(
                "  {}",
                cells::name(name, width.saturating_sub(line.width() + 2))
            ));
            line
        };
        let row = |(name, mix): &(String, MemoryStats)| {
            let is_firm = !mix.loads(Level::missed_l1).too_few_for_a_mean();
            let lost = share(mix.lost_cycles(), all);
            let lost = lost.map_or(Figure::Undefined, |lost| Figure::new(Some(lost), is_firm));
            let mut line = Line::from(format!("{:>7}", lost.text(percent)));
            if width >= WIDE {
                let samples = mix.load_records().separate_with_commas();
                line.push_span(format!("{samples:>11}{:>9}  ", latency(mix, |_| true)));
                line.extend(bar::levels(&mix.by_level(), 12));
            }
            finish(line, name)
        };
        let more = if width >= WIDE { "    samples  latency  levels      " } else { "" };
        let mut lines = vec![finish(format!("   lost{more}").into(), TABS[self.tab].name()).bold()];
        lines.extend(ranked.iter().take(NAMES_SHOWN).map(row));
        let hidden = ranked.len().saturating_sub(NAMES_SHOWN);
        lines.extend((hidden > 0).then(|| format!("and {hidden} more").into()));
        lines
    }
}

/// The memory levels over all the time that the target was watched, as an interval has few samples.
fn levels(totals: &TimedStats, width: usize) -> ScreenLines {
    let mut lines = ScreenLines::new();
    let mut widest = None;
    for (name, scope) in [("loads, self", Scope::Own), ("  with callees", Scope::Total)] {
        let Some(view) = totals.memory(scope) else { continue };
        let mix = view.memory.mix(scope);
        let loads = mix.loads(|_| true).all;
        let mut line = Line::from(cells::left(name, LABEL_WIDTH));
        line.extend(bar::levels(
            &mix.by_level(),
            width.saturating_sub(LABEL_WIDTH).clamp(1, BAR_WIDTH),
        ));
        line.push_span(format!("  {} samples", loads.records.separate_with_commas()));
        let status = view.status(&loads);
        line.extend((!status.is_empty()).then(|| format!(" ({status})").into()));
        lines.push(line);
        widest = Some(mix);
    }
    let Some(mix) = widest else { return lines };
    let all = mix.load_operations();
    let mut rows = ["", "  share", "  mean latency"].map(|name| Line::from(cells::left(name, 14)));
    for level in Level::ALL.into_iter().filter(|&level| mix.at(level).all.records > 0) {
        let cells = level.name().len().max(6) + 4;
        let part = Figure::new(share(mix.at(level).all.operations, all), true).text(percent);
        rows[0].push_span(format!("{:>1$} ", level.name(), cells - 2));
        rows[0].push_span(bar::glyphs(level, 1));
        rows[1].push_span(format!("{part:>cells$}"));
        rows[2].push_span(format!("{:>cells$}", latency(mix, |other| other == level)));
    }
    lines.extend(rows.into_iter().filter(|_| all > 0.0));
    lines
}

fn latency(mix: &MemoryStats, levels: impl Fn(Level) -> bool) -> String {
    let loads = mix.loads(levels);
    let mean = Figure::new(loads.mean_latency(), !loads.too_few_for_a_mean());
    if loads.all.records == 0 { Figure::Undefined } else { mean }.text(|mean| format!("{mean:.0}"))
}
