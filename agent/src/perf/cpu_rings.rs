//! The rings of one CPU in a recording, and the events that write to them.

use std::io;

use anyhow::{Result, anyhow};
use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_attr;

use super::{
    cpu_spe::CpuSpe,
    data_ring::DataRing,
    limits::LOCKED_MEMORY_REMEDY,
    perf_event::{PerfEvent, explain},
    record_config::{self, RecordConfig},
    ring::{Drained, Ring},
};
use crate::{
    base::{Cpu, Thread},
    sys::{Facility, KernelError, page_size},
};

pub struct CpuRings {
    pub cpu: Cpu,
    pub spe: Option<CpuSpe>,
    /// One event for each thread. On a CPU with SPE, they write to SPE's data ring.
    pub tracking: Vec<PerfEvent>,
    /// The events of counters, each with its position in the configuration.
    pub counters: Vec<(PerfEvent, usize)>,
    /// The ring of the first tracking event, on a CPU without SPE.
    plain: Option<DataRing>,
}

/// Whose operations an event sees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EventScope {
    Everyone,
    Thread(Thread),
    /// A thread that began while events were being opened, and so may have inherited them.
    Newcomer(Thread),
}

impl CpuRings {
    pub fn empty(cpu: Cpu) -> Self {
        Self { cpu, spe: None, tracking: Vec::new(), counters: Vec::new(), plain: None }
    }

    /// Opens and starts a ring that reports the loading and unloading of BPF programs.
    pub fn of_kernel_code(cpu: Cpu, bytes: usize) -> Result<Self> {
        let event = PerfEvent::open(record_config::kernel_code(), Some(cpu), None)
            .map_err(|errno| refusal(errno, "the event that reports BPF programs", cpu))?;
        let plain = Some(map_data(&event, bytes)?);
        Ok(Self { plain, tracking: vec![event], ..Self::empty(cpu) })
    }

    /// Opens the sampling and tracking events for `subject`. Skips a thread that has ended.
    pub fn add(&mut self, subject: EventScope, record_config: &RecordConfig) -> Result<()> {
        let (sampled, sizes) = (record_config.event_on(self.cpu), record_config.sizes);
        let is_named = |&thread| subject == EventScope::Thread(thread);
        let is_sampled =
            record_config.threads.is_empty() || record_config.threads.iter().any(is_named);
        if let Some(sampled) = sampled.filter(|_| is_sampled) {
            let Some(event) = self.open(record_config.spe(sampled), subject, "SPE")? else {
                return Ok(());
            };
            if let Some(spe) = &mut self.spe {
                spe.add(event);
            } else {
                let data = map_data(&event, sizes.data)?;
                let ring = Ring::after(data, &event, sizes.aux, record_config.overwrites);
                let ring = ring.map_err(|error| unmapped(&error, sizes.aux))?;
                self.spe = Some(CpuSpe::new(self.cpu, event, ring));
            }
        }
        let attr = record_config.tracking(sampled.is_some());
        if let Some(event) = self.open(attr, subject, "the event that reports mappings")? {
            if self.owner().is_none() {
                self.plain = Some(map_data(&event, sizes.data)?);
            }
            self.tracking.push(event);
        }
        // A newcomer may have inherited the counters, and would then be sampled twice.
        if is_sampled && self.owner().is_some() && !matches!(subject, EventScope::Newcomer(_)) {
            self.add_counters(subject, record_config)?;
        }
        Ok(())
    }

    fn add_counters(&mut self, subject: EventScope, record_config: &RecordConfig) -> Result<()> {
        for (position, counter) in record_config.counters.iter().enumerate() {
            let event = &counter.sampled.event;
            if event.cpus.contains(self.cpu) {
                let opened = self.open(record_config.counter(counter), subject, &event.label)?;
                self.counters.extend(opened.map(|opened| (opened, position)));
            }
        }
        Ok(())
    }

    fn open(
        &self,
        attr: perf_event_attr,
        subject: EventScope,
        what: &str,
    ) -> Result<Option<PerfEvent>> {
        let opened = match subject {
            EventScope::Everyone => PerfEvent::open(attr, Some(self.cpu), None),
            EventScope::Thread(thread) | EventScope::Newcomer(thread) => {
                PerfEvent::open_for(attr, thread, self.cpu)
            }
        };
        let redirected = opened.and_then(|event| {
            if let Some(owner) = self.owner() {
                event.redirect_to(owner)?;
            }
            Ok(event)
        });
        match (redirected, subject) {
            (Ok(event), _) => Ok(Some(event)),
            (Err(Errno::ESRCH), _) | (Err(Errno::EBUSY), EventScope::Newcomer(_)) => Ok(None),
            (Err(errno), _) => Err(refusal(errno, what, self.cpu)),
        }
    }

    /// The event that owns the rings. All later events are redirected to it.
    pub fn owner(&self) -> Option<&PerfEvent> {
        self.spe.as_ref().map_or(&*self.tracking, CpuSpe::events).first()
    }

    /// Empties the rings, and restarts SPE if the kernel has stopped it. Returns whether SPE lost records.
    pub fn drain(&mut self, mut take: impl FnMut(Drained<'_>)) -> Result<bool> {
        if let Some(ring) = &mut self.plain {
            ring.drain(|record| take(Drained::Record(record)));
        }
        self.spe
            .as_mut()
            .map_or(Ok(false), |spe| spe.drain(take).map(|it| it.truncated || it.collisions > 0))
    }
}

fn map_data(event: &PerfEvent, bytes: usize) -> Result<DataRing> {
    DataRing::map(event, bytes / page_size()).map_err(|error| unmapped(&error, bytes))
}

fn unmapped(error: &io::Error, bytes: usize) -> anyhow::Error {
    let advice = match error.kind() {
        io::ErrorKind::PermissionDenied => LOCKED_MEMORY_REMEDY,
        _ => "lower -m",
    };
    anyhow!("cannot map a buffer of {} KiB: {error}; {advice}", bytes >> 10)
}

fn refusal(errno: Errno, what: &str, cpu: Cpu) -> anyhow::Error {
    let advice = match errno {
        Errno::EACCES | Errno::EPERM => {
            "run as root or with CAP_PERFMON, or lower kernel.perf_event_paranoid; above 2, only CAP_SYS_ADMIN will do"
        }
        Errno::EMFILE => "raise the hard limit on open files (ulimit -Hn), or record with -a",
        Errno::EOPNOTSUPP => "the CPU lacks a filter, or a bit of one; drop that term",
        _ => return explain(errno, what, cpu),
    };
    let what = format!("cannot open {what} on CPU {cpu}");
    KernelError::new(Facility::PerfEvents, what, errno, advice).into()
}
