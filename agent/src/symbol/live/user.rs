//! Names the user addresses of running processes.

use std::cell::OnceCell;

use super::{
    Backing, Change, Inode, Mapping, files::MappedFiles, jit::JitMaps, processes::Processes,
    threads::Threads,
};
use crate::{
    base::{Address, Process, Thread, Ticks},
    symbol::{
        Datum, Frames, MEMFD_PREFIX, Mapped, Region, Unknown, dso::OpenDso, has_running_vdso,
    },
};

/// A place in user code. One in a file is the same for all processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum UserPlace {
    File {
        inode: Inode,
        offset: u64,
    },
    /// The offset is `None` in a 32-bit process, whose vDSO the agent cannot read.
    Vdso(Option<u64>),
    Uprobes,
    Anonymous(Process, Address),
    Unknown,
}

impl UserPlace {
    /// The place one byte earlier. A call can be the last instruction of its function, and then
    /// returns to the next.
    #[must_use]
    pub fn before(self) -> Self {
        match self {
            Self::File { inode, offset } => Self::File { inode, offset: offset.saturating_sub(1) },
            Self::Vdso(offset) => Self::Vdso(offset.map(|it| it.saturating_sub(1))),
            Self::Anonymous(process, at) => {
                Self::Anonymous(process, Address(at.0.saturating_sub(1)))
            }
            Self::Uprobes | Self::Unknown => self,
        }
    }
}

#[derive(Default)]
pub struct AddressSpaces {
    pub(super) processes: Processes,
    files: MappedFiles,
    jit_maps: JitMaps,
    vdso: OnceCell<Option<OpenDso>>,
    threads: Threads,
}

impl AddressSpaces {
    pub fn of(mapped: Mapped) -> Self {
        Self { processes: Processes::of(mapped), ..Self::default() }
    }

    pub fn apply(&mut self, time: Ticks, change: Change) {
        match change {
            Change::Threaded(process, thread) => self.threads.add(thread, process),
            Change::Forked { child, .. } => {
                self.threads.add(Thread(child.0), child);
                self.jit_maps.forget(child);
            }
            _ => {}
        }
        self.processes.apply(time, change);
    }

    /// What `process` had at `pc` at `time`, whatever later changes have been applied.
    pub fn locate(&mut self, process: Process, pc: Address, time: Ticks) -> UserPlace {
        self.processes.discover(process, pc, time);
        let Some((mapping, addresses)) = self.processes.find(process, pc, time) else {
            return UserPlace::Unknown;
        };
        match &mapping.backing {
            Backing::File(inode, path) => {
                self.files.note(*inode, path, process, addresses);
                // A memfd holds either a whole program, or what a JIT compiler has made.
                let is_memfd = mapping.region().name.starts_with(MEMFD_PREFIX.as_bytes());
                if is_memfd && self.files.is_no_elf(*inode) {
                    self.jit_maps.note(process);
                    return UserPlace::Anonymous(process, pc);
                }
                UserPlace::File { inode: *inode, offset: mapping.offset_of(pc) }
            }
            Backing::Vdso => {
                let start = mapping.range.start;
                UserPlace::Vdso(has_running_vdso(start).then_some(pc.0 - start.0))
            }
            Backing::Uprobes => UserPlace::Uprobes,
            Backing::Anonymous(_) => {
                self.jit_maps.note(process);
                UserPlace::Anonymous(process, pc)
            }
        }
    }

    /// What `process` had at the data address `address` at `time`.
    pub fn locate_data(&mut self, process: Process, address: Address, time: Ticks) -> Datum {
        self.processes.discover(process, address, time);
        let region_at = |address| {
            let (mapping, addresses) = self.processes.find(process, address, time)?;
            let Region { name, start, file_offset, file } = mapping.region();
            Some(Region { name, start, file_offset, file: (file, addresses) })
        };
        let holder = region_at(address);
        let below = holder.as_ref().and_then(|holder| holder.start.0.checked_sub(1));
        let variable = |(image, addresses): (&Mapping, _), place| {
            let Backing::File(inode, path) = &image.backing else { return None };
            self.files.note(*inode, path, process, addresses);
            self.files.with_dso(*inode, |dso| dso.variable_at(place))?
        };
        Datum::in_process(address, holder, || region_at(Address(below?)), variable)
    }

    pub fn process_of(&mut self, thread: Thread) -> Option<Process> {
        self.threads.process_of(thread)
    }

    pub fn frames(&mut self, location: UserPlace) -> Result<Frames, Unknown> {
        match location {
            UserPlace::File { inode, offset } => {
                let frames = self.files.with_dso(inode, |dso| dso.frames_at(offset));
                frames.unwrap_or(Err(Unknown::FileMissing))
            }
            UserPlace::Vdso(Some(offset)) => self.vdso().ok_or(Unknown::NoLine)?.frames_at(offset),
            _ => Err(Unknown::NoLine),
        }
    }

    /// Such as `malloc [libc.so.6]`, or `[libc.so.6]` where there is no symbol.
    pub fn name(&mut self, location: UserPlace) -> String {
        let (function, dso) = match location {
            UserPlace::File { inode, offset } => (
                self.files.with_dso(inode, |dso| dso.function_at(offset)).flatten(),
                self.files.file_name(inode).unwrap_or_else(|| "unknown".into()),
            ),
            UserPlace::Vdso(offset) => {
                (offset.and_then(|offset| self.vdso()?.function_at(offset)), "vdso".into())
            }
            UserPlace::Anonymous(process, address) => {
                (self.jit_maps.function_at(process, address), "anon".into())
            }
            UserPlace::Uprobes => (None, "uprobes".into()),
            UserPlace::Unknown => (None, "unknown".into()),
        };
        function.map_or_else(|| format!("[{dso}]"), |function| format!("{function} [{dso}]"))
    }

    fn vdso(&self) -> Option<&OpenDso> {
        self.vdso.get_or_init(OpenDso::running_vdso).as_ref()
    }

    /// Call it as samples are done with: it frees ended processes, and keeps lookups quick.
    /// Locations keep their names, until samples have fallen in thousands of other files.
    pub fn forget_before(&mut self, time: Ticks) {
        self.processes.forget_before(time);
        self.jit_maps.allow_retries();
    }
}
