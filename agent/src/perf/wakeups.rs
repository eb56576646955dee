//! Waits until some ring wants to be drained.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
    time::Duration,
};

use mio::{Events, Interest, Poll, Token, unix::SourceFd};
use tokio::io::unix::AsyncFd;

/// A separate, edge-triggered epoll for the rings. An event whose task has ended reports `POLLHUP`
/// for good though its ring goes on, and tokio would take it to be ready from then on.
pub struct Wakeups {
    poll: AsyncFd<Poll>,
    events: Events,
}

impl Wakeups {
    pub fn new(rings: usize) -> io::Result<Self> {
        let (poll, interest) = (Poll::new()?, tokio::io::Interest::READABLE);
        // SAFETY: `Poll` owns its descriptor, and keeps it open until it is dropped.
        let poll = unsafe { AsyncFd::register_with_interest(poll, interest) }?;
        Ok(Self { poll, events: Events::with_capacity(rings) })
    }

    pub fn watch(&self, event: &impl AsFd) -> io::Result<()> {
        let source = &mut SourceFd(&event.as_fd().as_raw_fd());
        self.poll.get_ref().registry().register(source, Token(0), Interest::READABLE)
    }

    pub async fn next(&mut self) -> io::Result<()> {
        let mut ready = self.poll.readable_mut().await?;
        ready.clear_ready();
        ready.get_inner_mut().poll(&mut self.events, Some(Duration::ZERO))
    }
}
