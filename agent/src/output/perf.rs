//! `-x` and `-j`: the fields and rows of perf 6.12, for the parsers that exist for them.

use std::collections::BTreeMap;

use super::{OutputOptions, Period, inert, printable};
use crate::{
    base::{Cpu, Slot},
    model::{
        Report, Scope, Status, TargetStats, Unit,
        rows::{self, Row},
    },
};

struct PerfStatLine {
    target: Option<String>,
    cpu: Option<Cpu>,
    row: Row,
}

pub fn csv(layout: &OutputOptions, report: &Report, period: Period, separator: &str) -> String {
    let time = match period {
        Period::Interval(time) => Some(format!("{:.9}", time.as_secs_f64())),
        Period::Summary => Some("summary".to_owned()),
        Period::Run => None,
    };
    let render = |line: PerfStatLine| {
        let whole =
            line.row.unit != Unit::Clock && line.row.count.is_none_or(|count| count.fract() == 0.0);
        let (metric, metric_name) = line
            .metric()
            .map_or_else(Default::default, |(value, name)| (format!("{value:.2}"), name));
        // There is no quoting, and a C++ name has commas and spaces.
        let field = |name: &String| printable(name).replace(separator, "_").replace('\n', "_");
        let target = line.target.as_ref().map(field);
        let place = [time.clone(), target, line.cpu.map(|cpu| format!("CPU{cpu}"))];
        let count = [line.count(if whole { 0 } else { 2 }), line.unit().to_owned(), line.event()];
        let rest = [
            line.row.running_ns.to_string(),
            line.running_percent(),
            metric,
            line.with_doubts(&metric_name),
        ];
        let fields = count.into_iter().chain(layout.cgroup.as_ref().map(field)).chain(rest);
        place.into_iter().flatten().chain(fields).collect::<Vec<_>>().join(separator) + "\n"
    };
    lines(layout, report).into_iter().map(render).collect()
}

pub fn json(layout: &OutputOptions, report: &Report, period: Period) -> String {
    let string = |text: &str| inert::json(&serde_json::Value::from(text).to_string()).into_owned();
    let render = |line: PerfStatLine| {
        let metric = line.metric();
        let members = [
            ("interval", period.seconds().map(|seconds| format!("{seconds:.9}"))),
            ("target", line.target.as_deref().map(string)),
            ("cpu", line.cpu.map(|cpu| string(&cpu.to_string()))),
            ("counter-value", Some(string(&line.count(6)))),
            ("unit", Some(string(line.unit()))),
            ("event", Some(string(&line.event()))),
            ("cgroup", layout.cgroup.as_deref().map(string)),
            ("event-runtime", Some(line.row.running_ns.to_string())),
            ("pcnt-running", Some(line.running_percent())),
            ("metric-value", metric.as_ref().map(|(value, _)| string(&format!("{value:.6}")))),
            ("metric-unit", metric.as_ref().map(|(_, name)| string(&line.with_doubts(name)))),
            ("status", line.doubts().map(|doubts| string(&doubts.to_string()))),
        ];
        let members =
            members.into_iter().filter_map(|(key, value)| Some(format!("\"{key}\" : {}", value?)));
        format!("{{{}}}\n", members.collect::<Vec<_>>().join(", "))
    };
    lines(layout, report).into_iter().map(render).collect()
}

/// In perf's order: all CPUs of one event, and then the next event.
fn lines(layout: &OutputOptions, report: &Report) -> Vec<PerfStatLine> {
    let mut targets = BTreeMap::<Option<Slot>, BTreeMap<Option<Cpu>, TargetStats>>::new();
    for (&(slot, cpu), block) in &report.blocks {
        *targets.entry(layout.per_target.then_some(slot)).or_default().entry(cpu).or_default() +=
            block.clone();
    }
    let mut lines = Vec::new();
    for (slot, cpus) in targets {
        let target = slot.map(|slot| layout.targets[slot.index()].brief());
        let mut numbered = Vec::new();
        for (cpu, block) in cpus {
            let selected = layout
                .selection
                .order
                .iter()
                .map(|&row| rows::selected(&layout.selection, &block, row));
            let own = rows::events(&layout.selection, &block, Scope::Own);
            let more = own.into_iter().filter(|_| layout.per_target).chain(rows::memory(&block));
            // The histogram comes last, since each CPU has buckets of its own.
            let more = more.chain(rows::histogram(&layout.selection, &block));
            let rows = selected.chain(more.map(Some)).enumerate();
            numbered.extend(rows.filter_map(|(number, row)| {
                Some((number, PerfStatLine { target: target.clone(), cpu, row: row? }))
            }));
        }
        numbered.sort_by_key(|(number, _)| *number);
        lines.extend(numbered.into_iter().map(|(_, line)| line));
    }
    lines
}

impl PerfStatLine {
    fn count(&self, decimals: usize) -> String {
        match self.row.count {
            Some(nanoseconds) if self.row.unit == Unit::Clock => {
                format!("{:.decimals$}", nanoseconds / 1e6)
            }
            Some(count) => format!("{count:.decimals$}"),
            None if self.row.status.contains(Status::NOT_SUPPORTED) => "<not supported>".to_owned(),
            None => "<not counted>".to_owned(),
        }
    }

    fn unit(&self) -> &str {
        if self.row.unit == Unit::Clock { "msec" } else { self.row.unit.name() }
    }

    fn event(&self) -> String {
        match self.row.scope {
            _ if let Some(values) = &self.row.bucket => {
                format!("{}:{}-{}", self.row.event, values.start, values.end)
            }
            Scope::Own => format!("{}:self", self.row.event),
            Scope::Total => self.row.event.clone(),
        }
    }

    fn running_percent(&self) -> String {
        let share = if self.row.is_thinned { self.row.observed } else { self.row.running };
        format!("{:.2}", 100.0 * share.unwrap_or(1.0))
    }

    /// perf's ratio where it has one, and otherwise the count for each call.
    fn metric(&self) -> Option<(f64, String)> {
        if let Some(ratio) = &self.row.ratio {
            return Some((ratio.value, ratio.name.clone()));
        }
        let name = format!("{} per call", self.row.unit.name());
        Some((self.row.per_call?, name.trim_start().to_owned()))
    }

    /// The row's status, where it qualifies a printed number or a bound that is not printed.
    fn doubts(&self) -> Option<Status> {
        let Row { count, per_call, bound, status, .. } = self.row;
        let has_figure = count.or(per_call).is_some() || bound.is_some();
        Some(status).filter(|status| has_figure && !status.is_empty())
    }

    /// Appends the status to the metric's name, since `-x` has no other field for it.
    fn with_doubts(&self, name: &str) -> String {
        let Some(doubts) = self.doubts() else { return name.to_owned() };
        format!("{name} ({})", doubts.to_string().replace('-', " ")).trim_start().to_owned()
    }
}
