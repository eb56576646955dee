//! Pictures in one line: the stacked bar of levels, and the trend.

use std::collections::VecDeque;

use ratatui::{
    style::{Color, Stylize},
    text::Span,
};

use crate::{base::Level, model::ByLevel};

/// A level with this share gets a cell, since a few slow loads can be most of the cost.
const VISIBLE_SHARE: f64 = 0.01;
const HEIGHTS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The glyphs alone tell the levels apart. The colours are near those of Okabe and Ito.
pub fn glyphs(level: Level, cells: usize) -> Span<'static> {
    let (glyph, colour) = match level {
        Level::L1 => ("░", 74),
        Level::L2 => ("▒", 36),
        Level::Llc => ("▓", 178),
        Level::Peer => ("P", 175),
        Level::Dram => ("█", 166),
        Level::Remote => ("R", 32),
        Level::Io => ("I", 244),
        Level::BeyondL1 => ("+", 178),
        Level::Unknown => ("u", 244),
    };
    glyph.repeat(cells).fg(Color::Indexed(colour))
}

/// The stacked bar of loads by level, or a dash if no load was sampled.
pub fn levels(loads: &ByLevel<f64>, cells: usize) -> Vec<Span<'static>> {
    let all = loads.iter().sum::<f64>();
    if all <= 0.0 {
        return vec![format!("{:cells$}", "-").into()];
    }
    let shares = loads.map(|loads| loads / all);
    let mut given = [0; Level::ALL.len()];
    for _ in 0..cells {
        let claim = |&index: &usize| {
            let is_hidden = given[index] == 0 && shares[index] >= VISIBLE_SHARE;
            let owed = shares[index] * cells as f64 - given[index] as f64;
            if is_hidden { owed + cells as f64 } else { owed }
        };
        let first = (0..given.len()).max_by(|a, b| claim(a).total_cmp(&claim(b)));
        given[first.expect("there are levels")] += 1;
    }
    Level::ALL.into_iter().zip(given).map(|(level, cells)| glyphs(level, cells)).collect()
}

/// A sparkline of the last values, scaled to the highest. Only zero gets the lowest glyph.
pub fn trend(values: &VecDeque<Option<f64>>, cells: usize) -> String {
    let shown = values.iter().skip(values.len().saturating_sub(cells));
    let highest = shown.clone().flatten().fold(f64::MIN_POSITIVE, |a, &b| a.max(b));
    let top = (HEIGHTS.len() - 1) as f64;
    let glyph = |value: &Option<f64>| {
        value.map_or('?', |value| HEIGHTS[(value / highest * top).ceil().min(top) as usize])
    };
    format!("{:>cells$}", shown.map(glyph).collect::<String>())
}
