//! Keeps a process alive that moves probed code to other memory, such as huge pages.
//!
//! It copies our breakpoints with the code. The kernel knows of no uprobe in the copy, and would
//! kill the process with `SIGTRAP`. So a probe stops it when it replaces the code's mapping, and a
//! thread here repairs the copy and continues it.
//!
//! A process that reads a probed file through `mmap` is repaired in the same way. It would
//! otherwise take the breakpoints for the file's contents.

mod copy;
mod hook;
mod memory;
mod repair;

use std::{
    io,
    ops::Range,
    os::fd::AsFd,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use agent_common::moves::{Move, ProbedFile};
use anyhow::{Context, Result, ensure};
use aya::maps::{HashMap, MapData, RingBuf};
use copy::{Original, SAMPLE_REACH};
use nix::{
    errno::Errno,
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{MOVES, Point, Probes, Reach, listener::Listener, object::Unlinked};
use crate::{symbol::Binary, target::Process};

/// A thread in an uninterruptible sleep does not stop, but neither does it run.
const STOPS_WITHIN: Duration = Duration::from_secs(2);

pub struct Moves {
    /// In the order in which they must go, so that no process stays stopped.
    _hook: Probes,
    _listener: Listener,
    moved: mpsc::Receiver<Moved>,
}

/// Code that a process now runs from a copy.
pub struct Moved {
    pub process: Process,
    pub binary: Arc<Binary>,
    pub offsets: Range<u64>,
    pub repair: io::Result<()>,
}

struct File {
    binary: Arc<Binary>,
    /// The offsets of its uprobes, in order.
    uprobes: Vec<u64>,
}

struct Repairer {
    ring: RingBuf<MapData>,
    files: Vec<File>,
    moved: mpsc::Sender<Moved>,
}

impl Moves {
    /// Fails unless each process within `reach` would survive.
    pub fn watch(points: &[Point<'_>], reach: &Reach) -> Result<Self> {
        check_access(reach)?;
        let files = files_of(points);
        let mut object = Unlinked::parse(MOVES)?;
        let mut query = object.create("QUERY", 1)?.try_into()?;
        let mut inodes: HashMap<_, u64, ProbedFile> =
            object.create("FILES", files.len() as u32)?.try_into()?;
        let mut reads: HashMap<_, u64, u8> =
            object.create("READS", files.len() as u32)?.try_into()?;
        let ring =
            RingBuf::try_from(aya::maps::Map::RingBuf(object.create_with("MOVES", |_| {})?))?;
        let (object, readiness) = (object.link()?, ring.as_fd().try_clone_to_owned()?);

        let hook = hook::attach(&object, &mut query, &files.first().context("no file")?.binary)?;
        let probed = |(index, File { binary, uprobes }): (u64, &File)| {
            let (first, last) = (uprobes[0], uprobes[uprobes.len() - 1]);
            let inode = hook::inode_of(binary, &mut query)?;
            Ok((inode, binary.size(), ProbedFile { index, first, last }))
        };
        let probed = (0..).zip(&files).map(probed).collect::<Result<Vec<_>>>()?;

        let (sender, receiver) = mpsc::channel();
        let mut repairer = Repairer { ring, files, moved: sender };
        let listener = Listener::start(|| {}, move || repairer.work())?;
        listener.listen_to(readiness.as_fd())?;
        let moves = Self { _hook: hook, _listener: listener, moved: receiver };
        for (inode, size, file) in probed {
            inodes.insert(inode, file, 0)?;
            reads.insert(Move::key_of_read(size, file.first), 1, 0)?;
        }
        Ok(moves)
    }

    /// Those since the last call.
    pub fn take(&self) -> impl Iterator<Item = Moved> {
        self.moved.try_iter()
    }
}

/// A process that the agent may not continue must never be stopped.
fn check_access(reach: &Reach) -> Result<()> {
    let threads = match reach {
        Reach::Command(_) | Reach::Agent => Vec::new(),
        Reach::Threads(threads) => threads.iter().map(|thread| thread.0).collect(),
        Reach::All => {
            ensure!(Process::ids_are_the_hosts(), "the agent is not in the host's PID namespace");
            // It stands for the processes of other users.
            vec![1]
        }
    };
    for id in threads {
        let access = kill(Pid::from_raw(id.cast_signed()), None)
            .map_err(io::Error::from)
            .and_then(|()| memory::open(id));
        if let Err(error) = access
            && error.kind() == io::ErrorKind::PermissionDenied
        {
            return Err(error).context(
                "reaching another user's process takes root, or CAP_KILL, CAP_SYS_PTRACE and CAP_DAC_OVERRIDE",
            );
        }
    }
    Ok(())
}

fn files_of(points: &[Point<'_>]) -> Vec<File> {
    let mut files = std::collections::BTreeMap::new();
    for Point { binary, offset, .. } in points {
        let new = || File { binary: Arc::clone(binary), uprobes: Vec::new() };
        files.entry(binary.real_inode()).or_insert_with(new).uprobes.push(*offset);
    }
    for file in files.values_mut() {
        file.uprobes.sort_unstable();
    }
    files.into_values().collect()
}

impl File {
    fn probed_part(&self) -> Range<u64> {
        let (first, last) = (self.uprobes[0], self.uprobes[self.uprobes.len() - 1]);
        first.saturating_sub(SAMPLE_REACH as u64)..last + SAMPLE_REACH as u64
    }

    fn original(&self, offsets: &Range<u64>) -> io::Result<Original> {
        let inside = self.uprobes.iter().filter(|offset| offsets.contains(offset));
        let uprobes = inside.map(|offset| (offset - offsets.start) as usize).collect();
        Ok(Original { bytes: self.binary.read(offsets.clone())?, uprobes })
    }
}

impl Repairer {
    fn work(&mut self) {
        let mut waiting = self.drain();
        while let Some(&Move { process: id, .. }) = waiting.first() {
            let (process, deadline) = (Process(id as u32), Instant::now() + STOPS_WITHIN);
            while !process.is_stopped() && Instant::now() < deadline {
                thread::sleep(Duration::from_micros(200));
            }
            // One system call can replace several mappings, and tell of each twice.
            waiting.extend(self.drain());
            let mut own: Vec<_> = waiting.extract_if(.., |moved| moved.process == id).collect();
            own.sort_by_key(|moved| (moved.address, moved.length));
            own.dedup();
            for moved in own {
                if moved.file == Move::READ {
                    self.repair_reader(process, moved);
                } else if let Some(moved) = self.repair(process, moved) {
                    // Nobody listens once the run is over.
                    _ = self.moved.send(moved);
                }
            }
            // It fails only for a process that has ended.
            let _: Result<(), Errno> = kill(Pid::from_raw(id as i32), Signal::SIGCONT);
        }
    }

    /// Nothing if no uprobe was in that part of the file.
    fn repair(&self, process: Process, moved: Move) -> Option<Moved> {
        let file = self.files.get(moved.file as usize)?;
        let offsets = moved.offset..moved.offset + moved.length;
        file.uprobes.iter().find(|offset| offsets.contains(offset))?;
        let repair =
            file.original(&offsets).and_then(|it| repair::repair(process, moved.address, &it));
        Some(Moved { process, binary: Arc::clone(&file.binary), offsets, repair })
    }

    /// With another file or another breakpoint than the first, nothing matches and nothing is written.
    fn repair_reader(&self, process: Process, Move { address, length, .. }: Move) {
        for file in self.files.iter().filter(|file| file.binary.size() == length) {
            let offsets = file.probed_part();
            let start = address.wrapping_sub(file.uprobes[0] - offsets.start);
            _ = file.original(&offsets).and_then(|it| repair::in_place(process, start, &it));
        }
    }

    fn drain(&mut self) -> Vec<Move> {
        std::iter::from_fn(|| self.ring.next().map(|bytes| bytemuck::pod_read_unaligned(&bytes)))
            .collect()
    }
}
