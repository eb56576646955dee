//! The bar chart of `--hist`.

use std::{
    fmt::{self, Write},
    ops::Range,
};

use super::{
    table::{Cell, Column, Table},
    text_style::{INDENT, number, percent},
};
use crate::model::{Bucket, Status, rows::HistogramView};

const MOST_BARS: usize = 12;
/// The widths of a bar's values, its calls, their share, and the shortest bar.
const WIDTHS: [usize; 4] = [30, 12, 6, 0];
const LONGEST_BAR: f64 = 40.0;

impl HistogramView<'_> {
    /// `shown` is the status that the block's heading has told already.
    pub fn render(&self, out: &mut String, shown: Status) -> fmt::Result {
        let noise = (self.removed.noise * self.unit.scale()).ceil();
        let figure = |(name, value): (&str, Option<f64>)| {
            Some(match value? {
                value if self.is_below_noise(value) => {
                    format!("{name} <= {}", number(value + noise))
                }
                value => format!("{name} {}", number(value)),
            })
        };
        let Some(mut figures) = self.figures().map(figure).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        figures.extend(self.margin().map(|margin| format!("+-{}", number(margin))));
        let is_faint = self.figures().filter_map(|it| it.1).any(|value| self.is_below_noise(value));
        let doubts = (self.status - shown) | Status::BELOW_NOISE.when(is_faint);
        let doubts = if doubts.is_empty() { String::new() } else { format!("  ({doubts})") };
        writeln!(out, "{INDENT}{} per call    {}{doubts}", self.label, figures.join("    "))?;

        let bars = self.bars();
        let tallest = bars.iter().map(|bar| bar.2).fold(0.0, f64::max);
        let all: f64 = bars.iter().map(|bar| bar.2).sum();
        let rows = bars.into_iter().map(|(low, high, calls)| {
            let [low, high] = [low, high - 1].map(|value| number(value as f64 * self.unit.scale()));
            let values = if low == high { low } else { format!("{low} to {high}") };
            let bar = "#".repeat((LONGEST_BAR * calls / tallest).ceil() as usize);
            let figures = [values, number(calls), percent(calls / all)].map(Cell::figure);
            figures.into_iter().chain([Cell::Text(bar)]).collect()
        });
        let columns = [""; 3].map(Column::number).into_iter().chain([Column::text("")]).collect();
        let table = Table { columns, rows: rows.collect(), ..Table::default() };
        out.push_str(&table.text_with_widths(INDENT, |column| WIDTHS[column]));
        Ok(())
    }

    /// The start, end and calls of each bar. Neighbours are joined, twice as many each time, until
    /// the chart is short. Values that no call had get no bar.
    fn bars(&self) -> Vec<(u64, u64, f64)> {
        let buckets: Vec<_> = self.histogram.buckets().collect();
        let joined = |shift: u32| {
            let key = |start| agent_common::bucket_of(start) >> shift;
            let groups = buckets.chunk_by(|(a, _), (b, _)| key(a.start) == key(b.start));
            let bar = |group: &[(Range<u64>, Bucket)]| {
                let calls = group.iter().map(|&(_, bucket)| self.calls_in(bucket)).sum();
                (group[0].0.start, group[group.len() - 1].0.end, calls)
            };
            groups.map(bar).collect::<Vec<_>>()
        };
        (0..usize::BITS).map(joined).find(|bars| bars.len() <= MOST_BARS).unwrap_or_default()
    }
}
