//! Becomes the tracer of each thread that the probes hold.
//!
//! A held thread spins in the kernel, and whatever is queued on its CPU has to wait. The scheduler
//! does not know that, and can queue every unbound thread there. So each CPU has a real-time listener
//! that is bound to it, and does nothing that can sleep. Once a listener has seized a thread, the
//! supervisor starts another for that CPU. The old one then rescues its threads, and ends.

use std::{
    hint,
    io::{self, PipeReader, PipeWriter},
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread::{self, JoinHandle, Scope},
    time::{Duration, Instant},
};

use agent_common::moves::Hold;
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::SigSet,
};

use super::{reaper::Reaper, rescue::Rescuer, tracee::Tracee};
use crate::{
    base::{Cpu, CpuSet, Thread},
    sys::{bpf::RingBuffer, sched},
};

/// Every hold wakes every listener. Threads of one process take their traps in turn, so the first
/// is heard long before this many CPUs can be spinning.
const MOST_LISTENERS: usize = 16;
/// How soon the supervisor tries again to start a thread.
const RETRY_AFTER: Duration = Duration::from_millis(1);
/// Seizing takes microseconds. A listener that takes longer than this may be waiting for an `exec`,
/// which needs a CPU.
const LONGEST_BUSY_WAIT: Duration = Duration::from_millis(50);
/// How many seized threads a listener has room for in advance, since allocating can sleep.
const ROOM: usize = 64;

/// The supervisor and its listeners. Dropping this waits until all rescues are complete.
pub struct Holds {
    shared: Arc<SharedHolds>,
    supervisor: Option<JoinHandle<()>>,
}

struct SharedHolds {
    ring: Mutex<RingBuffer>,
    readiness: OwnedFd,
    rescuer: Arc<Rescuer>,
    allowed: CpuSet,
    is_over: AtomicBool,
}

/// The supervisor's handle on a listener. Dropping it lets the listener go on to its rescues.
struct HoldListener<'a> {
    thread: Thread,
    allowed: &'a CpuSet,
    has_seized: Arc<AtomicBool>,
    /// The listener listens until this end of its pipe is closed.
    _listening: PipeWriter,
}

impl Holds {
    pub fn serve(ring: RingBuffer, rescuer: Arc<Rescuer>) -> io::Result<Self> {
        // No listener may have to start it.
        Reaper::get()?;
        let shared = Arc::new(SharedHolds {
            readiness: ring.as_fd().try_clone_to_owned()?,
            ring: ring.into(),
            rescuer,
            allowed: sched::allowed_cpus()?,
            is_over: false.into(),
        });
        let ((started, start), own) = (mpsc::channel(), Arc::clone(&shared));
        let supervise = move || thread::scope(|scope| own.supervise(scope, &started));
        let holds = Self { shared, supervisor: Some(thread::Builder::new().spawn(supervise)?) };
        start.recv().map_err(io::Error::other)?.map(|()| holds)
    }
}

impl Drop for Holds {
    fn drop(&mut self) {
        self.shared.is_over.store(true, SeqCst);
        if let Some(supervisor) = self.supervisor.take() {
            supervisor.thread().unpark();
            _ = supervisor.join();
        }
    }
}

impl Drop for HoldListener<'_> {
    /// Unbinds it, because a real-time program may keep its CPU for ever.
    fn drop(&mut self) {
        _ = sched::bind(self.thread, self.allowed);
    }
}

