//! A comparison of two runs, in each format.

use anyhow::Result;
use serde::Serialize;

use super::{
    file::Extensions,
    html, inert,
    records::{self, RoundedNumber},
    table::{Cell, Column, Table},
    text_style::{number, small_number},
};
use crate::model::{
    Scope,
    compare::{ChangeVerdict, Comparison, FigurePair, RunFigure},
    rows::METRIC_PREFIX,
};

/// How many rows of `--by`, or of a recording, are shown to people: those that have changed most.
const PARTS_SHOWN: usize = 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CompareFormat {
    Text,
    Markdown,
    Csv,
    Json,
    Html,
}

impl CompareFormat {
    pub const ALL: [Self; 5] = [Self::Text, Self::Markdown, Self::Csv, Self::Json, Self::Html];
}

impl Extensions for CompareFormat {
    fn extensions(&self) -> &'static [&'static str] {
        match self {
            Self::Text => &["txt"],
            Self::Markdown => &["md"],
            Self::Csv => &["csv"],
            Self::Json => &["json", "jsonl", "ndjson"],
            Self::Html => &["html", "htm"],
        }
    }
}

const CSV_HEADER: &str = "target,cpus,by,key,event,scope,unit,old,new,change,margin,change_pct,margin_pct,verdict,calls_needed,old_status,new_status\r\n";

#[derive(Serialize)]
struct PairRecord {
    target: String,
    cpus: String,
    by: String,
    key: String,
    event: String,
    scope: Scope,
    unit: String,
    old: Option<RoundedNumber>,
    new: Option<RoundedNumber>,
    change: Option<RoundedNumber>,
    margin: Option<RoundedNumber>,
    change_pct: Option<RoundedNumber>,
    margin_pct: Option<RoundedNumber>,
    verdict: ChangeVerdict,
    calls_needed: Option<RoundedNumber>,
    old_status: Option<String>,
    new_status: Option<String>,
}

impl Comparison {
    /// CSV and JSON have only the rows. Their readers get [`Self::remarks`] apart.
    pub fn render(&self, format: CompareFormat) -> Result<String> {
        let [old, new] = &self.names;
        Ok(match format {
            CompareFormat::Text => {
                let tables = self.tables().into_iter().map(|it| {
                    format!(
                        "{}\n{}{}\n",
                        inert::line(&it.label),
                        it.text("  "),
                        line("  ", &it.remark)
                    )
                });
                format!(
                    "{}\n{}{}",
                    line("", &format!("old: {old}    new: {new}")),
                    tables.collect::<String>(),
                    self.remarks()
                )
            }
            CompareFormat::Markdown => self.markdown(),
            CompareFormat::Html => html::comparison(
                format!("{old} against {new}"),
                self.tables(),
                self.outcome(),
                self.notes.clone(),
            ),
            CompareFormat::Json => {
                let lines = self.pairs.iter().map(|pair| {
                    Ok(inert::json(&serde_json::to_string(&record(pair, str::to_owned))?)
                        .into_owned()
                        + "\n")
                });
                lines.collect::<Result<_>>()?
            }
            CompareFormat::Csv => {
                let mut writer = records::writer();
                self.pairs
                    .iter()
                    .try_for_each(|pair| writer.serialize(record(pair, records::key_cell)))?;
                CSV_HEADER.to_owned() + &String::from_utf8(writer.into_inner()?)?
            }
        })
    }

    /// The notes, and then the gate's outcome.
    pub fn remarks(&self) -> String {
        let notes = self.notes.iter().map(|note| line("note: ", note));
        notes.chain(self.outcome().iter().map(|it| line("", it))).collect()
    }

    fn outcome(&self) -> Vec<String> {
        match self.failures.as_deref() {
            None => Vec::new(),
            Some([]) => vec!["passed: nothing is worse than --fail-above allows".to_owned()],
            Some(all) => all.iter().map(|failure| format!("failed: {failure}")).collect(),
        }
    }

    /// A table for each target.
    fn tables(&self) -> Vec<Table> {
        let targets = self
            .pairs
            .chunk_by(|a, b| (&a.key.target, &a.key.cpus) == (&b.key.target, &b.key.cpus));
        let table = |pairs: &[FigurePair]| {
            let is_blank = |it: &Option<RunFigure>| {
                it.as_ref().is_none_or(|it| it.value.is_none_or(|value| value == 0.0))
            };
            let shown = pairs
                .iter()
                .filter(|it| it.key.is_counter() || !is_blank(&it.old) || !is_blank(&it.new));
            let (whole, mut parts): (Vec<_>, Vec<_>) = shown.partition(|it| it.key.by.is_empty());
            let size = |it: &FigurePair| {
                let amount =
                    it.change.amount.or_else(|| it.old.as_ref().or(it.new.as_ref())?.value);
                let is_clear = ![ChangeVerdict::Same, ChangeVerdict::Noisy, ChangeVerdict::Unknown]
                    .contains(&it.change.verdict);
                (u8::from(is_clear), amount.unwrap_or(0.0).abs())
            };
            parts.sort_by(|a, b| size(b).0.cmp(&size(a).0).then(size(b).1.total_cmp(&size(a).1)));
            let (key, more) = (&pairs[0].key, parts.len().saturating_sub(PARTS_SHOWN));
            let figures = ["old", "new", "change", "95% margin"].map(Column::number);
            Table {
                label: if key.cpus.is_empty() {
                    key.target.clone()
                } else {
                    format!("{} on {}", key.target, key.cpus)
                },
                columns: figures
                    .into_iter()
                    .chain(["verdict", "figure"].map(Column::text))
                    .collect(),
                rows: whole
                    .into_iter()
                    .chain(parts.into_iter().take(PARTS_SHOWN))
                    .map(cells)
                    .collect(),
                sorted_by: None,
                remark: if more == 0 {
                    String::new()
                } else {
                    format!("{more} more rows have changed less; --format csv lists them")
                },
            }
        };
        targets.map(table).collect()
    }

