//! Finds and names places in the running kernel and in running processes.

use std::{cell::OnceCell, ops::Range};

use super::{
    Backing, LiveMapping, LivePlace, ProcessChange, RunningKernel, files::MappedFiles,
    jit::JitMaps, processes::Processes, threads::Threads,
};
use crate::{
    base::{Address, Process, Thread, Ticks},
    symbol::{
        CodeReader, Datum, DsoId, DsoName, Frames, MEMFD_PREFIX, MachineCode, MappingFilter,
        PlaceInFunction, Region, SearchPaths, Sources, Symbolizer, Unknown, dso::OpenDso,
        has_running_vdso, is_anonymous_name,
    },
};

/// Listing a longer function would hold up a live run.
const LONGEST_LISTED: u64 = 128 << 10;

#[derive(Default)]
pub struct LiveSymbolizer {
    pub kernel: RunningKernel,
    pub(super) processes: Processes,
    files: MappedFiles,
    jit_maps: JitMaps,
    vdso: OnceCell<Option<OpenDso>>,
    threads: Threads,
}

impl LiveSymbolizer {
    /// Says which mappings the changes will tell of. To be called before any change or lookup.
    pub fn follow(&mut self, mapped: MappingFilter) {
        self.processes = Processes::of(mapped);
    }

    pub fn apply(&mut self, time: Ticks, change: ProcessChange) {
        match change {
            ProcessChange::Threaded(process, thread) => self.threads.add(thread, process),
            ProcessChange::Forked { child, .. } => {
                self.threads.add(Thread(child.0), child);
                self.jit_maps.forget(child);
            }
            _ => {}
        }
        self.processes.apply(time, change);
    }

