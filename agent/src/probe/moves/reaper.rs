//! Reaps the seized threads that have been killed.
//!
//! `exec` kills its process's other threads and waits until they are reaped, which for a traced one
//! only the tracer's process can do. Meanwhile it holds a lock that seizing takes. So a tracer that
//! goes on to the next thread would wait for that `exec`, and the `exec` for the tracer, for ever.

use std::{
    io,
    sync::{
        OnceLock,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::{
        signal::SigSet,
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::Pid,
};

use crate::{
    base::Thread,
    sys::{proc, sched},
};

const LOOK_EVERY: Duration = Duration::from_millis(5);
/// How many threads can be handed over between two looks without a wait.
const ROOM: usize = 1024;

/// The handle on a thread that lasts as long as the process, and sleeps while nothing is seized.
pub struct Reaper {
    seized: SyncSender<Thread>,
    thread: thread::Thread,
}

#[derive(PartialEq, Eq)]
pub enum TraceeState {
    Traced,
    Killed,
    /// No thread of this process is its tracer any more.
    Released,
}

impl Reaper {
    /// The first call starts the thread, and so can sleep.
    pub fn get() -> io::Result<&'static Self> {
        static REAPER: OnceLock<Reaper> = OnceLock::new();
        if let Some(reaper) = REAPER.get() {
            return Ok(reaper);
        }
        let (seized, receiver) = mpsc::sync_channel(ROOM);
        let thread = thread::Builder::new().spawn(move || run(&receiver))?.thread().clone();
        Ok(REAPER.get_or_init(|| Self { seized, thread }))
    }

    /// This must not sleep. A channel takes a lock to wake its receiver, so the thread parks instead.
    pub fn watch(&self, seized: Thread) {
        // The receiver lasts as long as the sender.
        _ = self.seized.send(seized);
        self.thread.unpark();
    }
}

impl TraceeState {
    /// Leaves a stop unreported, since waiting for it would discard the thread's signal.
    pub fn of(thread: Thread) -> Self {
        match wait_for(thread, WaitPidFlag::WNOWAIT) {
            Ok(WaitStatus::Exited(..) | WaitStatus::Signaled(..)) => Self::Killed,
            Err(Errno::ECHILD) => Self::Released,
            _ => Self::Traced,
        }
    }
}

fn run(seized: &Receiver<Thread>) {
    _ = SigSet::all().thread_block();
    // It may have been started by a real-time thread.
    _ = sched::stop_preempting();
    // `exec` does not wait for a first thread, whose status may be that of the agent's command.
    let is_later = |thread: &Thread| proc::process_of(thread.0).is_ok_and(|it| it.0 != thread.0);
    let mut watched = Vec::new();
    loop {
        if watched.is_empty() {
            thread::park();
        }
        thread::sleep(LOOK_EVERY);
        watched.extend(seized.try_iter().filter(is_later));
        watched.retain(|&thread| match TraceeState::of(thread) {
            TraceeState::Traced => true,
            TraceeState::Killed => wait_for(thread, WaitPidFlag::empty()).is_err(),
            TraceeState::Released => false,
        });
    }
}

fn wait_for(thread: Thread, flags: WaitPidFlag) -> Result<WaitStatus, Errno> {
    let flags = flags | WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::__WALL;
    waitid(Id::Pid(Pid::from_raw(thread.0.cast_signed())), flags)
}
