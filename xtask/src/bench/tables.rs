//! Lays the results out.

use super::{
    case::{Case, Events, Figure, Load, Mode, Tool},
    lab::{Lab, Results},
    plan::{AGENT, COMPARISONS, EMPTY_PAIR, FOOTPRINTS, FUNCTIONS, ONE_EVENT, USES},
    table::{Cell, Row, Table},
    targets,
};

/// A figure that repeats can still round either way.
const ROUNDING: f64 = 1.0;
/// The share by which sampling, or the place of a key in a hash map, can move a figure.
const CHANCE: f64 = 0.01;

pub fn all(results: &Results) -> [Table; 6] {
    [errors, costs, functions, uses, footprints, targets::table].map(|table| table(results))
}

/// The tools side by side on the short program.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    results: &'a Results,
    pub lab: Lab,
    pub events: Events,
}

impl<'a> Comparison<'a> {
    pub fn all(results: &'a Results) -> impl Iterator<Item = Self> {
        COMPARISONS.into_iter().map(move |(lab, events)| Self { results, lab, events })
    }

    pub fn label(self) -> String {
        format!("{}, {}", self.lab, describe(self.events))
    }

    pub fn has_instructions(&self) -> bool {
        matches!(self.events, Events::Hardware(_))
    }

    pub fn error(self, tool: Tool) -> Option<f64> {
        Some(self.get(tool, Figure::Reported)? - self.get(tool, Figure::Truth)?)
    }

    /// What the agent adds, over what `tool` adds.
    pub fn ratio_to(self, tool: Tool) -> Option<f64> {
        Some(self.get(AGENT, Figure::Added)? / self.get(tool, Figure::Added)?)
    }

    fn get(self, tool: Tool, figure: Figure) -> Option<f64> {
        self.results.get(self.lab, Case::Cost(Load::ShortProgram, tool, self.events), figure)
    }
}

fn errors(results: &Results) -> Table {
    let row = |comparison: Comparison<'_>| {
        let mut cells = vec![Cell::number(comparison.get(AGENT, Figure::Truth), 0)];
        for tool in [AGENT, Tool::Bpftool, Tool::Perf] {
            cells.push(Cell::number(comparison.get(tool, Figure::Reported), 1));
            cells.push(Cell::number(comparison.error(tool), 1));
        }
        Row { label: comparison.label(), cells }
    };
    Table {
        title: "Instructions reported for a call",
        columns: &["Guest", "Truth", "spe-agent", "Error", "bpftool", "Error", "perf", "Error"],
        rows: Comparison::all(results).filter(Comparison::has_instructions).map(row).collect(),
    }
}

fn costs(results: &Results) -> Table {
    let row = |comparison: Comparison<'_>| {
        let added = |tool| comparison.get(tool, Figure::Added);
        let own = [
            results.get(comparison.lab, EMPTY_PAIR, Figure::Added),
            added(Tool::MinimalPair),
            added(AGENT),
        ];
        let mut cells = Vec::from(own.map(|value| guarded(value, 0.0)));
        cells.extend([Tool::Bpftool, Tool::Perf].map(|tool| Cell::number(added(tool), 0)));
        let others = [Tool::MinimalPair, Tool::Bpftool, Tool::Perf];
        cells.extend(others.map(|tool| Cell::number(comparison.ratio_to(tool), 2)));
        Row { label: comparison.label(), cells }
    };
    Table {
        title: "Instructions added to a call",
        columns: &[
            "Guest",
            "Empty pair",
            "Minimal pair",
            "spe-agent",
            "bpftool",
            "perf",
            "Ours / minimal",
            "Ours / bpftool",
            "Ours / perf",
        ],
        rows: Comparison::all(results).map(row).collect(),
    }
}

fn functions(results: &Results) -> Table {
    let row = |load| {
        let added = |tool| results.get(Lab::Main, Case::Cost(load, tool, ONE_EVENT), Figure::Added);
        let (bare, own) = (added(Tool::MinimalPair), added(AGENT));
        let ratio = own.zip(bare).map(|(own, bare)| own / bare);
        Row {
            label: format!("{}, {}", name(Lab::Main, load), Lab::Main),
            cells: vec![Cell::number(bare, 0), Cell::number(own, 0), Cell::number(ratio, 2)],
        }
    };
    Table {
        title: "Instructions added to a function",
        columns: &["With one event", "Bare pair", "spe-agent", "Ours / bare"],
        rows: FUNCTIONS.map(row).into(),
    }
}

fn uses(results: &Results) -> Table {
    let row = |(lab, load, mode, events)| {
        let added = results.get(lab, Case::Cost(load, Tool::Agent(mode), events), Figure::Added);
        let chance = match (load, mode) {
            (Load::ShortProgram, Mode::Plain | Mode::Histogram) => 0.0,
            // A call that is drawn for the median costs many times as much as the others.
            (_, Mode::Slowest) => 10.0 * CHANCE,
            _ => CHANCE,
        };
        Row {
            label: format!("{}, {}{}", name(lab, load), describe(events), qualify(mode)),
            cells: vec![Cell::Text(lab.to_string()), guarded(added, chance)],
        }
    };
    Table {
        title: "Instructions added in other uses",
        columns: &["For each", "Guest", "Added"],
        rows: USES.map(row).into(),
    }
}

fn footprints(results: &Results) -> Table {
    let row = |(load, flag)| {
        let figures = [
            (Figure::FirstProbeMs, 0),
            (Figure::CountingMs, 0),
            (Figure::PeakResidentMib, 1),
            (Figure::IdleWakeups, 0),
        ];
        let cells = figures.map(|(figure, decimals)| {
            Cell::number(results.get(Lab::Main, Case::Footprint(load), figure), decimals)
        });
        Row { label: format!("{}, `{flag}`", Lab::Main), cells: cells.into() }
    };
    Table {
        title: "The agent itself",
        columns: &["Guest", "First probe, ms", "Counting, ms", "Peak resident, MiB", "Wake-ups"],
        rows: FOOTPRINTS.map(row).into(),
    }
}

fn guarded(value: Option<f64>, share: f64) -> Cell {
    value.map_or(Cell::Unmeasured, |value| Cell::Guarded { value, slack: ROUNDING + share * value })
}

fn name(lab: Lab, load: Load) -> &'static str {
    match load {
        Load::ShortProgram => "call of `short`",
        Load::CallingProgram => "call of `caller`",
        Load::KernelFunction if lab == Lab::Kprobes => "kernel function call (kprobes)",
        Load::KernelFunction => "kernel function call (fentry)",
        Load::UserFunction => "user function call",
        Load::SwitchOutside => "context switch outside targets",
        Load::SwitchInside => "context switch inside a target",
    }
}

fn describe(events: Events) -> String {
    let plural = |count| if count == 1 { "" } else { "s" };
    match events {
        Events::Default => "default events".to_owned(),
        Events::Hardware(count) => format!("{count} event{}", plural(count)),
        Events::Software(count) => format!("{count} software event{}", plural(count)),
    }
}

fn qualify(mode: Mode) -> String {
    match mode {
        Mode::Plain => String::new(),
        Mode::Budget => ", measured under a budget".to_owned(),
        Mode::Every(calls) => format!(", `--every {calls}`"),
        Mode::Histogram => ", `--hist instructions`".to_owned(),
        Mode::Slowest => ", `--slowest 3`".to_owned(),
        Mode::BesideFunction => ", beside a kernel function".to_owned(),
        Mode::SparseSpe => ", SPE, the probes alone".to_owned(),
        Mode::Spe => ", SPE, with the stand-in's interrupts".to_owned(),
    }
}
