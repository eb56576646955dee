//! The kernel's records of tasks that start, exec and end, and of their mappings.

use std::{
    collections::BTreeMap,
    mem,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Context, Result};
use nix::libc;
use perf_event_open_sys::bindings;

use super::{
    data_ring::DataRing,
    limits::{LiveRingLimits, TASKS_BYTES},
    perf_event::{PerfEvent, attributes_of, explain},
};
use crate::{
    base::{Cpu, CpuSet, Monotonic},
    event::EventCode,
    perfdata::Sideband,
    symbol::MappingFilter,
    sys::page_size,
};

/// A record with its time. `None` stands for records that were lost.
pub type Stamped = (Monotonic, Option<Sideband>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subjects {
    /// Only forks, execs and exits. Each record wakes the reader.
    Tasks,
    TasksAnd(MappingFilter),
}

pub struct SidebandRings {
    rings: BTreeMap<Cpu, (PerfEvent, DataRing)>,
    subjects: Subjects,
    /// What rings held when they were replaced.
    salvaged: Vec<Stamped>,
}

impl SidebandRings {
    /// A change is recorded only on the CPU that makes it, so `cpus` should be all that are online.
    pub fn open(cpus: &CpuSet, subjects: Subjects) -> Result<Self> {
        let rings = cpus.iter().map(|cpu| Ok((cpu, subjects.open_ring(cpu)?)));
        Ok(Self { rings: rings.collect::<Result<_>>()?, subjects, salvaged: Vec::new() })
    }

    /// Opens a new event and ring for a CPU that has come online, and returns the event. The CPU
    /// may have made changes already, so this also reports lost records.
    pub fn reopen(&mut self, cpu: Cpu) -> Result<BorrowedFd<'_>> {
        self.salvaged = self.drain();
        self.rings.insert(cpu, self.subjects.open_ring(cpu)?);
        self.salvaged.push((super::now(), None));
        Ok(self.rings[&cpu].0.as_fd())
    }

    pub fn events(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.values().map(|(event, _)| event.as_fd())
    }

    /// The records since the last call, in order of time.
    pub fn drain(&mut self) -> Vec<Stamped> {
        let mut records = mem::take(&mut self.salvaged);
        for (_, ring) in self.rings.values_mut() {
            ring.drain(|record| records.extend(parse(record)));
        }
        records.sort_by_key(|(time, _)| *time);
        records
    }
}

impl Subjects {
    fn dummy_event(self) -> bindings::perf_event_attr {
        let mut attr = attributes_of(EventCode::DUMMY);
        // `mmap` and `comm` ask for the records; `mmap2` and `comm_exec` only for their details.
        if let Self::TasksAnd(mapped) = self {
            attr.set_mmap(1);
            attr.set_mmap_data((mapped == MappingFilter::All).into());
            attr.set_mmap2(1);
        } else {
            attr.set_watermark(1);
            attr.__bindgen_anon_2.wakeup_watermark = 1;
        }
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        // These end every record with its time.
        attr.set_sample_id_all(1);
        attr.sample_type = bindings::PERF_SAMPLE_TIME.into();
        attr.set_use_clockid(1);
        attr.clockid = libc::CLOCK_MONOTONIC;
        attr
    }

    fn open_ring(self, cpu: Cpu) -> Result<(PerfEvent, DataRing)> {
        let bytes =
            if self == Self::Tasks { TASKS_BYTES } else { LiveRingLimits::of_process().mappings };
        let event = PerfEvent::open(self.dummy_event(), Some(cpu), None)
            .map_err(|errno| explain(errno, "the event that reports tasks and mappings", cpu))?;
        let ring = DataRing::map(&event, bytes.div_ceil(page_size()))
            .context("cannot map the ring that reports tasks and mappings; raise ulimit -l")?;
        Ok((event, ring))
    }
}

pub(super) fn parse(record: &[u64]) -> Option<Stamped> {
    let (&time, record) = record.split_last()?;
    if *record.first()? as u32 == bindings::PERF_RECORD_LOST {
        return Some((Monotonic(time), None));
    }
    Some((Monotonic(time), Some(Sideband::of_record(bytemuck::cast_slice(record))?)))
}
