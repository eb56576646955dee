//! The guest's half of `cargo xtask bench`. It reads a JSON list of cases from standard input, and
//! prints a line for each.
//!
//! It needs an exact guest, where there is one CPU and a nanosecond is an instruction.

mod agent;
mod case;
mod event;
mod footprint;
mod load;
mod pair;
mod peer;
mod process;
mod switch;
mod sys;
mod timing;

use std::{io, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use case::{Answer, Case, Events, Figure, Load, Mode, Tool};
use load::Workload;
use timing::Average;

/// The kernel finishes detaching probes in the background.
const SETTLE: Duration = Duration::from_secs(1);

/// A tool that is attached to a workload.
trait Attached {
    fn finish(self: Box<Self>) -> Result<Report>;
}

/// What a tool says that it saw, where it says so.
#[derive(Default)]
struct Report {
    calls: Option<u64>,
    /// The count of the first event.
    total: Option<f64>,
}

fn main() -> Result<()> {
    let cases: Vec<Case> = serde_json::from_reader(io::stdin())?;
    for case in cases {
        let answer = match case {
            Case::Cost(load, tool, events) => cost(load, tool, events),
            Case::Footprint(load) => footprint::measure(&Workload::new(load)?),
        };
        let answer = answer.with_context(|| format!("cannot measure {case:?}"))?;
        println!("{}", serde_json::to_string(&answer)?);
        thread::sleep(SETTLE);
    }
    Ok(())
}

fn cost(load: Load, tool: Tool, events: Events) -> Result<Answer> {
    let workload = Workload::new(load)?;
    let bare = workload.time(Average::Median)?;
    let average = match tool {
        Tool::Agent(Mode::Every(_) | Mode::Spe | Mode::SparseSpe) => Average::Mean,
        _ => Average::Median,
    };
    let attached: Box<dyn Attached> = match tool {
        Tool::EmptyPair => Box::new(pair::Pair::attach(&workload, &[])?),
        Tool::MinimalPair => Box::new(pair::Pair::attach(&workload, events.list())?),
        Tool::Bpftool => Box::new(peer::Bpftool::attach(&workload, events)?),
        Tool::Perf => Box::new(peer::Perf::attach(&workload, events)?),
        Tool::Agent(mode) => Box::new(agent::Agent::attach(&workload, mode, events)?),
    };
    let probed = workload.time(average)?;
    let report = attached.finish()?;

    // A tool that misses the calls would look cheap.
    let made = probed.target_calls;
    ensure!(report.calls.is_none_or(|seen| seen == made), "it saw {:?} of {made}", report.calls);
    let mut answer = vec![(Figure::Added, probed.per_call - bare.per_call)];
    if let (Load::ShortProgram, Events::Hardware(_), Some(total)) = (load, events, report.total) {
        answer.push((Figure::Reported, total / made as f64));
        answer.push((Figure::Truth, workload.jitted_instructions()? as f64));
    }
    Ok(answer)
}
