//! The kernel's records of what tasks did.

use std::ops::Range;

use bitflags::bitflags;

use crate::{
    BuildId, Stamp, Task,
    wire::{Kind, MISC_USER, misc_of, pair, record, terminated, words},
};

/// On a `COMM` it means an exec, and on a switch that the task leaves.
const MISC_EXEC_OR_OUT: u16 = 1 << 13;
const MISC_BUILD_ID: u16 = 1 << 14;

bitflags! {
    #[derive(Clone, Copy, Debug)]
    pub struct AuxFlags: u64 {
        const TRUNCATED = 1;
        const PARTIAL = 4;
        const COLLISION = 8;
    }
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub path: String,
    /// As with `perf record --buildid-mmap`.
    pub build_id: Option<BuildId>,
    pub inode: u64,
    pub is_executable: bool,
}

impl Mapping {
    pub fn code(addresses: Range<u64>, path: &str) -> Self {
        Self {
            addresses,
            offset: 0,
            path: path.to_owned(),
            build_id: None,
            inode: 0,
            is_executable: true,
        }
    }

    pub fn data(addresses: Range<u64>, path: &str) -> Self {
        Self { is_executable: false, ..Self::code(addresses, path) }
    }

    /// It starts at the symbol `_text`.
    pub fn kernel(addresses: Range<u64>) -> Self {
        Self { offset: addresses.start, ..Self::code(addresses, "[kernel.kallsyms]_text") }
    }

    fn encode(&self, kind: Kind, task: Task) -> (Kind, u16, Vec<u8>) {
        const MISC_DATA: u16 = 1 << 13;
        const PRIVATE: u32 = 2;
        let Range { start, end } = self.addresses;
        let mut misc = misc_of(start) | if self.is_executable { 0 } else { MISC_DATA };
        let mut body = words(&[task.word(), start, end - start, self.offset]);
        if kind == Kind::Mmap2 {
            if let Some(BuildId(id)) = self.build_id {
                misc |= MISC_BUILD_ID;
                body.extend((id.len() as u32).to_le_bytes());
                body.extend(id);
            } else {
                body.extend(words(&[0, self.inode, 0]));
            }
            body.extend(pair(if self.is_executable { 5 } else { 3 }, PRIVATE).to_le_bytes());
        }
        body.extend(terminated(self.path.as_bytes()));
        (kind, misc, body)
    }
}

/// Each tells of the task in its stamp.
#[derive(Clone, Debug)]
pub enum Sideband<'a> {
    Name(&'a [u8]),
    Exec(&'a [u8]),
    Mmap(Mapping),
    Mmap2(Mapping),
    Fork {
        child: Task,
    },
    Exit,
    /// Only CPU-wide events name the other task of a switch.
    SwitchIn {
        previous: Option<Task>,
    },
    SwitchOut {
        next: Option<Task>,
    },
    TraceStart,
    BpfLoad(Range<u64>, &'a str),
    BpfUnload(Range<u64>, &'a str),
    Lost(u64),
    LostSamples(u64),
    Aux {
        stream: Range<u64>,
        flags: AuxFlags,
    },
}

impl Sideband<'_> {
    pub(crate) fn encode(&self, stamp: Stamp, id: u64, sample_id: &[u8]) -> Vec<u8> {
        let Stamp { task, time, .. } = stamp;
        let comm =
            |misc, name| (Kind::Comm, misc, [words(&[task.word()]), terminated(name)].concat());
        let family = |kind, child: Task, parent: Task| {
            (kind, 0, words(&[pair(child.pid, parent.pid), pair(child.tid, parent.tid), time]))
        };
        let switch = |misc, other: Option<Task>| match other {
            Some(other) => (Kind::SwitchCpuWide, misc, words(&[other.word()])),
            None => (Kind::Switch, misc, Vec::new()),
        };
        let symbol = |code: &Range<u64>, name: &str, is_gone: bool| {
            const BPF: u32 = 1;
            let size_and_kind =
                pair((code.end - code.start) as u32, BPF | u32::from(is_gone) << 16);
            let body = [words(&[code.start, size_and_kind]), terminated(name.as_bytes())];
            (Kind::Ksymbol, 0, body.concat())
        };
        let (kind, misc, mut body) = match self {
            Self::Name(name) => comm(0, name),
            Self::Exec(name) => comm(MISC_USER | MISC_EXEC_OR_OUT, name),
            Self::Mmap(mapping) => mapping.encode(Kind::Mmap, task),
            Self::Mmap2(mapping) => mapping.encode(Kind::Mmap2, task),
            Self::Fork { child } => family(Kind::Fork, *child, task),
            Self::Exit => family(Kind::Exit, task, Task::process(1)),
            Self::SwitchIn { previous } => switch(0, *previous),
            Self::SwitchOut { next } => switch(MISC_EXEC_OR_OUT, *next),
            Self::TraceStart => (Kind::ItraceStart, 0, words(&[task.word()])),
            Self::BpfLoad(code, name) => symbol(code, name, false),
            Self::BpfUnload(code, name) => symbol(code, name, true),
            Self::Lost(count) => (Kind::Lost, 0, words(&[id, *count])),
            Self::LostSamples(count) => (Kind::LostSamples, 0, words(&[*count])),
            Self::Aux { stream, flags } => {
                (Kind::Aux, 0, words(&[stream.start, stream.end - stream.start, flags.bits()]))
            }
        };
        body.extend(sample_id);
        record(kind, misc, &body)
    }
}
