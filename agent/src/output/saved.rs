//! Reads `stat`'s CSV and JSON back, those of earlier releases too, and also after a spreadsheet.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hashbrown::HashMap;
use indexmap::IndexMap;
use serde_json::Value;

use crate::model::{
    Batch, Batches, Scope,
    compare::{FigureKey, RunFigure, RunFigures},
};

const NEEDED: [&str; 4] = ["target", "event", "count", "per_call"];
const REMEDY: &str = "use the file that `spe-agent stat --format csv` or `--format json` wrote";

/// One row. `time` is `None` in the totals of a run.
struct SavedRow {
    time: Option<f64>,
    report: (String, String),
    count: Option<f64>,
    figure: RunFigure,
}

#[derive(Default)]
struct SavedRows {
    rows: IndexMap<FigureKey, Vec<SavedRow>>,
    model: Option<String>,
    has_decimal_commas: bool,
}

pub fn parse(name: String, bytes: &[u8]) -> Result<RunFigures> {
    ensure!(!bytes.starts_with(b"PK\x03\x04"), "it is a spreadsheet's own file; save it as CSV");
    let text = str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .context("it is not UTF-8 text; save it as CSV in UTF-8")?;
    let (text, mut saved) =
        (text.trim_start_matches('\u{feff}').trim_start(), SavedRows::default());
    if text.starts_with(['{', '[']) {
        saved.read_json(text)?;
    } else {
        saved.read_csv(text)?;
    }
    ensure!(!saved.rows.is_empty(), "it has no results; {REMEDY}");
    saved.figures(name)
}

impl SavedRows {
    fn read_json(&mut self, text: &str) -> Result<()> {
        for value in serde_json::Deserializer::from_str(text).into_iter() {
            let value: Value =
                value.map_err(|error| anyhow!("it is cut short or damaged ({error}); {REMEDY}"))?;
            // `jq --slurp` makes one list of the lines.
            for row in value.as_array().map_or(std::slice::from_ref(&value), |rows| rows) {
                ensure!(
                    NEEDED.iter().all(|name| row.get(name).is_some()),
                    "it is not the JSON of `stat`, or is that of -j; {REMEDY}"
                );
                self.add(&|name| match &row[name] {
                    Value::String(text) => text.into(),
                    Value::Null => "".into(),
                    other => other.to_string().into(),
                })?;
            }
        }
        Ok(())
    }

    fn read_csv(&mut self, text: &str) -> Result<()> {
        // Excel reads the separator from such a line.
        let text = if text.starts_with("sep=") {
            text.split_once('\n').map_or("", |it| it.1)
        } else {
            text
        };
        let open = |separator| {
            let mut reader = csv::ReaderBuilder::new()
                .delimiter(separator)
                .trim(csv::Trim::Headers)
                .from_reader(text.as_bytes());
            let columns: HashMap<_, _> =
                reader.headers().ok()?.iter().map(str::to_lowercase).zip(0..).collect();
            NEEDED
                .iter()
                .all(|&name| columns.contains_key(name))
                .then_some((separator, reader, columns))
        };
        let found = [b',', b';', b'\t'].into_iter().find_map(open);
        let (separator, mut reader, columns) = found.with_context(|| {
            format!(
                "its first line lacks the columns {}, as that of text and -x does; {REMEDY}",
                NEEDED.join(", ")
            )
        })?;
        self.has_decimal_commas = separator != b',';
        for record in reader.records() {
            let record = record
                .map_err(|error| anyhow!("it is cut short or damaged ({error}); {REMEDY}"))?;
            // A name that a spreadsheet would take for a formula is written with a quote before it.
            let field = |name: &str| {
                columns
                    .get(name)
                    .map_or("", |&at| record[at].strip_prefix('\'').unwrap_or(&record[at]))
                    .into()
            };
            let line = record.position().map_or(0, csv::Position::line);
            self.add(&field).with_context(|| format!("line {line}"))?;
        }
        Ok(())
    }

