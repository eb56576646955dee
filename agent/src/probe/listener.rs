//! A thread for what cannot wait until the run's loop has time.

use std::{
    io::{self, ErrorKind},
    os::fd::{AsRawFd, BorrowedFd},
    thread::{self, JoinHandle},
};

use mio::{Events, Interest, Poll, Registry, Token, Waker, unix::SourceFd};
use nix::sys::signal::SigSet;

const NEWS: Token = Token(0);
const END: Token = Token(1);

/// Dropping the listener makes its thread run `work` once more and end.
pub struct Listener {
    registry: Registry,
    end: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    /// `work` runs whenever a descriptor becomes readable, and must drain it.
    pub fn start(
        set_up: impl FnOnce() + Send + 'static,
        mut work: impl FnMut() + Send + 'static,
    ) -> io::Result<Self> {
        let mut poll = Poll::new()?;
        let (registry, end) = (poll.registry().try_clone()?, Waker::new(poll.registry(), END)?);
        let thread = thread::Builder::new().spawn(move || {
            _ = SigSet::all().thread_block();
            set_up();
            let mut events = Events::with_capacity(64);
            loop {
                let polled = poll.poll(&mut events, None);
                work();
                let has_failed = polled.is_err_and(|error| error.kind() != ErrorKind::Interrupted);
                if has_failed || events.iter().any(|event| event.token() == END) {
                    return;
                }
            }
        })?;
        Ok(Self { registry, end, thread: Some(thread) })
    }

    pub fn listen_to(&self, source: BorrowedFd<'_>) -> io::Result<()> {
        self.registry.register(&mut SourceFd(&source.as_raw_fd()), NEWS, Interest::READABLE)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.end.wake().is_ok() {
            _ = self.thread.take().map(JoinHandle::join);
        }
    }
}
