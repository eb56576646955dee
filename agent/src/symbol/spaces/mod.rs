//! Names user addresses, following the mappings of every process as they change.

mod files;
mod history;
mod jit;
mod mapping;
mod moved;
mod ranges;
#[cfg(test)]
mod tests;
mod threads;

use std::{cell::OnceCell, path::Path};

use files::MappedFiles;
use hashbrown::HashMap;
use history::{History, Layout, Step};
use jit::JitMaps;
pub use mapping::{Backing, Inode, Mapping};
pub use moved::may_be_copy;
pub use ranges::SharedRanges;
use threads::Threads;

use super::{Frames, MEMFD_PREFIX, Mapped, Unknown, dso::OpenDso, has_running_vdso};
use crate::{
    base::{Address, Process, Thread, Ticks},
    symbol::Datum,
};

/// With no more processes than this, none is looked for in `/proc`.
const UNCHECKED_PROCESSES: usize = 1024;

/// Unmapping is not among them: nothing runs at an address until it is mapped again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Mapped(Process, Mapping),
    Executed(Process),
    Forked {
        parent: Process,
        child: Process,
    },
    Threaded(Process, Thread),
    Exited(Process),
    /// Some changes went unrecorded.
    Lost,
}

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
    histories: HashMap<Process, History>,
    /// How many of them the last look in `/proc` left.
    survivors: usize,
    files: MappedFiles,
    jit_maps: JitMaps,
    vdso: OnceCell<Option<OpenDso>>,
    threads: Threads,
    mapped: Mapped,
}

impl AddressSpaces {
    pub fn of(mapped: Mapped) -> Self {
        Self { mapped, ..Self::default() }
    }

    pub fn apply(&mut self, time: Ticks, change: Change) {
        let (process, step) = match change {
            Change::Mapped(process, mapping) if self.may_have_moved(process, &mapping, time) => {
                (process, Step::Map(mapping.restored(process)))
            }
            Change::Mapped(process, mapping) => (process, Step::Map(mapping)),
            Change::Executed(process) => (process, Step::Replace(Layout::empty())),
            Change::Exited(process) => (process, Step::Exit),
            Change::Threaded(process, thread) => return self.threads.add(thread, process),
            Change::Forked { parent, child } => {
                self.threads.add(Thread(child.0), child);
                self.jit_maps.forget(child);
                // The child may be gone by the time that its samples arrive.
                let history = self.histories.entry(parent).or_default();
                history.complete(time, || Mapping::all_of(parent, self.mapped));
                (child, Step::Replace(history.layout_at(time)))
            }
            Change::Lost => {
                for history in self.histories.values_mut() {
                    history.record(time, Step::Replace(Layout::default()));
                }
                return;
            }
        };
        self.histories.entry(process).or_default().record(time, step);
    }

    /// Whether `/proc` is worth asking. Mappings of data take the place of files far too often.
    fn may_have_moved(&self, process: Process, new: &Mapping, time: Ticks) -> bool {
        let old = || self.histories.get(&process)?.find(new.range.start, time);
        self.mapped == Mapped::Code
            && may_be_copy(new.region().name)
            && old().is_some_and(|old| !may_be_copy(old.region().name))
    }

    /// What `process` had at `pc` at `time`, whatever later changes have been applied.
    pub fn locate(&mut self, process: Process, pc: Address, time: Ticks) -> UserPlace {
        let history = self.histories.entry(process).or_default();
        let found = history.seek(pc, time, || Mapping::all_of(process, self.mapped));
        let Some(mapping) = found else { return UserPlace::Unknown };
        match &mapping.backing {
            Backing::File(inode, path) => {
                self.files.note(*inode, path, process, mapping.range.clone());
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

    /// Likewise for data.
    pub fn locate_data(&mut self, process: Process, address: Address, time: Ticks) -> Datum {
        let history = self.histories.entry(process).or_default();
        history.seek(address, time, || Mapping::all_of(process, self.mapped));
        let holder = history.find(address, time);
        let below = || history.find(Address(holder?.range.start.0.checked_sub(1)?), time);
        let variable = |image: &Mapping, place| {
            let Backing::File(inode, path) = &image.backing else { return None };
            self.files.note(*inode, path, process, image.range.clone());
            self.files.with_dso(*inode, |dso| dso.variable_at(place))?
        };
        let region = holder.map(Mapping::region);
        Datum::in_process(address, region, || below().map(Mapping::region), variable)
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
        self.histories.retain(|_, history| {
            history.settle(time);
            !history.is_empty()
        });
        // An exit goes unseen if the first thread is not the last, or ends on a CPU without a ring.
        if self.histories.len() > UNCHECKED_PROCESSES + 2 * self.survivors {
            let exists = |process| Path::new(&format!("/proc/{process}")).exists();
            self.histories.retain(|&process, history| !history.is_settled() || exists(process));
            self.survivors = self.histories.len();
        }
    }
}
