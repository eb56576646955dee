//! Charts of boxes and clipped layers, so that text and patterns keep their size on any screen.

use std::{iter, ops::Range};

use maud::{Markup, html};

use super::{
    page::{Bar, MemorySection},
    timeline::Slice,
    words::{self, plain},
};
use crate::{
    base::Level,
    model::share,
    output::table::{Cell, Column, Table},
};

const MOST_TICKS: f64 = 6.0;
/// The height of a rare value's bar, which would otherwise look like none.
const LOWEST_BAR: f64 = 0.03;

/// Formats a position, which is a share of the chart's width or height, as a CSS percentage.
fn css(share: f64) -> String {
    format!("{}%", (1e4 * share).round() / 100.0)
}

fn span(part: &Range<f64>) -> String {
    format!("left:{};width:{}", css(part.start), css(part.end - part.start))
}

/// The least of 1, 2 and 5 times a power of ten that is not below `value`.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|step| step * power >= value).unwrap_or(10.0) * power
}

fn axis(ticks: impl Iterator<Item = (f64, String)>) -> Markup {
    html! {
        .axis aria-hidden="true" {
            @for (place, label) in ticks { span style={ "left:" (css(place)) } { (label) } }
        }
    }
}

pub fn key(level: Level) -> Markup {
    html! { span.key { i class=(level.name()) {} (level.name()) } }
}

pub fn legend(levels: impl Iterator<Item = Level>) -> Markup {
    html! { p.legend { @for level in levels { (key(level)) " " } } }
}

/// A chart's tooltips as a collapsed table, for a keyboard and a screen reader.
pub fn numbers(table: &Table) -> Markup {
    html! { details { summary { "The numbers" } (table) } }
}

/// Draws loads per second, with the farthest level at the bottom, where it is easiest to follow.
pub fn timeline(memory: &MemorySection, slices: &[Slice], id: usize) -> Markup {
    let all: Vec<_> = memory.total.levels().collect();
    let misses: Vec<_> = all.iter().copied().filter(|level| level.missed_l1()).collect();
    let has_choice = !misses.is_empty() && misses != all;
    html! {
        .timeline {
            .controls {
                (legend(all.iter().copied()))
                @if has_choice {
                    .choice role="radiogroup" aria-label="Levels to draw" {
                        @let group = format!("levels{id}");
                        label { input.misses type="radio" name=(group) checked; "L1 misses" }
                        label { input type="radio" name=(group); "All loads" }
                    }
                }
            }
            .of-all { (layers(slices, &all, memory.unit)) }
            @if has_choice { .of-misses { (layers(slices, &misses, memory.unit)) } }
        }
        @if slices.iter().any(|slice| slice.is_incomplete) {
            p.remark { "A dashed line is over the times in which loads were dropped or not seen." }
        }
        @if !memory.timeline_remark.is_empty() { p.remark { (memory.timeline_remark) } }
        (numbers(&slices_table(slices, &all)))
    }
}

fn layers(slices: &[Slice], levels: &[Level], unit: &str) -> Markup {
    let end = slices.last().map_or(1.0, |last| last.seconds.end);
    let place = |slice: &Slice| slice.seconds.start / end..slice.seconds.end / end;
    let rate = |slice: &Slice, levels: &[Level]| {
        let loads = levels.iter().map(|&level| slice.loads[level as usize]).sum();
        share(loads, slice.length()).unwrap_or(0.0)
    };
    let peak = slices.iter().map(|slice| rate(slice, levels)).fold(1.0, f64::max);
    let step = round_up(peak / 4.0);
    let top = (peak / step).ceil() * step;
    // Each layer holds the levels from its own on, and the next is drawn over it.
    let outline = |levels: &[Level]| {
        let corners = slices.iter().map(|slice| {
            let (Range { start, end }, y) = (place(slice), css(1.0 - rate(slice, levels) / top));
            format!("{} {y},{} {y}", css(start), css(end))
        });
        format!("clip-path:polygon(0 100%,{},100% 100%)", corners.collect::<Vec<_>>().join(","))
    };
    let tip = |slice: &Slice| {
        let [start, end] = [slice.seconds.start, slice.seconds.end].map(words::seconds);
        let line =
            |&it: &Level| format!("{} {}", it.name(), words::whole(slice.loads[it as usize]));
        let lines = iter::once(format!("{start} to {end}")).chain(levels.iter().map(line));
        lines.collect::<Vec<_>>().join("\n")
    };
    let multiples = |step: f64, last: f64| {
        (0..).map(move |nth| f64::from(nth) * step).take_while(move |&it| it <= last * 1.0001)
    };
    html! {
        .plot role="img" aria-label={ (unit) " a second, by level" } {
            @for rate in multiples(step, top) {
                span.rule style={ "bottom:" (css(rate / top)) } { span { (words::short(rate)) } }
            }
            @for (nth, level) in levels.iter().enumerate() {
                i class=(level.name()) style=(outline(&levels[nth..])) {}
            }
            @for slice in slices {
                b.incomplete[slice.is_incomplete] style=(span(&place(slice))) title=(tip(slice)) {}
            }
        }
        (axis(multiples(round_up(end / MOST_TICKS), end).map(|it| (it / end, words::seconds(it)))))
    }
}

