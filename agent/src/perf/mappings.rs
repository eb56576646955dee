//! The kernel's records of mappings, and of tasks that start, exec and end.

use anyhow::{Context, Result};
use nix::libc;
use perf_event_open_sys::bindings;

use super::{
    data_ring::DataRing,
    descriptor::{Descriptor, attributes, explain},
    page_size,
};
use crate::{
    event::{Code, Cpu, CpuSet},
    profile::Monotonic,
    spe::{Address, Thread},
    symbol::{Backing, Change, FileId, Inode, Mapped, Mapping},
    target::Process,
};

/// For each CPU. Room for the records of a few hundred short processes.
const RING_BYTES: usize = 256 << 10;

pub struct MappingRings(Vec<(Descriptor, DataRing)>);

impl MappingRings {
    /// A change is recorded only on the CPU that makes it, so `cpus` should be all that are online.
    pub fn open(cpus: &CpuSet, mapped: Mapped) -> Result<Self> {
        cpus.iter().map(|cpu| open_ring(cpu, mapped)).collect::<Result<_>>().map(Self)
    }

    /// The changes since the last time, in order.
    pub fn drain(&mut self) -> Vec<(Monotonic, Change)> {
        let mut changes = Vec::new();
        for (_, ring) in &mut self.0 {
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
    let &[header, ref body @ .., time] = record else { return None };
    let (kind, misc) = halves(header);
    let change = match (kind, body) {
        (bindings::PERF_RECORD_MMAP2, &[ids, ref mapping @ ..]) => {
            Change::Mapped(process(ids)?, parse_mapping(mapping)?)
        }
        (bindings::PERF_RECORD_COMM, &[ids, ..])
            if misc & bindings::PERF_RECORD_MISC_COMM_EXEC != 0 =>
        {
            Change::Executed(process(ids)?)
        }
        (bindings::PERF_RECORD_FORK, &[ids, threads, ..]) if is_first_thread(ids, threads) => {
            Change::Forked { parent: Process(halves(ids).1), child: process(ids)? }
        }
        (bindings::PERF_RECORD_FORK, &[ids, threads, ..]) => {
            Change::Threaded(process(ids)?, Thread(halves(threads).0))
        }
        (bindings::PERF_RECORD_EXIT, &[ids, threads, ..]) if is_first_thread(ids, threads) => {
            Change::Exited(process(ids)?)
        }
        (bindings::PERF_RECORD_LOST, _) => Change::Lost,
        _ => return None,
    };
    Some((Monotonic(time), change))
}

fn parse_mapping(words: &[u64]) -> Option<Mapping> {
    let &[start, length, file_offset, device, inode, generation, _protection, ref name @ ..] =
        words
    else {
        return None;
    };
    let (major, minor) = halves(device);
    let file = FileId { device: libc::makedev(major, minor), inode };
    let name = bytemuck::cast_slice::<_, u8>(name).split(|&byte| byte == 0).next()?;
    Some(Mapping {
        range: Address(start)..Address(start.checked_add(length)?),
        file_offset,
        backing: Backing::named(name, Inode { file, generation }),
    })
}

/// Every process outside this PID namespace has the id 0.
fn process(ids: u64) -> Option<Process> {
    Some(halves(ids).0).filter(|&id| id != 0).map(Process)
}

fn is_first_thread(processes: u64, threads: u64) -> bool {
    halves(processes).0 == halves(threads).0
}

/// The two 32-bit fields of a word, in their order in memory.
fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

#[cfg(test)]
#[expect(clippy::unreadable_literal, reason = "words as the kernel wrote them")]
mod tests {
    use super::*;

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
