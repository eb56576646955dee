//! The rings of one CPU in a recording, and the events that write to them.

use std::io;

use anyhow::{Result, anyhow};
use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_attr;

use super::{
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
    /// `spe` and `tracking` each hold one event per thread that they were opened for.
    pub spe: Vec<PerfEvent>,
    pub tracking: Vec<PerfEvent>,
    /// The first event owns the rings, and all later events are redirected to it.
    rings: Option<Rings>,
}

enum Rings {
    WithAux(Ring),
    Plain(DataRing),
}

/// Whose operations an event sees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Everyone,
    Thread(Thread),
    /// A thread that began while events were being opened, and so may have inherited them.
    Newcomer(Thread),
}

impl CpuRings {
    pub fn empty(cpu: Cpu) -> Self {
        Self { cpu, spe: Vec::new(), tracking: Vec::new(), rings: None }
    }

    /// Opens and starts a ring that reports the loading and unloading of BPF programs.
    pub fn of_kernel_code(cpu: Cpu, bytes: usize) -> Result<Self> {
        let event = PerfEvent::open(record_config::kernel_code(), Some(cpu), None)
            .map_err(|errno| refusal(errno, "the event that reports BPF programs", cpu))?;
        let rings = Some(Rings::Plain(map_data(&event, bytes)?));
        Ok(Self { rings, tracking: vec![event], ..Self::empty(cpu) })
    }

    /// Opens the SPE and tracking events for `subject`. Skips a thread that has ended.
    pub fn add(&mut self, subject: Subject, record_config: &RecordConfig) -> Result<()> {
        let (sampled, sizes) = (record_config.event_on(self.cpu), record_config.sizes);
        if let Some(sampled) = sampled {
            let Some(event) = self.open(record_config.spe(sampled), subject, "SPE")? else {
                return Ok(());
            };
            if self.rings.is_none() {
                let data = map_data(&event, sizes.data)?;
                let ring = Ring::after(data, &event, sizes.aux, record_config.overwrites);
                self.rings = Some(Rings::WithAux(ring.map_err(|it| unmapped(&it, sizes.aux))?));
            }
            self.spe.push(event);
        }
        let attr = record_config.tracking(sampled.is_some());
        if let Some(event) = self.open(attr, subject, "the event that reports mappings")? {
            if self.rings.is_none() {
                self.rings = Some(Rings::Plain(map_data(&event, sizes.data)?));
            }
            self.tracking.push(event);
        }
        Ok(())
    }

    fn open(
        &self,
        attr: perf_event_attr,
        subject: Subject,
        what: &str,
    ) -> Result<Option<PerfEvent>> {
        let opened = match subject {
            Subject::Everyone => PerfEvent::open(attr, Some(self.cpu), None),
            Subject::Thread(thread) | Subject::Newcomer(thread) => {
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
            (Err(Errno::ESRCH), _) | (Err(Errno::EBUSY), Subject::Newcomer(_)) => Ok(None),
            (Err(errno), _) => Err(refusal(errno, what, self.cpu)),
        }
    }

    pub fn owner(&self) -> Option<&PerfEvent> {
        self.spe.first().or(self.tracking.first())
    }

    pub fn aux_ring(&self) -> Option<&Ring> {
        match &self.rings {
            Some(Rings::WithAux(ring)) => Some(ring),
            _ => None,
        }
    }

    /// Empties the rings, and returns whether the kernel may have stopped SPE.
    pub fn drain(&mut self, mut take: impl FnMut(Drained<'_>)) -> bool {
        match &mut self.rings {
            Some(Rings::WithAux(ring)) => return ring.drain_all(take).truncated,
            Some(Rings::Plain(ring)) => ring.drain(|record| take(Drained::Record(record))),
            None => {}
        }
        false
    }

    pub fn restart(&self) -> Result<(), Errno> {
        self.spe.iter().try_for_each(PerfEvent::restart)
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