impl SharedHolds {
    fn supervise<'a>(&'a self, scope: &'a Scope<'a, '_>, started: &mpsc::Sender<io::Result<()>>) {
        _ = SigSet::all().thread_block();
        let cpus = self.allowed.iter().step_by(self.allowed.len().div_ceil(MOST_LISTENERS));
        let first = cpus.map(|cpu| Ok((cpu, Some(self.start(scope, cpu)?))));
        let mut listeners = match first.collect::<io::Result<Vec<_>>>() {
            Ok(listeners) => listeners,
            Err(error) => return drop(started.send(Err(error))),
        };
        _ = started.send(Ok(()));
        // Waiting for a new listener can use up an `unpark`, so only a pass that starts none parks.
        while !self.is_over.load(SeqCst) {
            let is_due = |listener: &Option<HoldListener>| {
                listener.as_ref().is_none_or(|it| it.has_seized.load(SeqCst))
            };
            if !listeners.iter().any(|(_, listener)| is_due(listener)) {
                thread::park();
            }
            for (cpu, listener) in listeners.iter_mut().filter(|(_, listener)| is_due(listener)) {
                // The old one goes even if no other can start, since its threads are waiting.
                *listener =
                    self.start(scope, *cpu).inspect_err(|_| thread::sleep(RETRY_AFTER)).ok();
            }
        }
    }

    /// Returns once the new listener is ready.
    fn start<'a>(&'a self, scope: &'a Scope<'a, '_>, cpu: Cpu) -> io::Result<HoldListener<'a>> {
        let ((dismissal, listening), (ready, readiness)) = (io::pipe()?, mpsc::channel());
        let (has_seized, supervisor) = (Arc::new(AtomicBool::new(false)), thread::current());
        let (flag, (_binding, binding)) = (Arc::clone(&has_seized), mpsc::channel::<()>());
        let serve = move || {
            // This fails only in the trial of `doctor`, which holds no other process.
            _ = sched::insist_on_preempting();
            let mut seized = Vec::with_capacity(ROOM);
            // A page fault can sleep too.
            hint::black_box(seized.spare_capacity_mut()).fill_with(MaybeUninit::zeroed);
            _ = ready.send(sched::current_thread());
            // Waits until `start` has bound it, so that it is not moved while it has the lock.
            _ = binding.recv();
            self.listen(&dismissal, |hold, tracee| {
                seized.push((hold, tracee));
                flag.store(true, SeqCst);
                supervisor.unpark();
            });
            // The hurry is over, and a search can take seconds.
            _ = sched::stop_preempting();
            for (hold, tracee) in seized {
                self.rescuer.rescue(hold, tracee);
            }
        };
        thread::Builder::new().spawn_scoped(scope, serve)?;
        let thread = readiness.recv().map_err(io::Error::other)?;
        // If the CPU has gone offline, the listener helps the others.
        _ = sched::bind(thread, &CpuSet::from_iter([cpu]));
        Ok(HoldListener { thread, allowed: &self.allowed, has_seized, _listening: listening })
    }

    fn listen(&self, dismissal: &PipeReader, mut keep: impl FnMut(Hold, Option<Tracee>)) {
        loop {
            let mut sources = [self.readiness.as_fd(), dismissal.as_fd()]
                .map(|it| PollFd::new(it, PollFlags::POLLIN));
            _ = poll(&mut sources, PollTimeout::NONE);
            self.seize_all(&mut keep);
            if sources[1].any() != Some(false) {
                return;
            }
        }
    }

    /// Keeps the lock throughout. Of two that seize in one process, the kernel puts one to sleep, and
    /// the very thread that it is to seize can then take its CPU.
    fn seize_all(&self, keep: &mut impl FnMut(Hold, Option<Tracee>)) {
        let mut ring = self.lock_ring();
        for hold in ring.drain::<Hold>() {
            keep(hold, Tracee::seize(Thread(hold.thread)).ok());
        }
    }

    /// Keeps its CPU while it waits. A held thread would take that and spin, and then depend on the
    /// other listener alone, whose CPU a hypervisor may have taken away.
    fn lock_ring(&self) -> MutexGuard<'_, RingBuffer> {
        let deadline = Instant::now() + LONGEST_BUSY_WAIT;
        while Instant::now() < deadline {
            if let Ok(ring) = self.ring.try_lock() {
                return ring;
            }
            // A real-time thread yields only to its like, such as the lock's holder.
            thread::yield_now();
        }
        self.ring.lock().expect("nothing panics under this lock")
    }
}
