//! bpftool and perf around a BPF program. Both are in the working directory.

use std::{fs, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde::Deserialize;

use crate::{
    Attached, Report,
    case::Events,
    load::Workload,
    process::{Process, UNTIL_TOLD, status_field},
};

pub struct Bpftool(Process);

#[derive(Deserialize)]
struct Reading {
    metric: String,
    run_cnt: u64,
    value: f64,
}

impl Bpftool {
    pub fn attach(workload: &Workload, events: Events) -> Result<Self> {
        let (id, metrics) = (workload.program()?.0.id()?, events.words(""));
        let mut process = Process::start(&format!("./bpftool -j prog profile id {id} {metrics}"))?;
        // It runs no command and prints nothing, but catches SIGINT only once it has attached.
        while !catches(&process, Signal::SIGINT)? {
            process.ensure_running()?;
            thread::sleep(Duration::from_millis(10));
        }
        Ok(Self(process))
    }
}

impl Attached for Bpftool {
    fn finish(self: Box<Self>) -> Result<Report> {
        self.0.interrupt()?;
        let readings: Vec<Reading> = serde_json::from_slice(&self.0.finish()?)?;
        let found = readings.iter().find(|reading| reading.metric == "instructions");
        let Reading { run_cnt, value, .. } = *found.context("bpftool counted no instructions")?;
        Ok(Report { calls: Some(run_cnt), total: Some(value) })
    }
}

fn catches(process: &Process, signal: Signal) -> Result<bool> {
    let caught = u64::from_str_radix(&status_field(&process.directory(), "SigCgt")?, 16)?;
    Ok(caught & 1 << (signal as u32 - 1) != 0)
}

pub struct Perf(Process);

impl Perf {
    const RESULTS: &str = "/tmp/perf.csv";

    pub fn attach(workload: &Workload, events: Events) -> Result<Self> {
        let (id, events) = (workload.program()?.0.id()?, events.words("-e"));
        // Without `-a`, its counters would follow its command and miss the calls.
        let line = format!("./perf stat -a -b {id} {events} -x, -o {} {UNTIL_TOLD}", Self::RESULTS);
        let mut process = Process::start(&line)?;
        process.await_command()?;
        Ok(Self(process))
    }
}

impl Attached for Perf {
    fn finish(self: Box<Self>) -> Result<Report> {
        self.0.finish()?;
        let results = fs::read_to_string(Self::RESULTS)?;
        let rows = results.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let counts = rows.map(|row| row.split(',').next()?.parse().ok());
        let counts: Vec<f64> = counts.collect::<Option<_>>().unwrap_or_default();
        ensure!(!counts.is_empty(), "perf did not count every event:\n{results}");
        // It does not count calls.
        Ok(Report { calls: None, total: Some(counts[0]) })
    }
}