    /// What `process` had at the user address `pc` at `time`, whatever later changes have been applied.
    pub fn locate(&mut self, process: Process, pc: Address, time: Ticks) -> LivePlace {
        self.processes.discover(process, pc, time);
        let Some((mapping, addresses)) = self.processes.find(process, pc, time) else {
            return LivePlace::Unknown;
        };
        match &mapping.backing {
            Backing::File(inode, path) => {
                self.files.note(*inode, path, process, addresses);
                // A memfd holds either a whole program, or what a JIT compiler has made.
                let name = mapping.region().name;
                let is_memfd = name.starts_with(MEMFD_PREFIX.as_bytes());
                if is_anonymous_name(name) || is_memfd && self.files.is_no_elf(*inode) {
                    self.jit_maps.note(process);
                    return LivePlace::Anonymous(process, pc);
                }
                LivePlace::File { inode: *inode, offset: mapping.offset_of(pc) }
            }
            Backing::Vdso => {
                let start = mapping.range.start;
                LivePlace::Vdso(has_running_vdso(start).then_some(pc.0 - start.0))
            }
            Backing::Uprobes => LivePlace::Uprobes,
            Backing::Anonymous(_) => {
                self.jit_maps.note(process);
                LivePlace::Anonymous(process, pc)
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
        let variable = |(image, addresses): (&LiveMapping, _), place| {
            let Backing::File(inode, path) = &image.backing else { return None };
            self.files.note(*inode, path, process, addresses);
            self.files.with_dso(*inode, |dso| dso.variable_at(place))?
        };
        Datum::in_process(address, holder, || region_at(Address(below?)), variable)
    }

    pub fn process_of(&mut self, thread: Thread) -> Option<Process> {
        self.threads.process_of(thread)
    }

    /// Where the source of the code at `place` may be: for a container's file, in that container.
    pub fn sources_of(&self, place: LivePlace) -> Sources {
        let symfs = match place {
            LivePlace::File { inode, .. } => self.files.foreign_root(inode),
            _ => None,
        };
        Sources { search: SearchPaths { symfs, ..SearchPaths::default() }, must_be_public: true }
    }

    fn vdso(&self) -> Option<&OpenDso> {
        self.vdso.get_or_init(OpenDso::running_vdso).as_ref()
    }

    /// Call it as samples are done with: it frees ended processes, and keeps lookups quick.
    /// Places keep their names, until samples have fallen in thousands of other files.
    pub fn forget_before(&mut self, time: Ticks) {
        self.processes.forget_before(time);
        self.jit_maps.allow_retries();
    }
}

impl Symbolizer for LiveSymbolizer {
    type Place = LivePlace;

    fn dso_at(&mut self, place: LivePlace) -> Option<(DsoId, Option<u64>)> {
        let (name, build_id, offset) = match place {
            LivePlace::Kernel(pc) => return Some((self.kernel.dso_at(pc), Some(pc.0))),
            LivePlace::File { inode, offset } => {
                let build_id = self.files.with_dso(inode, OpenDso::build_id).flatten();
                (DsoName::File(self.files.file_name(inode)?), build_id, Some(offset))
            }
            LivePlace::Vdso(offset) => {
                (DsoName::Vdso, offset.and_then(|_| self.vdso()?.build_id()), offset)
            }
            LivePlace::Anonymous(process, pc) => (DsoName::Jit(process), None, Some(pc.0)),
            LivePlace::Uprobes => (DsoName::Uprobes, None, None),
            LivePlace::Unknown => return None,
        };
        Some((DsoId { name, build_id }, offset))
    }

    fn function_at(&mut self, place: LivePlace) -> Result<String, Unknown> {
        let function = match place {
            LivePlace::Kernel(pc) => self.kernel.symbols.function_at(pc).map(|it| it.demangled()),
            LivePlace::File { inode, offset } => {
                let function = self.files.with_dso(inode, |dso| dso.function_at(offset));
                function.ok_or(Unknown::FileMissing)?
            }
            LivePlace::Vdso(offset) => offset.and_then(|offset| self.vdso()?.function_at(offset)),
            LivePlace::Anonymous(process, pc) => self.jit_maps.function_at(process, pc),
            LivePlace::Uprobes | LivePlace::Unknown => None,
        };
        function.ok_or(Unknown::NoSymbol)
    }

    fn each_frames(
        &mut self,
        places: &[LivePlace],
        mut found: impl FnMut(LivePlace, Result<Frames, Unknown>),
    ) {
        for &place in places {
            let frames = match place {
                LivePlace::Kernel(pc) => self.kernel.frames_at(pc),
                LivePlace::File { inode, offset } => {
                    let frames = self.files.with_dso(inode, |dso| dso.frames_at(offset));
                    frames.unwrap_or(Err(Unknown::FileMissing))
                }
                LivePlace::Vdso(Some(offset)) => {
                    self.vdso().map_or(Err(Unknown::NoLine), |vdso| vdso.frames_at(offset))
                }
                _ => Err(Unknown::NoLine),
            };
            found(place, frames);
        }
    }
}

impl CodeReader for LiveSymbolizer {
    fn displaced(place: LivePlace, distance: u64) -> LivePlace {
        place.moved(|at| at.wrapping_add(distance))
    }

    fn place_in_function(&mut self, place: LivePlace) -> Option<PlaceInFunction> {
        let within = |pc: Address, Range { start, end }: Range<Address>| PlaceInFunction {
            offset: pc.0 - start.0,
            size: end.0 - start.0,
            start: start.0,
        };
        match place {
            LivePlace::Kernel(pc) => Some(within(pc, self.kernel.symbols.function_at(pc)?.range)),
            LivePlace::File { inode, offset } => {
                self.files.with_dso(inode, |dso| dso.place_in_function(offset))?
            }
            LivePlace::Vdso(offset) => self.vdso()?.place_in_function(offset?),
            LivePlace::Anonymous(process, pc) => {
                Some(within(pc, self.jit_maps.extent_at(process, pc)?))
            }
            LivePlace::Uprobes | LivePlace::Unknown => None,
        }
    }

    fn code(&mut self, start: LivePlace, size: u64) -> Option<MachineCode> {
        (size <= LONGEST_LISTED).then_some(())?;
        match start {
            LivePlace::Kernel(pc) => MachineCode::of_running_kernel(pc.0, size),
            LivePlace::File { inode, offset } => {
                self.files.with_dso(inode, |dso| dso.code_at(offset, size))?
            }
            LivePlace::Vdso(offset) => self.vdso()?.code_at(offset?, size),
            LivePlace::Anonymous(process, pc) => MachineCode::of_process(process, pc.0, size),
            LivePlace::Uprobes | LivePlace::Unknown => None,
        }
    }
}
