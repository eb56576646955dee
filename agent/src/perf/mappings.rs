//! What the kernel's records say of address spaces.

use anyhow::Result;

use super::sideband::{SidebandRings, Stamped, Subjects};
use crate::{
    base::{Cpu, CpuSet, Monotonic},
    perfdata::{MapRecord, Sideband, Task},
    symbol::{Backing, LiveMapping, MappingFilter, ProcessChange},
};

pub struct MappingRings {
    rings: SidebandRings,
    /// Changes that were read, but may yet be preceded by ones that were not.
    held: Vec<(Monotonic, ProcessChange)>,
}

impl MappingRings {
    /// `cpus` should be all that are online.
    pub fn open(cpus: &CpuSet, mapped: MappingFilter) -> Result<Self> {
        Ok(Self { rings: SidebandRings::open(cpus, Subjects::TasksAnd(mapped))?, held: Vec::new() })
    }

    /// For a CPU that has come online.
    pub fn reopen(&mut self, cpu: Cpu) -> Result<()> {
        self.rings.reopen(cpu).map(drop)
    }

    /// The changes up to now, in an order that later calls continue.
    pub fn drain(&mut self) -> Vec<(Monotonic, ProcessChange)> {
        in_order(&mut self.held, || self.rings.drain().into_iter().filter_map(stamped_change))
    }
}

/// The rings are read one after the other, so a reading can have a child's mapping but miss its
/// fork on another CPU. A second reading has all that preceded the first, and its rest is `held`.
fn in_order<T, I: IntoIterator<Item = (Monotonic, T)>>(
    held: &mut Vec<(Monotonic, T)>,
    mut read: impl FnMut() -> I,
) -> Vec<(Monotonic, T)> {
    held.extend(read());
    let Some(last) = held.iter().map(|(time, _)| *time).max() else { return Vec::new() };
    held.extend(read());
    held.sort_by_key(|(time, _)| *time);
    held.drain(..held.partition_point(|(time, _)| *time <= last)).collect()
}

/// Gives nothing for a record that changes no address space.
fn stamped_change((time, record): Stamped) -> Option<(Monotonic, ProcessChange)> {
    Some((time, record.map_or(Some(ProcessChange::Lost), change)?))
}

fn change(sideband: Sideband) -> Option<ProcessChange> {
    // Every process outside this PID namespace has the id 0.
    let process = |task: Task| Some(task.process).filter(|process| process.0 != 0);
    let is_first = |task: Task| task.process.0 == task.thread.0;
    Some(match sideband {
        Sideband::Mmap(task, record) => {
            let MapRecord { range, file_offset, name, inode, .. } = *record;
            let backing = Backing::named(&name, inode.unwrap_or_default());
            ProcessChange::Mapped(process(task)?, LiveMapping { range, file_offset, backing })
        }
        Sideband::Comm { task, by_exec: true, .. } => ProcessChange::Executed(process(task)?),
        Sideband::Fork { parent, child, .. } if is_first(child) => {
            ProcessChange::Forked { parent: parent.process, child: process(child)? }
        }
        Sideband::Fork { child, .. } => ProcessChange::Threaded(process(child)?, child.thread),
        Sideband::Exit(task) if is_first(task) => ProcessChange::Exited(process(task)?),
        _ => return None,
    })
}

#[cfg(test)]
#[expect(clippy::unreadable_literal, reason = "words as the kernel wrote them")]
mod tests {
    use super::*;
    use crate::{
        base::{Address, FileId, Process, Thread},
        symbol::Inode,
    };

    fn parse(record: &[u64]) -> Option<(Monotonic, ProcessChange)> {
        stamped_change(crate::perf::sideband::parse(record)?)
    }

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
        let mapping = LiveMapping {
            range: Address(0x556cef7d5000)..Address(0x556cef7d9000),
            file_offset: 0x2000,
            backing: Backing::named(b"/usr/bin/true", inode),
        };
        let mut new_thread = FORK;
        new_thread[1] = 0x4b0400004b04;
        for (record, time, change) in [
            (
                &FORK[..],
                0xb2a3a2bc48f,
                ProcessChange::Forked { parent: process, child: Process(0x4b05) },
            ),
            (&new_thread, 0xb2a3a2bc48f, ProcessChange::Threaded(process, Thread(0x4b05))),
            (&EXEC, 0xb2a3a3c33a2, ProcessChange::Executed(process)),
            (&MMAP, 0xb2a3a3e7e1c, ProcessChange::Mapped(process, mapping)),
            (&EXIT, 0xb2a3a4f8c9c, ProcessChange::Exited(process)),
            (&[0x20000000000002, 1, 17, 99], 99, ProcessChange::Lost),
        ] {
            assert_eq!(parse(record), Some((Monotonic(time), change)));
        }
    }

    #[test]
    fn a_change_that_one_reading_misses_still_comes_before_later_ones() {
        let mut readings = [vec![20], vec![10, 40], vec![30], vec![], vec![]].into_iter();
        let mut read = || readings.next().unwrap().into_iter().map(|time| (Monotonic(time), time));
        let mut held = Vec::new();
        for expected in [&[10, 20][..], &[30, 40], &[]] {
            let times = in_order(&mut held, &mut read).into_iter().map(|(_, time)| time);
            assert_eq!(times.collect::<Vec<_>>(), expected);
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
