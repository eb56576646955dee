//! `--format trace`: the slow calls on their threads' timelines, in the JSON that Perfetto opens.

use serde_json::{Map, Value, json};

use super::{OutputOptions, Period, inert};
use crate::model::{
    CallFacts, Report,
    rows::{CallView, SlowCallsView},
};

/// Each later event follows a comma.
pub const HEADER: &str = r#"{"traceEvents":[{"ph":"M","name":"process_name","pid":0,"args":{"name":"interrupts and idle"}}"#;

pub fn render(layout: &OutputOptions, report: &Report, period: Period) -> String {
    let mut out = String::new();
    // The totals after intervals have only calls that those have had.
    for (&(slot, _), block) in report.blocks.iter().filter(|_| period != Period::Summary) {
        let Some(view) = SlowCallsView::of(&layout.selection, block) else { continue };
        for call in view.calls() {
            let name = &layout.targets[slot.index()].name;
            let events =
                call.facts.into_iter().flat_map(|facts| events(layout, name, &call, facts));
            out.extend(events.map(|event| format!(",\n{}", inert::json(&event.to_string()))));
        }
    }
    if period.seconds().is_none() { out + "\n]}\n" } else { out }
}

fn events(
    layout: &OutputOptions,
    name: &str,
    call: &CallView<'_>,
    facts: &CallFacts,
) -> Vec<Value> {
    let (pid, tid) =
        (facts.pid.unwrap_or(0), facts.tid.filter(|&it| it != 0).unwrap_or(facts.cpu.0));
    let began = facts.began.duration_since(layout.started).as_nanos() as f64;
    let slice = |name: &str, after: f64, nanoseconds: f64, details: Value| json!({"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": (began + after) / 1e3, "dur": nanoseconds / 1e3, "args": details});
    let mut details: Map<_, _> = call
        .events
        .iter()
        .chain(&call.waits)
        .map(|it| (it.event.clone(), json!(it.per_call)))
        .collect();
    details.extend(json!(facts).as_object().cloned().unwrap_or_default());
    let Some(wall) = call.waits.iter().map(|it| it.per_call).sum() else { return Vec::new() };
    let thread =
        facts.comm.clone().filter(|_| pid != 0).unwrap_or_else(|| format!("CPU {}", facts.cpu));
    let named =
        json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": thread}});
    let mut events = vec![named, slice(name, 0.0, wall, details.into())];
    // The call is shorter by the probes' cost, and a slice must lie within its parent.
    events.extend(facts.longest_block.as_ref().map(|block| {
        let lasted = (block.ns as f64).min(wall);
        slice(
            "blocked",
            (block.after_ns as f64).min(wall - lasted),
            lasted,
            json!({"stack": block.stack}),
        )
    }));
    events
}
