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

use super::reaper::{Reaper, TraceeState};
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
        let (id, reaper) = (Pid::from_raw(thread.0.cast_signed()), Reaper::get()?);
        ptrace::seize(id, ptrace::Options::empty())?;
        reaper.watch(thread);
        Ok(Self(id))
    }

    /// Seizes and stops `thread`, unless it is the calling thread's stopped tracee already.
    pub fn stopped(thread: Thread) -> io::Result<Self> {
        let tracee = Self(Pid::from_raw(thread.0.cast_signed()));
        if ptrace::getsiginfo(tracee.0).is_err() {
            Self::seize(thread)?;
            ptrace::interrupt(tracee.0)?;
            tracee.stop().ok_or(Errno::ETIMEDOUT)?;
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
            let will_stop = self.thread().is_about_to_get(wanted);
            let stop = self.stop();
            if stop.is_some() || !will_stop || TraceeState::of(self.thread()) != TraceeState::Traced
            {
                return stop;
            }
        }
    }

    /// Waits for a stop. `None` on a timeout, or as soon as the thread has been killed.
    fn stop(&self) -> Option<siginfo_t> {
        once_stopped(|| match ptrace::getsiginfo(self.0) {
            Ok(stop) => Some(Some(stop)),
            Err(_) => (TraceeState::of(self.thread()) != TraceeState::Traced).then_some(None),
        })?
    }

    fn thread(&self) -> Thread {
        Thread(self.0.as_raw().cast_unsigned())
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

#[cfg(test)]
mod tests {
    use std::{
        fs,
        io::{BufRead, BufReader},
        process::{Command, Stdio},
        sync::mpsc,
    };

    use super::*;
    use crate::base::Process;

    #[test]
    fn a_process_gets_through_exec_while_another_of_its_threads_is_seized() {
        const SOURCE: &str = r#"#include <pthread.h>
            #include <unistd.h>
            static void *idle(void *it) { for (;;) pause(); }
            int main(void) {
                pthread_t other; char end;
                pthread_create(&other, 0, idle, 0);
                write(1, "ready\n", 6); read(0, &end, 1);
                return execl("/bin/sh", "sh", "-c", "exit 7", (char *)0);
            }"#;
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.c"), SOURCE).unwrap();
        let built = Command::new("gcc").args(["-pthread", "a.c"]).current_dir(&folder).status();
        assert!(built.unwrap().success());
        let mut command = Command::new(folder.path().join("a.out"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        for thread in Process(child.id()).threads().unwrap().skip(1) {
            Tracee::stopped(thread).unwrap();
        }
        // Waiting closes the child's input.
        let (sender, status) = mpsc::channel();
        thread::spawn(move || sender.send(child.wait().unwrap().code()));
        assert_eq!(status.recv_timeout(Duration::from_mins(1)), Ok(Some(7)));
    }
}
