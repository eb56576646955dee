//! `-x` and `-j`: the fields and rows of perf 6.12, for the parsers that exist for them.

use std::collections::BTreeMap;

use super::{OutputOptions, Period, inert, printable};
use crate::{
    base::{Cpu, Slot},
    model::{
        Metric, Profile, Report, Scope, Status, TargetStats, Unit,
        rows::{self, PartsView, Row},
    },
};

/// What a line is about.
#[derive(Clone)]
struct PerfPlace {
    target: Option<String>,
    thread: Option<String>,
    cpu: Option<Cpu>,
}

enum PerfFigures {
    Event(Box<PerfStatLine>),
    /// One metric on a line of its own, or all of them under `--metric-only`.
    Metrics(Vec<(String, Row)>),
}

struct PerfStatLine {
    row: Row,
}

fn metric_title(metric: &Metric) -> String {
    format!("{}  {}", metric.unit, metric.label).trim_start().to_owned()
}

/// There is no quoting, and a C++ name has commas and spaces.
fn field(text: &str, separator: &str) -> String {
    printable(text).replace(separator, "_").replace('\n', "_")
}

/// The line that names the columns of `--metric-only`, after those that say what a line is about.
pub fn metric_titles(layout: &OutputOptions, separator: &str) -> String {
    let titles = layout.selection.metrics.iter().map(|it| field(&metric_title(it), separator));
    titles.collect::<Vec<_>>().join(separator) + "\n"
}

pub fn csv(layout: &OutputOptions, report: &Report, period: Period, separator: &str) -> String {
    let time = match period {
        Period::Interval(time) => Some(format!("{:.9}", time.as_secs_f64())),
        Period::Summary => Some("summary".to_owned()),
        Period::Run => None,
    };
    let field = |name: &String| field(name, separator);
    let render = |(place, figures): (PerfPlace, PerfFigures)| {
        let cpu = place.cpu.map(|cpu| match layout.groups.get(cpu) {
            Some((name, size)) => format!("{name}{separator}{size}"),
            None => format!("CPU{cpu}"),
        });
        let place =
            [time.clone(), place.target.as_ref().map(field), place.thread.as_ref().map(field), cpu];
        let value = |row: &Row| row.count.map_or_else(String::new, |it| format!("{it:.2}"));
        let (mut count, mut rest): ([String; 3], [String; 4]) = Default::default();
        let is_repeated = report.blocks.values().any(|block| block.runs > 0);
        let mut deviation = is_repeated.then(String::new);
        match figures {
            PerfFigures::Metrics(all) if layout.is_metric_only => {
                let fields = place.into_iter().flatten().chain(all.iter().map(|it| value(&it.1)));
                return fields.collect::<Vec<_>>().join(separator) + "\n";
            }
            PerfFigures::Metrics(all) => {
                let (name, row) = &all[0];
                let status = row.status.to_string().replace('-', " ");
                rest[2] = value(row);
                rest[3] = field(&if row.status.is_empty() {
                    name.clone()
                } else {
                    format!("{name} ({status})")
                });
            }
            PerfFigures::Event(line) => {
                let whole = line.row.unit != Unit::Clock
                    && line.row.count.is_none_or(|count| count.fract() == 0.0);
                let (metric, metric_name) = line
                    .metric()
                    .map_or_else(Default::default, |(value, name)| (format!("{value:.2}"), name));
                deviation = line.deviation(layout).map(|it| format!("{it}%")).or(deviation);
                count =
                    [line.count(if whole { 0 } else { 2 }), line.unit().to_owned(), line.event()];
                rest = [
                    line.row.running_ns.to_string(),
                    line.running_percent(),
                    metric,
                    line.with_doubts(&metric_name),
                ];
            }
        }
        let fields =
            count.into_iter().chain(layout.cgroup.as_ref().map(field)).chain(deviation).chain(rest);
        place.into_iter().flatten().chain(fields).collect::<Vec<_>>().join(separator) + "\n"
    };
    lines(layout, report).into_iter().map(render).collect()
}

