//! The records that tell who ran, and what was mapped where.

use std::ops::Range;

use perf_event_open_sys::bindings as abi;

use super::{
    Mode,
    events::EventList,
    fields::{ByteOrder, Fields, RecordHeader, Stamp, known},
};
use crate::{
    base::{Address, Cpu, FileId, Process, Thread, Time},
    symbol::{BuildId, Inode},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub process: Process,
    pub thread: Thread,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sideband {
    Comm {
        task: Task,
        name: Box<[u8]>,
        by_exec: bool,
    },
    /// perf also synthesizes forks for tasks that were already running, but those inherit nothing.
    Fork {
        parent: Task,
        child: Task,
        inherits: bool,
    },
    Exit(Task),
    Mmap(Task, Box<MapRecord>),
    KernelMmap(Box<MapRecord>),
    /// Code that the kernel has made, such as a BPF program.
    Ksymbol {
        range: Range<Address>,
        name: Box<[u8]>,
    },
    KsymbolGone(Range<Address>),
    Switch(Option<Cpu>, Switch),
}

/// What an `MMAP` or an `MMAP2` record says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MapRecord {
    pub range: Range<Address>,
    /// For the kernel itself, the address of the symbol in its name, such as `_text`.
    pub file_offset: u64,
    pub name: Box<[u8]>,
    /// A record has at most one of `build_id` and `inode`.
    pub build_id: Option<BuildId>,
    pub inode: Option<Inode>,
    /// Whether the mapping is not executable. Only some recordings have such mappings.
    pub is_data: bool,
    /// `protection` and `flags` are `mmap`'s bits. Only `MMAP2` has them, and they are 0 otherwise.
    pub protection: i32,
    pub flags: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// `SWITCH_CPU_WIDE`: the recording sees all that runs on the CPU.
    Between {
        from: Option<Task>,
        to: Option<Task>,
    },
    /// `SWITCH`, like `Out`: the recording sees only its own tasks.
    In(Task),
    Out(Task),
    /// `ITRACE_START`: SPE was started for this task.
    Started(Task),
}

impl Sideband {
    /// Parses a record from a live ring. `sample_id` is not read, so a switch lacks its own task.
    pub fn of_record(record: &[u8]) -> Option<Self> {
        let mut fields = Fields(record, ByteOrder::Little);
        let header = fields.record_header().filter(|header| Self::is_one(header.kind))?;
        Some(Self::parse(header, fields, &EventList::default())??.1)
    }

    pub(super) fn is_one(kind: u32) -> bool {
        matches!(
            kind,
            abi::PERF_RECORD_MMAP
                | abi::PERF_RECORD_MMAP2
                | abi::PERF_RECORD_COMM
                | abi::PERF_RECORD_FORK
                | abi::PERF_RECORD_EXIT
                | abi::PERF_RECORD_KSYMBOL
                | abi::PERF_RECORD_SWITCH
                | abi::PERF_RECORD_SWITCH_CPU_WIDE
                | abi::PERF_RECORD_ITRACE_START
        )
    }

