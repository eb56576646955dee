//! The probes that keep interrupts out of calls: `agent_common::interrupts` has the accounting.

mod calibrate;

use std::{
    ffi::CString,
    os::fd::{AsFd, OwnedFd},
};

use agent_common::interrupts::InterruptKind;
use anyhow::Result;
use nix::errno::Errno;

use super::ProbeSet;
use crate::{
    sys::bpf::{self, explained},
    targets::Preemption,
};

/// The prefixes of pairs of tracepoints, whose names end in `_entry` and `_exit`.
const SOFT: &str = "softirq";
const HARD: &str = "irq_handler";
/// The x86 vectors that bypass `HARD`. Which of them exist depends on the kernel's build.
const X86_VECTORS: [&str; 6] = [
    "local_timer",
    "reschedule",
    "call_function",
    "call_function_single",
    "irq_work",
    "x86_platform_ipi",
];

pub struct InterruptProbes {
    /// By [`InterruptKind`], the programs for an interrupt's beginning and for its end.
    programs: [[OwnedFd; 2]; 2],
    /// The links to `_entry` tracepoints come before their `_exit`, so that they are dropped first.
    links: Vec<OwnedFd>,
    /// A bit for each counter that an interrupt can add to.
    pub counters: u32,
}

impl InterruptProbes {
    pub fn load(probe_set: &ProbeSet, counters: u32) -> Result<Self> {
        let pair = |kind| {
            let load = |edge| probe_set.load_shared(&format!("spe_{kind}_{edge}"));
            anyhow::Ok([load("begin")?, load("end")?])
        };
        Ok(Self { programs: [pair("soft")?, pair("hard")?], links: Vec::new(), counters })
    }

    pub fn attach(&mut self, probe_set: &ProbeSet) -> Result<()> {
        self.detach();
        // The end of an interrupt may have been missed.
        probe_set.maps.interrupts.write(0, &[])?;
        // A real-time kernel's soft interrupts are scheduled like threads.
        let soft =
            (Preemption::of_host() < Preemption::Softirqs).then_some((InterruptKind::Soft, SOFT));
        let vectors = X86_VECTORS.into_iter().filter(|_| cfg!(target_arch = "x86_64"));
        let hard = [HARD].into_iter().chain(vectors).map(|name| (InterruptKind::Hard, name));
        for (kind, name) in soft.into_iter().chain(hard) {
            let [begin, end] = &self.programs[kind as usize];
            for (program, edge) in [(end, "exit"), (begin, "entry")] {
                match bpf::link_tracepoint(
                    program.as_fd(),
                    &CString::new(format!("{name}_{edge}"))?,
                ) {
                    Err(Errno::ENOENT) if X86_VECTORS.contains(&name) => {}
                    link => self.links.insert(0, explained("attach", link, None)?),
                }
            }
        }
        Ok(())
    }

    pub fn detach(&mut self) {
        self.links.clear();
    }
}
