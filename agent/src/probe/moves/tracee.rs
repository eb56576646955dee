//! Keeps a thread still with ptrace, which its parent does not see.

use std::{
    io, panic, ptr, thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    libc::{PTRACE_EVENT_STOP, siginfo_t},
    sys::{ptrace, signal::Signal},
    unistd::Pid,
};

use crate::base::Thread;

/// A thread in an uninterruptible sleep does not stop, but neither does it run.
const STOPS_WITHIN: Duration = Duration::from_secs(2);

/// A seized thread. The kernel resumes it, with any signal that it was about to get, when the
/// tracer thread ends. That also works if it is running or killed, and so cannot be detached.
pub struct Tracee(Pid);

/// Runs `trace` on a thread of its own, so that its tracees go on afterwards.
pub fn apart<T: Send>(trace: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(trace).join()).unwrap_or_else(|it| panic::resume_unwind(it))
}

/// Polls `look` while a thread comes to a stop. Gives what it finds, or `None` on a timeout.
pub fn once_stopped<T>(look: impl Fn() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + STOPS_WITHIN;
    loop {
        let found = look();
        if found.is_some() || Instant::now() > deadline {
            return found;
        }
        thread::sleep(Duration::from_micros(200));
    }
}

impl Tracee {
    pub fn seize(thread: Thread) -> io::Result<Self> {
        let id = Pid::from_raw(thread.0.cast_signed());
        ptrace::seize(id, ptrace::Options::empty())?;
        Ok(Self(id))
    }

    /// Seizes and stops `thread`, unless it is the calling thread's stopped tracee already.
    pub fn stopped(thread: Thread) -> io::Result<Self> {
        let tracee = Self(Pid::from_raw(thread.0.cast_signed()));
        if ptrace::getsiginfo(tracee.0).is_err() {
            Self::seize(thread)?;
            ptrace::interrupt(tracee.0)?;
            once_stopped(|| ptrace::getsiginfo(tracee.0).ok()).ok_or(Errno::ETIMEDOUT)?;
        }
        Ok(tracee)
    }

    /// Runs the tracee until it is about to get `wanted`. Returns false if it has got that already.
    pub fn catch(&self, wanted: Signal) -> bool {
        // Only signals with lower numbers come first.
        for _ in 0..=wanted as i32 {
            let Some(stop) = self.next_stop(wanted) else { break };
            let Ok(signal) = Signal::try_from(stop.si_signo) else { break };
            let is_group_stop = stop.si_code >> 8 == PTRACE_EVENT_STOP;
            if signal == wanted {
                return !is_group_stop;
            }
            if ptrace::cont(self.0, (!is_group_stop).then_some(signal)).is_err() {
                break;
            }
        }
        false
    }

    /// A thread can be kept from its CPU for any time, and giving up would let `wanted` through.
    fn next_stop(&self, wanted: Signal) -> Option<siginfo_t> {
        loop {
            let will_stop = Thread(self.0.as_raw().cast_unsigned()).is_about_to_get(wanted);
            let stop = once_stopped(|| ptrace::getsiginfo(self.0).ok());
            if stop.is_some() || !will_stop {
                return stop;
            }
        }
    }

    /// Writes within one word, even if that is not writable.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        let within = address as usize % size_of::<i64>();
        let place = ptr::without_provenance_mut(address as usize - within);
        let mut word = ptrace::read(self.0, place)?.to_ne_bytes();
        word[within..][..bytes.len()].copy_from_slice(bytes);
        Ok(ptrace::write(self.0, place, i64::from_ne_bytes(word))?)
    }

    /// Rewinds the tracee, so that it runs the instruction that has replaced the breakpoint.
    pub fn go_back_to(&self, breakpoint: u64) -> io::Result<()> {
        /// The offset of `rip` in `struct user`. arm64 has not gone past the breakpoint.
        const X86_PC: usize = 16 * 8;
        if cfg!(target_arch = "x86_64") {
            let pc = ptr::without_provenance_mut(X86_PC);
            ptrace::write_user(self.0, pc, breakpoint.cast_signed())?;
        }
        Ok(())
    }

    /// Detaches the tracee, and discards the signal that it was [caught](Self::catch) at.
    pub fn spare(self) {
        // It fails only for a thread that has been killed.
        _ = ptrace::detach(self.0, None);
    }
}