    /// `None` for a damaged record, and `Some(None)` for one that concerns no known task.
    #[expect(clippy::option_option, reason = "`?` handles the outer one throughout")]
    pub(super) fn parse(
        RecordHeader { kind, misc, .. }: RecordHeader,
        mut fields: Fields<'_>,
        events: &EventList,
    ) -> Option<Option<(Option<Time>, Self)>> {
        let fields = &mut fields;
        let sideband = match kind {
            abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 => {
                let task = task(fields.u32()?, fields.u32()?);
                let mapped = Box::new(mapped(kind, misc, fields)?);
                match (Mode::of_misc(misc), task) {
                    (Some(Mode::Foreign), _) => None,
                    (Some(Mode::Kernel), _) | (_, None) => Some(Self::KernelMmap(mapped)),
                    (_, Some(task)) => Some(Self::Mmap(task, mapped)),
                }
            }
            abi::PERF_RECORD_COMM => {
                let (task, name) = (task(fields.u32()?, fields.u32()?), fields.name().into());
                let by_exec = misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
                task.map(|task| Self::Comm { task, name, by_exec })
            }
            abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
                let (process, parent_process) = (fields.u32()?, fields.u32()?);
                let child = task(process, fields.u32()?);
                let parent =
                    Task { process: Process(parent_process), thread: Thread(fields.u32()?) };
                fields.words(1)?;
                let inherits = misc & abi::PERF_RECORD_MISC_FORK_EXEC == 0;
                child.map(|child| match kind {
                    abi::PERF_RECORD_FORK => Self::Fork { parent, child, inherits },
                    _ => Self::Exit(child),
                })
            }
            abi::PERF_RECORD_KSYMBOL => {
                let range = range(fields.u64()?, fields.u32()?.into());
                let (_kind, flags, name) = (fields.u16()?, fields.u16()?, fields.name().into());
                Some(match u32::from(flags) & abi::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER {
                    0 => Self::Ksymbol { range, name },
                    _ => Self::KsymbolGone(range),
                })
            }
            _ => {
                let other = match kind {
                    abi::PERF_RECORD_SWITCH => None,
                    _ => task(fields.u32()?, fields.u32()?),
                };
                let stamp = events.stamp(fields.0);
                let switch = switch(kind, misc, stamp, other);
                return Some(switch.map(|switch| (stamp.time, Self::Switch(stamp.cpu, switch))));
            }
        };
        Some(sideband.map(|sideband| (events.stamp(fields.0).time, sideband)))
    }
}

fn task(process: u32, thread: u32) -> Option<Task> {
    Some(Task { process: Process(known(process)?), thread: Thread(known(thread)?) })
}

fn range(start: u64, length: u64) -> Range<Address> {
    Address(start)..Address(start.saturating_add(length))
}

fn mapped(kind: u32, misc: u32, fields: &mut Fields<'_>) -> Option<MapRecord> {
    let (range, file_offset) = (range(fields.u64()?, fields.u64()?), fields.u64()?);
    let (mut build_id, mut inode, mut protection, mut flags) = (None, None, 0, 0);
    if kind == abi::PERF_RECORD_MMAP2 {
        let mut identity = fields.words(3)?;
        (protection, flags) = (fields.u32()? as i32, fields.u32()? as i32);
        if misc & abi::PERF_RECORD_MISC_MMAP_BUILD_ID == 0 {
            let device = nix::libc::makedev(identity.u32()?, identity.u32()?);
            let file = FileId { device, inode: identity.u64()? };
            inode = Some(Inode { file, generation: identity.u64()? }).filter(|_| file.inode != 0);
        } else {
            let length = identity.bytes(4)?[0].min(20);
            build_id = BuildId::new(identity.bytes(length.into())?);
        }
    }
    let is_data = misc & abi::PERF_RECORD_MISC_MMAP_DATA != 0;
    let name = fields.name().into();
    Some(MapRecord { range, file_offset, name, build_id, inode, is_data, protection, flags })
}

/// `other` is the task that the record's own fields name.
fn switch(kind: u32, misc: u32, stamp: Stamp, other: Option<Task>) -> Option<Switch> {
    let own = stamp.process.zip(stamp.thread).map(|(process, thread)| Task { process, thread });
    Some(match (kind, misc & abi::PERF_RECORD_MISC_SWITCH_OUT != 0) {
        (abi::PERF_RECORD_ITRACE_START, _) => Switch::Started(other?),
        (abi::PERF_RECORD_SWITCH, true) => Switch::Out(own?),
        (abi::PERF_RECORD_SWITCH, false) => Switch::In(own?),
        (_, true) => Switch::Between { from: own, to: other },
        (_, false) => Switch::Between { from: other, to: Some(own?) },
    })
}