fn slices_table(slices: &[Slice], levels: &[Level]) -> Table {
    let row = |slice: &Slice| {
        let ends = [slice.seconds.start, slice.seconds.end];
        let loads = levels.iter().map(|&level| match slice.loads[level as usize] {
            0.0 if slice.is_incomplete => Cell::Unknown,
            loads if slice.is_incomplete => {
                Cell::Number(loads, format!("≥ {}", words::whole(loads)))
            }
            loads => Cell::unless_zero(loads, words::whole),
        });
        ends.map(|it| Cell::of(Some(it), words::seconds)).into_iter().chain(loads).collect()
    };
    let ends = ["From", "To"].map(Column::number);
    Table {
        label: "Timeline".to_owned(),
        columns: ends.into_iter().chain(levels.iter().copied().map(Column::Level)).collect(),
        rows: slices.iter().map(row).collect(),
        ..Table::default()
    }
}

/// A logarithmic axis, between two powers of two. It holds their exponents.
pub struct Scale(Range<f64>);

impl Scale {
    pub fn of<'a>(bars: impl Iterator<Item = &'a Bar>) -> Option<Self> {
        let all =
            bars.map(Self::exponents).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
        Some(Self(all.start.floor()..all.end.ceil().max(all.start.floor() + 1.0)))
    }

    /// Zero has no logarithm, so its bar is put just below the next.
    fn exponents(Bar { values, .. }: &Bar) -> Range<f64> {
        values.start.max(values.end / 2.0).log2()..values.end.log2()
    }

    fn place(&self, exponent: f64) -> f64 {
        (exponent - self.0.start) / (self.0.end - self.0.start)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        let step = ((self.0.end - self.0.start) / MOST_TICKS).ceil() as usize;
        (self.0.start as i32..=self.0.end as i32).step_by(step).map(f64::from)
    }

    pub fn axis(&self) -> Markup {
        axis(self.ticks().map(|exponent| (self.place(exponent), words::short(exponent.exp2()))))
    }

    /// A bar's area is its count, since buckets differ in width.
    pub fn histogram(&self, bars: &[Bar], class: &str, name: &str, unit: &str) -> Markup {
        let place = |bar: &Bar| {
            let Range { start, end } = Self::exponents(bar);
            self.place(start)..self.place(end)
        };
        let density =
            |bar: &Bar| share(bar.count, place(bar).end - place(bar).start).unwrap_or(0.0);
        let tallest = bars.iter().map(density).fold(f64::MIN_POSITIVE, f64::max);
        let corners = bars.iter().map(|bar| {
            let [left, right] = [place(bar).start, place(bar).end].map(css);
            let y = css(1.0 - (density(bar) / tallest).max(LOWEST_BAR));
            format!("{left} 100%,{left} {y},{right} {y},{right} 100%")
        });
        let outline = format!("clip-path:polygon({})", corners.collect::<Vec<_>>().join(","));
        let tip = |Bar { values, count }: &Bar| {
            let [start, end] = [values.start, values.end].map(words::number);
            format!("from {start} to under {end}: {} {unit}", words::whole(*count))
        };
        html! {
            .plot.histogram role="img" aria-label={ "Histogram of " (plain(name)) } {
                @for tick in self.ticks() { span.tick style={ "left:" (css(self.place(tick))) } {} }
                @if !bars.is_empty() { i class=(class) style=(outline) {} }
                @for bar in bars { b style=(span(&place(bar))) title=(tip(bar)) {} }
            }
        }
    }
}