pub fn json(layout: &OutputOptions, report: &Report, period: Period) -> String {
    let string = |text: &str| inert::json(&serde_json::Value::from(text).to_string()).into_owned();
    let render = |(place, figures): (PerfPlace, PerfFigures)| {
        let group = place.cpu.and_then(|cpu| layout.groups.get(cpu));
        let mut members = vec![
            ("interval", period.seconds().map(|seconds| format!("{seconds:.9}"))),
            ("target", place.target.as_deref().map(string)),
            ("thread", place.thread.as_deref().map(string)),
            ("cpu", place.cpu.filter(|_| group.is_none()).map(|cpu| string(&cpu.to_string()))),
            (layout.groups.kind, group.map(|(name, _)| string(name))),
            ("aggregate-number", group.map(|(_, size)| size.to_string())),
        ];
        let value = |row: &Row| {
            Some(string(&row.count.map_or_else(|| "none".to_owned(), |it| format!("{it:.6}"))))
        };
        match &figures {
            PerfFigures::Metrics(all) if layout.is_metric_only => {
                members.extend(all.iter().map(|(name, row)| (&**name, value(row))));
            }
            PerfFigures::Metrics(all) => members.extend(all.iter().flat_map(|(name, row)| {
                let status = (!row.status.is_empty()).then(|| string(&row.status.to_string()));
                [
                    ("metric-value", value(row)),
                    ("metric-unit", Some(string(name))),
                    ("status", status),
                ]
            })),
            PerfFigures::Event(line) => {
                let metric = line.metric();
                members.extend([
                    ("counter-value", Some(string(&line.count(6)))),
                    ("unit", Some(string(line.unit()))),
                    ("event", Some(string(&line.event()))),
                    ("cgroup", layout.cgroup.as_deref().map(string)),
                    ("variance", line.deviation(layout)),
                    ("event-runtime", Some(line.row.running_ns.to_string())),
                    ("pcnt-running", Some(line.running_percent())),
                    (
                        "metric-value",
                        metric.as_ref().map(|(value, _)| string(&format!("{value:.6}"))),
                    ),
                    (
                        "metric-unit",
                        metric.as_ref().map(|(_, name)| string(&line.with_doubts(name))),
                    ),
                    ("status", line.doubts().map(|doubts| string(&doubts.to_string()))),
                ]);
            }
        }
        let members = members
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{} : {}", string(key), value?)));
        format!("{{{}}}\n", members.collect::<Vec<_>>().join(", "))
    };
    lines(layout, report).into_iter().map(render).collect()
}

/// In perf's order: all CPUs or threads of one event, and then the next event.
fn lines(layout: &OutputOptions, report: &Report) -> Vec<(PerfPlace, PerfFigures)> {
    let selection = &layout.selection;
    let mut targets =
        BTreeMap::<Option<Slot>, Profile<(Option<String>, Option<Cpu>), TargetStats>>::new();
    for (&(slot, cpu), block) in &report.blocks {
        let places = targets.entry(layout.per_target.then_some(slot)).or_default();
        if layout.per_thread {
            let threads = PartsView::of(selection, block).ranked.into_iter();
            threads.for_each(|(keys, part)| places.add((Some(keys.join("-")), cpu), part));
        } else {
            places.add((None, cpu), block.clone());
        }
    }
    let mut lines = Vec::new();
    for (slot, places) in targets {
        let target = slot.map(|slot| layout.targets[slot.index()].brief());
        let mut numbered = Vec::new();
        for ((thread, cpu), block) in places {
            let place = PerfPlace { target: target.clone(), thread, cpu };
            let metrics =
                selection.metrics.iter().map(metric_title).zip(rows::metrics(selection, &block));
            if layout.is_metric_only {
                numbered.push((0, (place, PerfFigures::Metrics(metrics.collect()))));
                continue;
            }
            let event = |row| PerfFigures::Event(PerfStatLine { row }.into());
            let selected = selection
                .order
                .iter()
                .map(|&row| rows::selected(selection, &block, row).map(event));
            let own = rows::events(selection, &block, Scope::Own);
            let more = own.into_iter().filter(|_| layout.per_target).chain(rows::memory(&block));
            // The histogram comes last, since each CPU has buckets of its own.
            let more = more.chain(rows::histogram(selection, &block)).map(event);
            let rows = selected
                .chain(metrics.map(|it| PerfFigures::Metrics(vec![it])).chain(more).map(Some));
            numbered.extend(
                rows.enumerate().filter_map(|(number, row)| Some((number, (place.clone(), row?)))),
            );
        }
        // perf has all events of one socket, core or node together.
        if layout.groups.kind.is_empty() {
            numbered.sort_by_key(|(number, _)| *number);
        }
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

    /// Under `-r`, the standard error in percent. A sum of targets has none.
    fn deviation(&self, layout: &OutputOptions) -> Option<String> {
        let deviation =
            self.row.deviation.filter(|_| layout.per_target || layout.targets.len() == 1)?;
        Some(format!("{:.2}", 100.0 * deviation))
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

    /// The calibration's noise as a share of the count, if that is too large to leave unsaid.
    fn large_noise(&self) -> Option<f64> {
        const LARGE: f64 = 0.1;
        crate::model::share(self.row.removed?.noise, self.row.per_call?)
            .filter(|&share| share > LARGE)
    }

    /// Appends the status or a large noise to the metric's name, since `-x` has no field for them.
    fn with_doubts(&self, name: &str) -> String {
        let status = self.doubts().map(|doubts| doubts.to_string().replace('-', " "));
        let noise = || self.large_noise().map(|share| format!("noise {:.0}%", 100.0 * share));
        let Some(doubts) = status.or_else(noise) else { return name.to_owned() };
        format!("{name} ({doubts})").trim_start().to_owned()
    }
}
