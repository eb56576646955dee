//! A page's part about one target of a run.

use super::{
    page::{
        Bar, MemorySection, PageHistogram, PageSection, PageSubject, RankedItem, RankingSection,
        Tile,
    },
    words::{self, percent},
};
use crate::{
    model::{
        self, Dimension, MemoryStats, Scope, Selected, TargetCpu, TargetStats,
        drill::{AccessLabel, Breakdown, Contention},
        rows::{self, HistogramView, MemoryView, PartsView, Row, SlowCallsView, TimeView},
        share,
    },
    output::{
        OutputOptions, annotation, cachelines, drill, metrics, slow_calls,
        table::{Cell, Column, Table},
    },
};

const MOST_ENTRIES: usize = 50;

fn with_unit(value: f64, row: &Row) -> String {
    format!("{} {}", words::number(value), row.unit.name()).trim_end().to_owned()
}

pub fn per_call(row: &Row) -> Cell {
    match (row.per_call, row.count) {
        (Some(value), _) => Cell::Number(value, with_unit(value, row)),
        (None, Some(_)) => Cell::Nothing,
        (None, None) => Cell::Unknown,
    }
}

pub struct TargetPage<'a> {
    pub layout: &'a OutputOptions,
    pub place: TargetCpu,
    pub block: &'a TargetStats,
}

