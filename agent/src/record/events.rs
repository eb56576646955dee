//! From `-e` and `-c` to the SPE events that this host and this user can record.

use anyhow::{Context, Result, ensure};

use crate::{
    base::CpuSet,
    event::{Modifiers, Pmus, SpePmuEvent},
    output::Notes,
    perf::{self, Privileges, SpeCpus},
};

/// Without jitter, sampling can lock on to a loop.
const DEFAULT_EVENT: &str = "arm_spe/load_filter=1,store_filter=1,branch_filter=1,jitter=1/";

pub fn choose_events(
    lists: &[String],
    period: u64,
    (pmus, cpus): (&Pmus, &CpuSet),
    privileges: Privileges,
    notes: &mut Notes,
) -> Result<Vec<SpePmuEvent>> {
    ensure!(
        cfg!(target_arch = "aarch64"),
        "recording needs Arm SPE, and this is no Arm CPU; use `perf mem record`, whose files \
         `report` reads too"
    );
    let lacking = cpus.without(&SpeCpus::find(pmus, cpus).context("cannot record SPE")?.cpus());
    if !lacking.is_empty() {
        notes.note(format_args!("CPUs {lacking} have no SPE, and are not sampled"));
    }
    let named: Vec<_> = lists.iter().map(String::as_str).collect();
    let lists = if named.is_empty() { &[DEFAULT_EVENT] } else { &named[..] };
    let mut events = SpePmuEvent::resolve(lists, period, pmus, cpus)?;
    for event in &mut events {
        let (name, period) = (&event.pmu.name, perf::usable_period(event.period, &event.pmu));
        // Rounding by less than 1% is not worth a note.
        if period.abs_diff(event.period) > period / 100 {
            notes.note(format_args!("{name} samples one in {period}, not {}", event.period));
        }
        event.period = period;
        if !privileges.samples_kernel && !event.modifiers.intersects(Modifiers::LEVELS) {
            event.modifiers |= Modifiers::USER;
            notes.note(format_args!(
                "{name} samples only user code; the kernel needs root or CAP_PERFMON"
            ));
        }
    }
    Ok(events)
}
