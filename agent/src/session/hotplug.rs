//! Goes on counting and sampling on CPUs that come online in mid-run.

use std::mem;

use anyhow::{Context, Result};

use super::Session;
use crate::{
    base::{Cpu, CpuSet},
    model::Status,
    output::Notes,
};

pub struct Hotplug {
    pub online: CpuSet,
    /// The CPUs to count. `None` if every online CPU is to have counters.
    only: Option<CpuSet>,
    /// The CPUs whose failure to reopen has already been reported.
    failed: CpuSet,
    /// Whether a CPU has been online without its events in this interval.
    had_gap: bool,
}

impl Hotplug {
    pub fn new(online: CpuSet, only: Option<CpuSet>) -> Self {
        Self { online, only, failed: CpuSet::default(), had_gap: false }
    }

    pub fn end_interval(&mut self) -> Status {
        Status::HOTPLUG.when(mem::take(&mut self.had_gap))
    }
}

impl Session {
    /// Reopens the events of CPUs that have come online. Without `news` of a change, a CPU that
    /// went offline and came back since the last check is found only at the next, which saves each
    /// CPU an interrupt.
    pub(super) fn follow_cpus(&mut self, news: bool, notes: &mut Notes) -> Result<()> {
        let online = self.host.online()?;
        let gone = self.hotplug.online.without(&online);
        if !gone.is_empty() {
            notes.note(format_args!("CPU {gone} went offline"));
        }
        let wanted = online.within(self.hotplug.only.as_ref().unwrap_or(&online));
        self.hotplug.online = online;

        let running = self.host.running(news)?;
        let mut failed = CpuSet::default();
        for cpu in wanted.without(&running).iter() {
            self.hotplug.had_gap = true;
            match self.reopen(cpu, notes) {
                Ok(()) => {
                    notes.note(format_args!("CPU {cpu} came online, and is counted from now on"));
                }
                Err(error) => {
                    self.host.unwatch(cpu);
                    failed.insert(cpu);
                    if !self.hotplug.failed.contains(cpu) {
                        notes.note(format_args!(
                            "CPU {cpu} came online, and its calls are lost for now: {error:#}"
                        ));
                    }
                }
            }
        }
        self.hotplug.failed = failed;
        Ok(())
    }

    fn reopen(&mut self, cpu: Cpu, notes: &mut Notes) -> Result<()> {
        let pmus = self.host.watch(cpu)?;
        let alike = self.counting.backend.counters().cpus();
        let twin = alike.filter(|&it| pmus.core_of(it) == pmus.core_of(cpu));
        let twin = twin.min_by_key(|&it| it != cpu);
        let twin = twin.context("no core of its kind was online at the start; start again")?;
        self.counting.reopen(cpu, twin)?;
        if let Some(details) = &mut self.counting.details {
            details.code.reopen(cpu)?;
        }
        if let Some(user) = &self.user {
            user.reopen(cpu)?;
        }
        if let Some(Err(error)) = self.sampler.as_mut().map(|it| it.reopen(cpu, &pmus)) {
            notes.note(format_args!("no memory levels on CPU {cpu}: {error:#}"));
        }
        Ok(())
    }
}