impl TargetPage<'_> {
    pub fn name(&self) -> String {
        let (slot, cpu) = self.place;
        let cpu = self.layout.on(cpu);
        format!("{}{cpu}", self.layout.targets[slot.index()])
    }

    pub fn row(&self, selected: Selected) -> Option<Row> {
        rows::selected(&self.layout.selection, self.block, selected)
    }

    fn view(&self) -> Option<MemoryView<'_>> {
        let memory = self.block.memory.as_ref()?;
        Some(MemoryView { block: self.block, memory, scope: Scope::Total })
    }

    pub fn loads(&self) -> Option<&MemoryStats> {
        Some(self.view().filter(|view| !view.is_unknown())?.memory.stats(Scope::Total))
    }

    pub fn stall(&self) -> f64 {
        self.loads().map_or(0.0, |loads| loads.stall().cycles)
    }

    pub fn subject(
        &self,
        memory: PageSection<MemorySection>,
        contention: Option<&Contention<AccessLabel>>,
    ) -> PageSubject {
        let mut subject = PageSubject {
            doubts: self.doubts(memory.is_ok()),
            tiles: vec![self.calls()],
            counters: self.counters(),
            calls: self.distribution(),
            ..PageSubject::default()
        };
        if let (Ok(memory), Some(sampled)) = (&memory, &self.block.memory) {
            let functions = ranking(sampled, Dimension::Sym, "Functions", "Function");
            let lines = ranking(sampled, Dimension::Line, "Source lines", "Line");
            subject.tiles.extend(memory.tiles());
            subject.tiles.extend(functions.tile("Costliest function"));
            subject.tiles.extend(lines.tile("Costliest line"));
            subject.rankings = vec![functions, lines];
            let has_code = sampled.breakdowns.contains_key(&Dimension::Symoff);
            subject.rankings.extend(
                has_code
                    .then(|| ranking(sampled, Dimension::Symoff, "Instructions", "Instruction")),
            );
            let has_data = sampled.breakdowns.contains_key(&Dimension::Data);
            subject
                .rankings
                .extend(has_data.then(|| ranking(sampled, Dimension::Data, "Data", "Data")));
        }
        for (view, key) in
            TimeView::of(self.block).iter().flat_map(|view| view.keys().map(move |key| (view, key)))
        {
            let title = match key {
                Dimension::Sym => "Time by function",
                Dimension::Line => "Time by source line",
                Dimension::Stack => "Time by stack",
                _ => "Time by instruction",
            };
            let table = view.table(key, MOST_ENTRIES).map(|table| {
                vec![Table {
                    remark: format!("The shares are {}. {}", table.label, table.remark),
                    ..table
                }]
            });
            subject.tables.push((title, table.map_err(|why| format!("None: {why}."))));
        }
        let time = TimeView::of(self.block).map(|view| view.0);
        subject.listings = time.or(self.view()).iter().flat_map(annotation::of_target).collect();
        subject.tables.extend(self.tables_of_probes());
        if let (Some(contention), Some(sampled)) = (contention, &self.block.memory) {
            subject.tables.push(("Contended cache lines", contended_lines(sampled, contention)));
        }
        PageSubject { memory: Some(memory), ..subject }
    }

    fn tables_of_probes(&self) -> Vec<(&'static str, PageSection<Vec<Table>>)> {
        let (selection, block) = (&self.layout.selection, self.block);
        let parts = PartsView::of(selection, block);
        let slow = SlowCallsView::of(selection, block).and_then(|it| it.tables(MOST_ENTRIES));
        let slow = slow.map(|[costs, facts]| {
            let sentences = [
                Some(costs.label.clone()),
                Some(costs.remark.clone()),
                slow_calls::wall_time(selection, block).map(|it| format!("all calls' {it}")),
            ];
            let remark = format!(
                "Note: {}.",
                sentences.into_iter().flatten().collect::<Vec<_>>().join("; ")
            );
            ("Slow calls", vec![Table { remark, ..costs }, facts])
        });
        let tables = [
            metrics::table(selection, block).map(|it| ("Metrics", vec![it])),
            slow,
            parts.table().map(|it| (parts.title(), vec![it])),
        ];
        tables.into_iter().flatten().map(|(title, tables)| (title, Ok(tables))).collect()
    }

    fn doubts(&self, has_levels: bool) -> Vec<String> {
        let block = self.block;
        let extent =
            if block.is_unseen() { "cannot see this program" } else { "see only some calls" };
        let mut doubts =
            Vec::from_iter(block.blind_spot.map(|why| format!("probes {extent}: {why}")));
        doubts.extend(block.coverage.filter(|_| block.was_detached()).map(|coverage| {
            format!("the probes were attached for {} of the time", percent(coverage.share()))
        }));
        doubts.extend(
            (!block.caveats.is_empty()).then(|| format!("the calls' status is {}", block.caveats)),
        );
        let of_levels = self.view().filter(|_| has_levels).map(|view| {
            view.status(&view.memory.stats(Scope::Total).loads(|_| true).all) - block.status()
        });
        let of_levels = of_levels.filter(|status| !status.is_empty());
        doubts.extend(of_levels.map(|status| format!("the levels' status is {status}")));
        doubts
    }

    fn calls(&self) -> Tile {
        let count = |selected| self.row(selected)?.count;
        let at_least = if self.block.gaps().is_empty() { "" } else { "at least " };
        let lost = count(Selected::LostCalls).map(|it| format!("{} lost", words::whole(it)));
        let in_flight = count(Selected::CallsInFlight).filter(|&calls| calls > 0.0);
        let remarks = [
            lost,
            in_flight.map(|calls| format!("{} in flight", words::whole(calls))),
            self.block.measured().map(|share| format!("{} measured", percent(share))),
        ];
        Tile {
            label: "Calls",
            value: (self.row(Selected::Calls).and_then(|row| row.at_least()))
                .map(|calls| format!("{at_least}{}", words::whole(calls))),
            remark: remarks.into_iter().flatten().collect::<Vec<_>>().join(", "),
        }
    }

    fn counters(&self) -> Option<Table> {
        let scopes = [Scope::Total, Scope::Own];
        let counts = scopes.map(|scope| rows::events(&self.layout.selection, self.block, scope));
        let cells = |row: &Row| {
            let scope = if row.scope == Scope::Own { "without nested targets" } else { "" };
            let figure = |value| Cell::Number(value, with_unit(value, row));
            let margin = row
                .spread
                .zip(row.per_call)
                .or(row.margin.zip(row.count))
                .and_then(|(margin, of)| share(margin, of));
            let ratio = row.ratio.as_ref().map(|it| {
                format!("{:.2}{} {}", it.value, if it.is_percentage { "%" } else { "" }, it.name)
            });
            vec![
                Cell::Name(row.event.clone(), scope.to_owned()),
                per_call(row),
                row.count.map_or(Cell::Unknown, figure),
                margin.map_or(Cell::Nothing, |it| Cell::Number(it, format!("±{}", percent(it)))),
                row.removed.map_or(Cell::Nothing, |removed| figure(removed.per_call)),
                row.running.map_or(Cell::Nothing, |it| Cell::Number(it, percent(it))),
                Cell::Text(ratio.unwrap_or_default()),
                Cell::Text(row.status.to_string()),
            ]
        };
        let rows: Vec<_> = counts.iter().flatten().map(cells).collect();
        let mut columns = vec![Column::text("Event")];
        columns.extend(
            ["Per call", "In all", "Margin", "Probes' cost", "Running"].map(Column::number),
        );
        columns.extend(["Ratio", "Status"].map(Column::text));
        (!rows.is_empty()).then(|| Table {
            label: "Counters".to_owned(),
            columns,
            rows,
            ..Table::default()
        })
    }

    fn distribution(&self) -> Option<PageHistogram> {
        let histogram = HistogramView::of(&self.layout.selection, self.block)?;
        let rows = histogram.rows();
        let first = rows.first()?;
        let figure = |((name, _), row): ((&str, _), &Row)| {
            Some(format!("{name} {}", with_unit(row.count?, row)))
        };
        let mut figures: Vec<_> = histogram.figures().zip(&rows).filter_map(figure).collect();
        figures.extend((!first.status.is_empty()).then(|| first.status.to_string()));
        let bar = |row: &Row| Some(Bar { values: row.bucket.clone()?, count: row.at_least()? });
        let bars: Vec<_> = rows.iter().filter_map(bar).collect();
        Some(PageHistogram {
            event: histogram.label.clone(),
            percentiles: figures.join(" · "),
            bars: if bars.is_empty() { Err("No call was measured.".into()) } else { Ok(bars) },
        })
    }
}

