//! Attaches one of the baselines in `pairs.bpf.c`.

use std::{
    env,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use anyhow::{Context, Result, ensure};
use libbpf_rs::{Link, Map, MapCore, MapFlags, Object, ObjectBuilder, ProgramMut};

use crate::{
    Attached, Report,
    event::Event,
    load::{GETPPID, Workload, user_function_offsets},
    sys,
};

const OBJECT: &str = "pairs.bpf.o";
const ONLY_CPU: i32 = 0;

pub struct Pair {
    _links: Vec<Link>,
    counters: Vec<OwnedFd>,
    object: Object,
}

impl Pair {
    /// With no events, this is the empty pair.
    pub fn attach(workload: &Workload, events: &[Event]) -> Result<Self> {
        let target = workload.program().ok();
        let suffix = match workload {
            Workload::KernelFunction => "_kernel".to_owned(),
            Workload::UserFunction => "_user".to_owned(),
            _ => format!("_{}", events.len()),
        };
        let mut object = ObjectBuilder::default().open_file(OBJECT)?;
        for mut program in object.progs_mut() {
            let is_wanted = program.name().to_string_lossy().ends_with(&suffix);
            program.set_autoload(is_wanted);
            if is_wanted && !matches!(workload, Workload::UserFunction) {
                let (holder, function) = target
                    .as_ref()
                    .map_or((0, GETPPID), |(it, name)| (it.as_fd().as_raw_fd(), name));
                program.set_attach_target(holder, Some(function.to_owned()))?;
            }
        }
        let object = object.load()?;

        let mut counters = Vec::new();
        for (index, event) in events.iter().enumerate() {
            let counter = sys::open_counter(event.attributes(), ONLY_CPU)?;
            let (key, value) = (ONLY_CPU.to_ne_bytes(), counter.as_raw_fd().to_ne_bytes());
            map(&object, &format!("event_{index}"))?.update(&key, &value, MapFlags::ANY)?;
            counters.push(counter);
        }
        let wanted = object.progs_mut().filter(|program| program.autoload());
        let links = wanted.map(|program| link(&program)).collect::<Result<Vec<_>>>()?;
        ensure!(links.len() == 2, "{OBJECT} has no pair for {} events", events.len());
        Ok(Self { _links: links, counters, object })
    }
}

impl Attached for Pair {
    fn finish(self: Box<Self>) -> Result<Report> {
        if self.counters.is_empty() {
            return Ok(Report::default());
        }
        let tallies = map(&self.object, "tallies")?.lookup_percpu(&[0; 4], MapFlags::ANY)?;
        let tallies = tallies.context("the pair has no tally")?;
        let (words, _) = tallies[ONLY_CPU as usize].as_chunks();
        let [calls, first_sum] = [words[0], words[1]].map(u64::from_ne_bytes);
        Ok(Report { calls: Some(calls), total: Some(first_sum as f64) })
    }
}

/// The uprobes are where the agent has its own: on the first instruction and on the return.
fn link(program: &ProgramMut<'_>) -> Result<Link> {
    const EVERY_PROCESS: i32 = -1;
    let offset = match program.name().to_str() {
        Some("entry_user") => user_function_offsets()?[0],
        Some("exit_user") => user_function_offsets()?[1],
        _ => return Ok(program.attach_trace()?),
    };
    Ok(program.attach_uprobe(false, EVERY_PROCESS, env::current_exe()?, offset)?)
}

fn map<'a>(object: &'a Object, name: &str) -> Result<Map<'a>> {
    object.maps().find(|map| map.name() == name).with_context(|| format!("no map is named {name}"))
}
