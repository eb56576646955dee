//! Becomes the tracer of each thread that the probes hold.
//!
//! A held thread spins in the kernel, and whatever is queued on its CPU has to wait. So a real-time
//! thread must always be listening, and do nothing that can sleep. There are two such listeners.
//! One that has seized some threads stops listening if the other is there, starts its own
//! replacement, rescues them, and ends.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::Duration,
};

use agent_common::moves::Hold;
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::SigSet,
};

use super::{rescue::Rescuer, tracee::Tracee};
use crate::{
    base::Thread,
    sys::{bpf::RingBuffer, sched},
};

/// How often a listener that wants to leave looks for the other.
const LOOK_MILLISECONDS: u16 = 1;
/// How many seized threads a listener has room for in advance, since allocating can sleep.
const ROOM: usize = 64;

/// The listener threads. Dropping this waits until all rescues are complete.
pub struct Holds {
    running: Option<PipeWriter>,
    /// Nothing is sent. Receiving fails once the last thread has ended.
    threads: mpsc::Receiver<()>,
}

struct SharedHolds {
    ring: Mutex<RingBuffer>,
    readiness: OwnedFd,
    /// A pipe that becomes readable when `Holds` closes its other end.
    end: PipeReader,
    listeners: AtomicU32,
    rescuer: Arc<Rescuer>,
    _alive: mpsc::Sender<()>,
}

impl Holds {
    pub fn serve(ring: RingBuffer, rescuer: Arc<Rescuer>) -> io::Result<Self> {
        let ((end, running), (alive, threads)) = (io::pipe()?, mpsc::channel());
        let readiness = ring.as_fd().try_clone_to_owned()?;
        let (ring, listeners) = (ring.into(), 0.into());
        let shared =
            Arc::new(SharedHolds { ring, readiness, end, listeners, rescuer, _alive: alive });
        shared.start().and_then(|()| shared.start())?;
        Ok(Self { running: Some(running), threads })
    }
}

impl Drop for Holds {
    fn drop(&mut self) {
        self.running = None;
        _ = self.threads.recv();
    }
}

impl SharedHolds {
    fn start(self: &Arc<Self>) -> io::Result<()> {
        let shared = Arc::clone(self);
        let serve = move || {
            _ = SigSet::all().thread_block();
            // This fails only in the trial of `doctor`, which holds no other process.
            _ = sched::insist_on_preempting();
            let (seized, goes_on) = shared.listen();
            let lacks_replacement = goes_on && shared.start().is_err();
            // The hurry is over, and a search can take seconds.
            _ = sched::stop_preempting();
            for (hold, tracee) in seized {
                shared.rescuer.rescue(hold, tracee);
            }
            // The other listener could otherwise never leave.
            while lacks_replacement && shared.start().is_err() {
                thread::sleep(Duration::from_millis(LOOK_MILLISECONDS.into()));
            }
        };
        thread::Builder::new().spawn(serve).map(drop)
    }

    /// Gives the threads that it has seized, and whether the run goes on.
    fn listen(&self) -> (Vec<(Hold, Option<Tracee>)>, bool) {
        let mut seized = Vec::with_capacity(ROOM);
        self.listeners.fetch_add(1, SeqCst);
        loop {
            let mut sources = [self.readiness.as_fd(), self.end.as_fd()]
                .map(|it| PollFd::new(it, PollFlags::POLLIN));
            _ = poll(
                &mut sources,
                PollTimeout::from((!seized.is_empty()).then_some(LOOK_MILLISECONDS)),
            );
            let goes_on = sources[1].any() == Some(false);
            while let Some(hold) = self.next() {
                seized.push((hold, Tracee::seize(Thread(hold.thread)).ok()));
            }
            let leave =
                || self.listeners.fetch_update(SeqCst, SeqCst, |all| (all > 1).then(|| all - 1));
            if !goes_on || !seized.is_empty() && leave().is_ok() {
                return (seized, goes_on);
            }
        }
    }

    fn next(&self) -> Option<Hold> {
        self.ring.lock().expect("nothing panics under this lock").drain().next()
    }
}
