//! Goes on counting and sampling on CPUs that come online in mid-run.

use std::mem;

use anyhow::{Context, Result};

use super::{Accounting, Plan, Session};
use crate::{
    base::{Cpu, CpuSet},
    event::Pmus,
    output::Notes,
    perf::{Witness, Witnesses},
    profile::Status,
    sys::Topology,
};

pub struct Hotplug {
    witnesses: Witnesses,
    /// Nothing if every CPU that is online is to have counters.
    only: Option<CpuSet>,
    /// Those whose failure has been told.
    failed: CpuSet,
    /// Whether a CPU has been online without its events in this interval.
    had_gap: bool,
}

impl Hotplug {
    /// Before any other event is opened.
    pub fn watch(plan: &Plan) -> Result<Self> {
        let takes_all = plan.view.whole_host || plan.accounting != Accounting::ByCpu;
        Ok(Self {
            witnesses: Witnesses::open(&plan.counted)?,
            only: (!takes_all).then(|| plan.counted.clone()),
            failed: CpuSet::default(),
            had_gap: false,
        })
    }

    pub fn end_interval(&mut self) -> Status {
        Status::HOTPLUG.when(mem::take(&mut self.had_gap))
    }
}

impl Session {
    /// Without `news` of a change, a CPU that has gone and come back since the last look is found
    /// only at the next, which spares each CPU an interrupt.
    pub(super) fn follow_cpus(&mut self, news: bool, notes: &mut Notes) -> Result<()> {
        let online = Topology::online()?;
        let gone = self.online.without(&online);
        if !gone.is_empty() {
            notes.note(format_args!("CPU {gone} went offline"));
        }
        let wanted = online.within(self.hotplug.only.as_ref().unwrap_or(&online));
        self.online = online;

        let witnesses = &mut self.hotplug.witnesses;
        let running = if news { witnesses.are_running() } else { witnesses.have_run() }?;
        let mut failed = CpuSet::default();
        for cpu in wanted.without(&running).iter() {
            self.hotplug.had_gap = true;
            match self.reopen(cpu, notes) {
                Ok(()) => {
                    notes.note(format_args!("CPU {cpu} came online, and is counted from now on"));
                }
                Err(error) => {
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
        // Some PMUs name a CPU only once it is online.
        let (witness, pmus) = (Witness::open(cpu)?, Pmus::of_host()?);
        let alike = self.counting.probe_set.counters.cpus();
        let twin = alike.filter(|&it| pmus.core_of(it) == pmus.core_of(cpu));
        let twin = twin.min_by_key(|&it| it != cpu);
        let twin = twin.context("no core of its kind was online at the start; start again")?;
        self.counting.reopen(cpu, twin)?;
        self.counting.callers.iter_mut().try_for_each(|callers| callers.reopen(cpu))?;
        self.user.iter().try_for_each(|user| user.reopen(cpu))?;
        if let Some(Err(error)) = self.sampler.as_mut().map(|it| it.reopen(cpu, &pmus)) {
            notes.note(format_args!("no memory levels on CPU {cpu}: {error:#}"));
        }
        self.hotplug.witnesses.replace(cpu, witness);
        Ok(())
    }
}
