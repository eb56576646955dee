//! `spe-agent stat` around a workload.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use vm_tests::standin;

use crate::{
    Attached, Report,
    case::{Events, Mode},
    load::{GETPPID, Workload},
    process::{Process, UNTIL_TOLD},
};

/// About one sample in each measurement's hundred million instructions.
const SPARSE_PERIOD: u64 = 1 << 27;

pub struct Agent {
    process: Process,
    events: Events,
}

#[derive(Deserialize)]
struct Row {
    event: String,
    scope: String,
    count: Option<f64>,
}

/// The agent, which has yet to attach anything.
pub fn start(workload: &Workload, flags: &str) -> Result<Process> {
    let target = workload.target()?;
    Process::start(&format!(
        "spe-agent stat --max-overhead 100 --format json {target} {flags} {UNTIL_TOLD}"
    ))
}

impl Agent {
    pub fn attach(workload: &Workload, mode: Mode, events: Events) -> Result<Self> {
        // `--mem` changes nothing where there is SPE, and fails where there is none.
        let mode_flags = match mode {
            Mode::Plain => String::new(),
            Mode::Budget => "--max-overhead 99".to_owned(),
            Mode::Every(calls) => format!("--every {calls}"),
            Mode::Histogram => "--hist instructions".to_owned(),
            Mode::Slowest => "--slowest 3".to_owned(),
            Mode::BesideFunction => format!("-a -k {GETPPID}"),
            Mode::Spe => "--mem".to_owned(),
            Mode::SparseSpe => format!("--mem --spe-period {SPARSE_PERIOD}"),
        };
        if standin::is_loaded() {
            standin::plant("1", &[])?;
        }
        let mut process = start(workload, &format!("{} {mode_flags}", events.words("-e")))?;
        process.await_command()?;
        Ok(Self { process, events })
    }
}

impl Attached for Agent {
    fn finish(self: Box<Self>) -> Result<Report> {
        let output = self.process.finish()?;
        let rows = serde_json::Deserializer::from_slice(&output).into_iter();
        let rows = rows.collect::<Result<Vec<Row>, _>>()?;
        let count = |event: &str| {
            let row = rows.iter().find(|row| row.event == event && row.scope == "total");
            row.and_then(|row| row.count).with_context(|| format!("the agent has no {event}"))
        };
        ensure!(count("lost-calls")? == 0.0, "the agent lost calls");
        let counts = self.events.list().iter().map(|event| count(event.name));
        let total = counts.collect::<Result<Vec<_>>>()?.first().copied();
        Ok(Report { calls: Some(count("calls")? as u64), total })
    }
}