    fn add<'a>(&mut self, field: &dyn Fn(&str) -> Cow<'a, str>) -> Result<()> {
        let (event, by) = (field("event"), field("by"));
        // Files that were joined have a header in the middle, and a spreadsheet may add empty rows.
        if event.is_empty() || event == "event" || !FigureKey::is_comparable(&event, &by) {
            return Ok(());
        }
        let number = |name| self.number(name, field(name).trim());
        let (count, is_calls) = (number("count")?, event == FigureKey::CALLS);
        let figure = RunFigure {
            value: if FigureKey::is_in_count(&event) { count } else { number("per_call")? },
            margin: if is_calls {
                Some(number("error")?.unwrap_or(0.0))
            } else {
                number("margin")?
            },
            noise: number("probe_noise")?.unwrap_or(0.0),
            calls: if is_calls { count.or(number("raw_count")?) } else { None },
            unit: field("unit").into(),
            status: field("status").into(),
        };
        let row = SavedRow {
            time: number("time")?,
            report: (field("timestamp").into(), field("time").into()),
            count,
            figure,
        };
        let cpus = if field("cpu").is_empty() {
            field("cpus").into()
        } else {
            format!("CPU {}", field("cpu"))
        };
        let scope = if field("scope") == "self" { Scope::Own } else { Scope::Total };
        let key = FigureKey {
            target: field("target").into(),
            cpus,
            by: by.into(),
            key: field("key").into(),
            event: event.into(),
            scope,
        };
        self.rows.entry(key).or_default().push(row);
        self.model = self
            .model
            .take()
            .or_else(|| Some(field("model").into_owned()).filter(|it| !it.is_empty()));
        Ok(())
    }

    fn number(&self, column: &str, text: &str) -> Result<Option<f64>> {
        if text.is_empty() {
            return Ok(None);
        }
        let plain =
            if self.has_decimal_commas { text.replacen(',', ".", 1) } else { text.to_owned() };
        match plain.parse::<f64>() {
            // A spreadsheet saves a number as it shows it.
            Ok(_)
                if plain.split_once("E+").is_some_and(|it| it.0.len() < 8)
                    && ["per_call", "margin"].contains(&column) =>
            {
                bail!("{column} is {text}, which a spreadsheet has rounded; {REMEDY}")
            }
            Ok(number) if number.is_finite() => Ok(Some(number)),
            _ => bail!(
                "{column} is {text:?}, which is no plain number; a spreadsheet may have added separators or made it a date; {REMEDY}"
            ),
        }
    }

    fn figures(mut self, name: String) -> Result<RunFigures> {
        let of_calls = |key: &FigureKey| FigureKey {
            event: FigureKey::CALLS.to_owned(),
            scope: Scope::Total,
            ..key.clone()
        };
        for rows in self.rows.values_mut() {
            // The totals stand for their intervals. Those are needed only where the totals have no margin.
            if rows.iter().any(|row| row.time.is_none() && row.figure.margin.is_some()) {
                rows.retain(|row| row.time.is_none());
            }
            rows.sort_by(|a, b| {
                a.report
                    .0
                    .cmp(&b.report.0)
                    .then(a.time.unwrap_or(f64::MAX).total_cmp(&b.time.unwrap_or(f64::MAX)))
            });
        }
        let mut figures = IndexMap::new();
        for (key, rows) in &self.rows {
            let calls = self.rows.get(&of_calls(key)).or_else(|| {
                self.rows.get(&FigureKey { by: String::new(), key: String::new(), ..of_calls(key) })
            });
            let calls: HashMap<_, _> =
                calls.into_iter().flatten().map(|row| (&row.report, row.figure.calls)).collect();
            let calls_of = |row: &SavedRow| calls.get(&row.report).copied().flatten();
            if key.is_counter() {
                rows.iter().try_for_each(|row| row.check(calls_of(row), key))?;
            }
            figures.insert(key.clone(), combined(rows, key, &calls_of));
        }
        Ok(RunFigures { name, model: self.model, figures })
    }
}

impl SavedRow {
    /// A spreadsheet that takes a decimal point for a separator of thousands multiplies the number.
    fn check(&self, calls: Option<f64>, key: &FigureKey) -> Result<()> {
        let (Some(per_call), Some(count), Some(calls), None) =
            (self.figure.value, self.count, calls, self.time)
        else {
            return Ok(());
        };
        ensure!(
            calls == 0.0 || self.figure.status != "ok" || per_call <= 500.0 * (count + 1.0) / calls,
            "{} of {} is {per_call} a call, but {count} in all; a spreadsheet may have dropped a decimal point; {REMEDY}",
            key.event,
            key.target
        );
        Ok(())
    }
}

/// One figure for all the runs of a file, or else for all its intervals.
fn combined(
    rows: &[SavedRow],
    key: &FigureKey,
    calls_of: &dyn Fn(&SavedRow) -> Option<f64>,
) -> RunFigure {
    let (totals, intervals): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.time.is_none());
    let batches = |rows: &[&SavedRow]| {
        let mut all = Batches::default();
        for row in rows {
            let (calls, mut one) = (
                calls_of(row)
                    .or_else(|| Some(row.count? / row.figure.value?).filter(|it| it.is_finite()))
                    .unwrap_or(1.0),
                Batches::default(),
            );
            row.figure.value.inspect(|value| one.push(Batch { calls, sum: calls * value }));
            if row.time.is_none() {
                one.end_run();
            }
            all += one;
        }
        all
    };
    let used = if totals.is_empty() { &intervals } else { &totals };
    let (calls, last) = (used.iter().map(|row| calls_of(row)).sum(), &used[used.len() - 1].figure);
    if key.event == FigureKey::CALLS {
        let runs = totals.len().max(1) as f64;
        let sum = |of: fn(&RunFigure) -> Option<f64>| {
            used.iter().map(|row| of(&row.figure)).sum::<Option<f64>>().map(|it| it / runs)
        };
        return RunFigure {
            value: sum(|it| it.value),
            margin: sum(|it| it.margin),
            calls,
            ..last.clone()
        };
    }
    let known = || used.iter().map(|row| &row.figure).filter(|it| it.value.is_some());
    let widest = known()
        .map(|it| it.margin)
        .collect::<Option<Vec<_>>>()
        .and_then(|all| all.into_iter().reduce(f64::max));
    let margin = batches(used).margin().or(widest).or_else(|| batches(&intervals).margin());
    let value = if let [only] = &used[..] { only.figure.value } else { batches(used).mean() };
    RunFigure {
        value,
        margin,
        noise: known().map(|it| it.noise).fold(0.0, f64::max),
        calls,
        ..known().next_back().unwrap_or(last).clone()
    }
}