    fn markdown(&self) -> String {
        // Inside backticks, a name can be no link, no mention and no markup.
        let code = |text: &str| format!("`{}`", inert::line(text).replace('`', "'"));
        let [old, new] = self.names.each_ref().map(|name| code(name));
        let mut parts = vec![format!("Old: {old}, new: {new}\n")];
        parts.extend(self.outcome().iter().map(|it| format!("**{}**\n", code(it))));
        for table in self.tables() {
            let titles: Vec<_> = table.columns.iter().map(Column::title).collect();
            let row = |cells: &Vec<Cell>| {
                let text = |cell: &Cell| {
                    if matches!(cell, Cell::Number(..)) {
                        cell.text()
                    } else {
                        code(&cell.text()).replace('|', "\\|")
                    }
                };
                format!("| {} |\n", cells.iter().map(text).collect::<Vec<_>>().join(" | "))
            };
            let rows: String = table.rows.iter().map(row).collect();
            parts.push(format!(
                "### {}\n\n| {} |\n|--:|--:|--:|--:|---|---|\n{rows}{}",
                code(&table.label),
                titles.join(" | "),
                line("\n", &table.remark)
            ));
        }
        parts.extend(self.notes.iter().map(|note| format!("- {}\n", code(note))));
        parts.join("\n")
    }
}

fn line(start: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{start}{}\n", inert::line(text)) }
}

fn cells(pair: &FigurePair) -> Vec<Cell> {
    let FigurePair { key, old, new, change } = pair;
    let unit = new.as_ref().or(old.as_ref()).map_or("", |it| &it.unit);
    let signed =
        |value: f64| format!("{}{}", if value < 0.0 { "-" } else { "" }, number(value.abs()));
    let value = |figure: &Option<RunFigure>| {
        figure.as_ref().map_or(Cell::Nothing, |it| Cell::of(it.value, signed))
    };
    // A share changes by points, and anything else by a part of what it was.
    let amount = |amount: Option<f64>, sign: &str| match (
        pair.relative(amount).filter(|_| unit != "%"),
        amount,
    ) {
        (Some(share), _) => Cell::Number(share, format!("{sign}{:.2}%", 100.0 * share.abs())),
        (None, Some(amount)) => {
            Cell::Number(amount, format!("{sign}{}", small_number(amount.abs())))
        }
        (None, None) => Cell::Unknown,
    };
    let statuses =
        [old, new].into_iter().flatten().filter(|it| it.value.is_none() && it.status != "ok");
    let verdict = match (change.verdict, change.calls_needed) {
        (ChangeVerdict::Noisy, Some(calls)) => format!(
            "too noisy; needs {} {}",
            number(calls),
            if unit == "%" && !key.event.starts_with(METRIC_PREFIX) { "samples" } else { "calls" }
        ),
        (ChangeVerdict::Noisy, None) => "too noisy".to_owned(),
        (ChangeVerdict::Unknown, _) if change.amount.is_some() => "unknown (no margin)".to_owned(),
        (ChangeVerdict::Unknown, _) => {
            format!("unknown ({})", statuses.map(|it| &*it.status).next().unwrap_or("no calls"))
        }
        (verdict, _) => verdict.to_string(),
    };
    let name = [
        key.event.trim_start_matches(METRIC_PREFIX),
        if key.scope == Scope::Own { "self" } else { "" },
        unit,
    ];
    let name = name.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" ");
    let part = if key.by.is_empty() || key.by == key.target {
        key.key.clone()
    } else {
        format!("{} {}", key.by, key.key)
    };
    let sign = if change.amount < Some(0.0) { "-" } else { "+" };
    vec![
        value(old),
        value(new),
        amount(change.amount, sign),
        amount(change.margin, "+-"),
        Cell::Text(verdict),
        Cell::Name(name, part),
    ]
}

fn record(pair: &FigurePair, text: fn(&str) -> String) -> PairRecord {
    let FigurePair { key, old, new, change } = pair;
    let percent = |amount| pair.relative(amount).map(|share| RoundedNumber(100.0 * share));
    let [old_status, new_status] = [old, new].map(|it| it.as_ref().map(|it| text(&it.status)));
    PairRecord {
        target: text(&key.target),
        cpus: text(&key.cpus),
        by: text(&key.by),
        key: text(&key.key),
        event: text(&key.event),
        scope: key.scope,
        unit: text(new.as_ref().or(old.as_ref()).map_or("", |it| &it.unit)),
        old: old.as_ref().and_then(|it| it.value).map(RoundedNumber),
        new: new.as_ref().and_then(|it| it.value).map(RoundedNumber),
        change: change.amount.map(RoundedNumber),
        margin: change.margin.map(RoundedNumber),
        change_pct: percent(change.amount),
        margin_pct: percent(change.margin),
        verdict: change.verdict,
        calls_needed: change.calls_needed.map(RoundedNumber),
        old_status,
        new_status,
    }
}
