//! What the guard does for a thread that the probes hold.

use std::{
    io,
    ops::Range,
    sync::{Mutex, OnceLock, mpsc},
};

use agent_common::moves::{Hold, Move, Stage};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};

use super::{
    elsewhere::{self, FileOffset},
    file::GuardedFile,
    origins::Origins,
    readers::MappingReader,
    repair,
    tracee::{Tracee, once_stopped},
};
use crate::{
    base::{Process, Thread},
    sys::bpf::{Array, RingBuffer},
};

pub struct Rescuer {
    pub files: Vec<GuardedFile>,
    pub origins: OnceLock<Origins<FileOffset>>,
    pub reasons: Mutex<Reasons>,
    pub stages: Array<u64>,
    pub moved: mpsc::Sender<Rescue>,
}

/// Code that a process now runs from a copy.
#[derive(Serialize, Deserialize)]
pub struct Rescue {
    pub process: u32,
    /// An index among the probed files.
    pub file: usize,
    pub offsets: Range<u64>,
    /// Why the breakpoints could not be taken out.
    pub failure: Option<String>,
}

/// Why threads have been stopped.
pub struct Reasons {
    pub ring: RingBuffer,
    /// The moves that the rescue of another thread has read from the ring.
    pub unclaimed: Vec<Move>,
}

impl Rescuer {
    /// Does a held thread's repair. The thread resumes when the calling one ends, at the latest.
    pub fn rescue(&self, Hold { process, thread, trap }: Hold, tracee: Option<Tracee>) {
        let (process, thread) = (Process(process), Thread(thread));
        if trap == 0 {
            return self.after_stop(process, thread, tracee);
        }
        // While the targets change, a second `Watch` can have seized the thread first.
        let Some(tracee) = tracee else { return };
        if tracee.catch(Signal::SIGTRAP)
            && self.after_trap(process, thread, trap)
            && tracee.go_back_to(trap).is_ok()
        {
            tracee.spare();
        } else {
            let (place, stage) = (Stage::place(thread.0), Stage::Spared.of(thread.0));
            _ = self.stages.set(place, stage);
        }
    }

    pub fn origins(&self) -> &Origins<FileOffset> {
        self.origins.get_or_init(|| elsewhere::origins(&self.files))
    }

    /// If the guard comes late, or the thread has another tracer, the whole process stops.
    fn after_stop(&self, process: Process, thread: Thread, tracee: Option<Tracee>) {
        let caught = tracee.filter(|tracee| tracee.catch(Signal::SIGSTOP));
        if caught.is_none() {
            once_stopped(|| process.is_stopped().then_some(()));
        }
        let reasons = self.reasons.lock().expect("nothing panics under this lock").take(thread);
        for moved in reasons {
            if moved.file == Move::READ {
                _ = MappingReader::held(process, &self.files).map(|reader| reader.repair(thread));
            } else {
                self.after_move(process, thread, moved);
            }
        }
        match caught {
            Some(tracee) => tracee.spare(),
            // It fails only for a process that has ended.
            None => _ = kill(Pid::from_raw(process.0.cast_signed()), Signal::SIGCONT),
        }
    }

    fn after_move(&self, process: Process, thread: Thread, moved: Move) {
        let (file, offsets) =
            (&self.files[moved.file as usize], moved.offset..moved.offset + moved.length);
        if file.probed_part(&offsets).is_some() {
            let repair = |original| repair::moved(thread, moved.address, &original);
            let repair = file.original(&offsets).and_then(repair);
            self.tell(process, moved.file as usize, offsets, repair);
        }
    }

    /// Returns whether the breakpoint was a copy of ours, and has been taken out.
    fn after_trap(&self, process: Process, thread: Thread, address: u64) -> bool {
        let uprobes = elsewhere::repair_hit(thread, address, self.origins()).unwrap_or_default();
        for &(file, offset) in &uprobes {
            self.tell(process, file, offset..offset + 1, Ok(()));
        }
        !uprobes.is_empty()
    }

    fn tell(&self, process: Process, file: usize, offsets: Range<u64>, repair: io::Result<()>) {
        let failure = repair.err().map(|error| error.to_string());
        // Nobody listens once the run is over.
        _ = self.moved.send(Rescue { process: process.0, file, offsets, failure });
    }
}

impl Reasons {
    /// Takes a thread's moves, without duplicates: the kernel can report a mapping twice.
    fn take(&mut self, thread: Thread) -> Vec<Move> {
        self.unclaimed.extend(self.ring.drain::<Move>());
        let mut own: Vec<_> = self.unclaimed.extract_if(.., |it| it.thread == thread.0).collect();
        own.sort_by_key(|moved| (moved.address, moved.length));
        own.dedup();
        own
    }
}