fn ranking(
    memory: &model::Memory,
    key: Dimension,
    title: &str,
    noun: &'static str,
) -> RankingSection {
    let ranked = memory.breakdowns.get(&key).map(Breakdown::ranked).unwrap_or_default();
    let entry = |(name, stats): &(String, MemoryStats)| {
        let is_thin = stats.loads(|_| true).too_few_for_a_mean();
        let detail = if is_thin { "few samples" } else { "" }.to_owned();
        RankedItem { name: name.clone(), detail, weight: None, memory: *stats }
    };
    RankingSection {
        title: title.to_owned(),
        noun,
        weight: None,
        total: *memory.stats(Scope::Total),
        entries: match ranked.len() {
            0 => Err("No sample could be named.".to_owned()),
            _ => Ok(ranked.iter().take(MOST_ENTRIES).map(entry).collect()),
        },
        left_out: ranked.len().saturating_sub(MOST_ENTRIES),
    }
}

fn contended_lines(
    memory: &model::Memory,
    all: &Contention<AccessLabel>,
) -> PageSection<Vec<Table>> {
    let lines = memory.lines.of(all);
    let summary = drill::summary_of_lines(&lines, all.total());
    let shown = lines.iter().take(drill::LINES_SHOWN);
    let mut tables: Vec<_> = shown.map(|line| cachelines::table(line, all.total())).collect();
    for table in &mut tables {
        table.remark = format!("{}.", table.label);
    }
    let Some(last) = tables.last_mut() else { return Err(format!("None: {summary}.")) };
    let remarks = [Some(summary), cachelines::dropped(all.dropped())].into_iter().flatten();
    last.remark.extend(remarks.map(|remark| format!(" Note: {remark}.")));
    Ok(tables)
}
