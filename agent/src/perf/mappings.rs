//! What the kernel's records say of address spaces.

use anyhow::Result;

use super::sideband::{SidebandRings, Stamped, Subjects};
use crate::{
    base::{Cpu, CpuSet, Monotonic},
    perfdata::{MapRecord, Sideband, Task},
    symbol::{Backing, Change, Mapped, Mapping},
};

pub struct MappingRings(SidebandRings);

impl MappingRings {
    /// `cpus` should be all that are online.
    pub fn open(cpus: &CpuSet, mapped: Mapped) -> Result<Self> {
        SidebandRings::open(cpus, Subjects::TasksAnd(mapped)).map(Self)
    }

    /// For a CPU that has come online.
    pub fn reopen(&mut self, cpu: Cpu) -> Result<()> {
        self.0.reopen(cpu).map(drop)
    }

    /// The changes since the last time, in order.
    pub fn drain(&mut self) -> Vec<(Monotonic, Change)> {
        self.0.drain().into_iter().filter_map(stamped_change).collect()
    }
}

/// Gives nothing for a record that changes no address space.
fn stamped_change((time, record): Stamped) -> Option<(Monotonic, Change)> {
    Some((time, record.map_or(Some(Change::Lost), change)?))
}

fn change(sideband: Sideband) -> Option<Change> {
    // Every process outside this PID namespace has the id 0.
    let process = |task: Task| Some(task.process).filter(|process| process.0 != 0);
    let is_first = |task: Task| task.process.0 == task.thread.0;
    Some(match sideband {
        Sideband::Mmap(task, record) => {
            let MapRecord { range, file_offset, name, inode, .. } = *record;
            let backing = Backing::named(&name, inode.unwrap_or_default());
            Change::Mapped(process(task)?, Mapping { range, file_offset, backing })
        }
        Sideband::Comm { task, by_exec: true, .. } => Change::Executed(process(task)?),
        Sideband::Fork { parent, child, .. } if is_first(child) => {
            Change::Forked { parent: parent.process, child: process(child)? }
        }
        Sideband::Fork { child, .. } => Change::Threaded(process(child)?, child.thread),
        Sideband::Exit(task) if is_first(task) => Change::Exited(process(task)?),
        _ => return None,
    })
}

#[cfg(test)]
#[expect(clippy::unreadable_literal, reason = "words as the kernel wrote them")]
mod tests {
    use super::*;
    use crate::{
        base::{Address, Process, Thread},
        symbol::{FileId, Inode},
    };

    fn parse(record: &[u64]) -> Option<(Monotonic, Change)> {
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
