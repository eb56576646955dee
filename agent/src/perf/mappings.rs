//! The kernel's records of mappings, and of tasks that start, exec and end.

use std::{collections::BTreeMap, mem};

use anyhow::{Context, Result};
use nix::libc;
use perf_event_open_sys::bindings;

use super::{
    data_ring::DataRing,
    descriptor::{Descriptor, attributes, explain},
    page_size,
};
use crate::{
    datafile::{MapRecord, Sideband, Task},
    event::{Code, Cpu, CpuSet},
    profile::Monotonic,
    symbol::{Backing, Change, Mapped, Mapping},
};

/// For each CPU. Room for the records of a few hundred short processes.
const RING_BYTES: usize = 256 << 10;

pub struct MappingRings {
    rings: BTreeMap<Cpu, (Descriptor, DataRing)>,
    mapped: Mapped,
    /// What rings held when they were replaced.
    salvaged: Vec<(Monotonic, Change)>,
}

impl MappingRings {
    /// A change is recorded only on the CPU that makes it, so `cpus` should be all that are online.
    pub fn open(cpus: &CpuSet, mapped: Mapped) -> Result<Self> {
        let rings = cpus.iter().map(|cpu| Ok((cpu, open_ring(cpu, mapped)?)));
        Ok(Self { rings: rings.collect::<Result<_>>()?, mapped, salvaged: Vec::new() })
    }

    /// For a CPU that has come online, and may have made changes since.
    pub fn reopen(&mut self, cpu: Cpu) -> Result<()> {
        self.salvaged = self.drain();
        self.rings.insert(cpu, open_ring(cpu, self.mapped)?);
        self.salvaged.push((super::now(), Change::Lost));
        Ok(())
    }

    /// The changes since the last time, in order.
    pub fn drain(&mut self) -> Vec<(Monotonic, Change)> {
        let mut changes = mem::take(&mut self.salvaged);
        for (_, ring) in self.rings.values_mut() {
            ring.drain(|record| changes.extend(parse(record)));
        }
        changes.sort_by_key(|(time, _)| *time);
        changes
    }
}

fn dummy_event(mapped: Mapped) -> bindings::perf_event_attr {
    let mut attr = attributes(Code::DUMMY.kind, [Code::DUMMY.config, 0, 0, 0]);
    // `mmap` and `comm` ask for the records; `mmap2` and `comm_exec` only for their details.
    attr.set_mmap(1);
    attr.set_mmap_data((mapped == Mapped::All).into());
    attr.set_mmap2(1);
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

fn open_ring(cpu: Cpu, mapped: Mapped) -> Result<(Descriptor, DataRing)> {
    let event = Descriptor::open(dummy_event(mapped), Some(cpu), None)
        .map_err(|errno| explain(errno, "the event that reports mappings", cpu))?;
    let ring = DataRing::map(&event, RING_BYTES.div_ceil(page_size()))
        .context("cannot map the ring that reports mappings; raise ulimit -l")?;
    Ok((event, ring))
}

/// Gives nothing for a record that changes no address space.
fn parse(record: &[u64]) -> Option<(Monotonic, Change)> {
    let (&time, record) = record.split_last()?;
    let change = if *record.first()? as u32 == bindings::PERF_RECORD_LOST {
        Change::Lost
    } else {
        change(Sideband::of_record(bytemuck::cast_slice(record))?)?
    };
    Some((Monotonic(time), change))
}

fn change(sideband: Sideband) -> Option<Change> {
    // Every process outside this PID namespace has the id 0.
    let process = |task: Task| Some(task.process).filter(|process| process.0 != 0);
    let is_first = |task: Task| task.process.0 == task.thread.0;
    Some(match sideband {
        Sideband::Mapped(task, record) => {
            let MapRecord { range, file_offset, name, inode, .. } = *record;
            let backing = Backing::named(&name, inode.unwrap_or_default());
            Change::Mapped(process(task)?, Mapping { range, file_offset, backing })
        }
        Sideband::Named { task, by_exec: true, .. } => Change::Executed(process(task)?),
        Sideband::Forked { parent, child, .. } if is_first(child) => {
            Change::Forked { parent: parent.process, child: process(child)? }
        }
        Sideband::Forked { child, .. } => Change::Threaded(process(child)?, child.thread),
        Sideband::Exited(task) if is_first(task) => Change::Exited(process(task)?),
        _ => return None,
    })
}

#[cfg(test)]
#[expect(clippy::unreadable_literal, reason = "words as the kernel wrote them")]
mod tests {
    use super::*;
    use crate::{
        spe::{Address, Thread},
        symbol::{FileId, Inode},
        target::Process,
    };

    // Captured from a process that forks, runs /usr/bin/true and ends.
    const FORK: [u64; 5] =
        [0x28000000000007, 0x4b0400004b05, 0x4b0400004b05, 0xb2a3a2bd8bb, 0xb2a3a2bc48f];
    const EXEC: [u64; 4] = [0x20200000000003, 0x4b0400004b04, 0x65757274, 0xb2a3a3c33a2];
    #[rustfmt::skip]
    const MMAP: [u64; 12] = [
        0x6000020000000a, 0x4b0400004b04, 0x556cef7d5000, 0x4000, 0x2000, 0xfe, 0x3c831, 0,
        0x200000005, 0x6e69622f7273752f, 0x657572742f, 0xb2a3a3e7e1c,
    ];
    const EXIT: [u64; 5] =
        [0x28000000000004, 0x4b0300004b04, 0x4b0300004b04, 0xb2a3a4f911d, 0xb2a3a4f8c9c];

    #[test]
    fn records_become_changes() {
        let process = Process(0x4b04);
        let inode = Inode { file: FileId { device: 65024, inode: 247857 }, generation: 0 };
        let mapping = Mapping {
            range: Address(0x556cef7d5000)..Address(0x556cef7d9000),
            file_offset: 0x2000,
            backing: Backing::named(b"/usr/bin/true", inode),
        };
        let mut new_thread = FORK;
        new_thread[1] = 0x4b0400004b04;
        for (record, time, change) in [
            (&FORK[..], 0xb2a3a2bc48f, Change::Forked { parent: process, child: Process(0x4b05) }),
            (&new_thread, 0xb2a3a2bc48f, Change::Threaded(process, Thread(0x4b05))),
            (&EXEC, 0xb2a3a3c33a2, Change::Executed(process)),
            (&MMAP, 0xb2a3a3e7e1c, Change::Mapped(process, mapping)),
            (&EXIT, 0xb2a3a4f8c9c, Change::Exited(process)),
            (&[0x20000000000002, 1, 17, 99], 99, Change::Lost),
        ] {
            assert_eq!(parse(record), Some((Monotonic(time), change)));
        }
    }

    #[test]
    fn ended_threads_renamings_and_short_records_change_nothing() {
        let (mut thread_end, mut renaming) = (EXIT, EXEC);
        thread_end[2] = 0x4b0300004b06;
        renaming[0] = 0x20000000000003;
        for record in [&thread_end[..], &renaming, &MMAP[..8], &MMAP[..1]] {
            assert_eq!(parse(record), None, "{record:x?}");
        }
    }
}
