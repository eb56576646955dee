//! A flame graph, as SVG without a script: each function is as wide as its share, above its caller.

use std::{borrow::Cow, collections::BTreeMap};

use maud::{Markup, html};

use super::frames_of_keys;
use crate::{
    base::Level,
    model::{ByLevel, RecordingProfile},
    output::{inert, table::Number},
};

const WIDTH: f64 = 1200.0;
const ROW: f64 = 18.0;
/// A narrower box could not be seen, and is left out with all above it.
const NARROWEST: f64 = 0.5;
const LETTER: f64 = 6.7;
const KEY_WIDTH: f64 = 90.0;

/// The fill and the ink for each of [`Level::ALL`], as on a light page.
const LEVEL_COLOURS: ByLevel<[&str; 2]> = [
    ["#c9d6e4", DARK],
    ["#62b3e8", DARK],
    ["#1c62b0", LIGHT],
    ["#c877b0", DARK],
    ["#f2a11c", DARK],
    ["#9c2f10", LIGHT],
    ["#12805f", LIGHT],
    ["#6b5bb5", LIGHT],
    ["#a2a6ad", DARK],
];
/// For boxes without loads. They mean nothing, and only set neighbours apart.
const PLAIN_FILLS: [&str; 4] = ["#f3d9b1", "#eecb9a", "#f6e3c5", "#e9c08a"];
const DARK: &str = "#171c26";
const LIGHT: &str = "#ffffff";

#[derive(Default)]
struct FlameNode<'a> {
    weight: u64,
    /// The latency of its loads, or their number where they have none.
    cost: ByLevel<f64>,
    /// Their positions among all nodes.
    callees: BTreeMap<Cow<'a, str>, usize>,
}

struct FlameBox<'a> {
    name: &'a str,
    node: &'a FlameNode<'a>,
    depth: usize,
    /// The weight of all that lies to its left.
    offset: u64,
}

/// `table` has a row for each stack.
pub fn draw(table: &RecordingProfile) -> Markup {
    let nodes = tree(table);
    let (total, mut boxes) = (nodes[0].weight, Vec::new());
    let scale = WIDTH / total.max(1) as f64;
    let mut waiting = vec![FlameBox { name: "all", node: &nodes[0], depth: 0, offset: 0 }];
    while let Some(caller) = waiting.pop() {
        let (depth, mut offset) = (caller.depth + 1, caller.offset);
        for (name, &position) in &caller.node.callees {
            let node = &nodes[position];
            waiting.extend((node.weight as f64 * scale >= NARROWEST).then_some(FlameBox {
                name,
                node,
                depth,
                offset,
            }));
            offset = offset.saturating_add(node.weight);
        }
        boxes.push(caller);
    }
    let levels: Vec<_> = table.total.memory.levels().collect();
    let rows = boxes.iter().map(|it| it.depth + 1).max().unwrap_or(1)
        + if levels.is_empty() { 0 } else { 2 };
    let height = rows as f64 * ROW;
    html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (WIDTH) " " (height) } role="img"
            aria-label="Flame graph" font-family="ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="11" {
            @for (nth, level) in levels.into_iter().enumerate() {
                (label(level.name(), [nth as f64 * KEY_WIDTH, 0.0, KEY_WIDTH], LEVEL_COLOURS[level as usize]))
            }
            @for it in &boxes { (it.draw(total, scale, height)) }
        }
    }
}

/// The root comes first. A list and no nesting, so that no depth of a stack can overflow the agent's.
fn tree(table: &RecordingProfile) -> Vec<FlameNode<'_>> {
    let mut nodes = vec![FlameNode::default()];
    for line in table.intervals().flatten().filter(|line| line.weight() > 0) {
        let memory = line.counts().memory;
        let cost = Level::ALL
            .map(|it| memory.operations_at(it) * memory.at(it).mean_latency().unwrap_or(1.0));
        let mut frames =
            frames_of_keys(table, line).chain(line.stack().iter().map(|it| Cow::from(&**it)));
        let mut position = Some(0);
        while let Some(at) = position {
            let (next, node) = (nodes.len(), &mut nodes[at]);
            node.weight = node.weight.saturating_add(line.weight());
            node.cost.iter_mut().zip(cost).for_each(|(sum, more)| *sum += more);
            position = frames.next().map(|name| *node.callees.entry(name).or_insert(next));
            nodes.extend((position == Some(next)).then(FlameNode::default));
        }
    }
    nodes
}

impl FlameBox<'_> {
    fn draw(&self, total: u64, scale: f64, height: f64) -> Markup {
        let FlameNode { weight, cost, .. } = self.node;
        let costs = Level::ALL.into_iter().zip(cost).filter(|&(_, &cost)| cost > 0.0);
        let level = costs.max_by(|a, b| a.1.total_cmp(b.1)).map(|(level, _)| level);
        let hash = self.name.bytes().map(usize::from).sum::<usize>();
        let plain = [PLAIN_FILLS[hash % PLAIN_FILLS.len()], DARK];
        let top = height - (self.depth + 1) as f64 * ROW;
        let place = [self.offset as f64 * scale, top, *weight as f64 * scale];
        // XML allows neither of these two.
        let name = inert::line(self.name).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        html! {
            g {
                title {
                    (name) ": " (Number::Share(*weight, total))
                    @if let Some(level) = level { ", its loads wait most for " (level.name()) }
                }
                (label(&name, place, level.map_or(plain, |level| LEVEL_COLOURS[level as usize])))
            }
        }
    }
}

/// A box, with as much of `name` as fits.
fn label(name: &str, [left, top, width]: [f64; 3], [fill, ink]: [&str; 2]) -> Markup {
    let room = ((width - 6.0) / LETTER) as usize;
    let shown: String = match room {
        _ if name.chars().count() <= room => name.into(),
        0..3 => String::new(),
        _ => name.chars().take(room - 1).chain(['…']).collect(),
    };
    let short = |number: f64| format!("{number:.1}");
    html! {
        rect x=(short(left)) y=(top) width=(short((width - 1.0).max(NARROWEST))) height=(ROW - 1.0) rx="2" fill=(fill) {}
        @if !shown.is_empty() { text x=(short(left + 3.0)) y=(top + 12.5) fill=(ink) { (shown) } }
    }
}
