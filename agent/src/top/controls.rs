//! What ends or suspends `top`: signals, and the keys that stand for them on a raw terminal.

use std::{io, os::fd::AsFd};

use anyhow::Result;
use nix::{
    sys::{
        signal::{SigSet, Signal, kill},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::Pid,
};
use tokio::{net::unix::pipe::Receiver, sync::mpsc};

use super::{
    request::{Requests, TerminalRequest, Whom},
    screen::Screen,
    terminal,
};
use crate::sys::interruption;

const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

/// Reads signals from a signalfd, since a handler would remove SIGTSTP's default action for good.
pub struct Controls {
    signals: SignalFd,
    /// A duplicate of `signals`, for tokio to wait on.
    readiness: Receiver,
    requests: mpsc::UnboundedReceiver<Result<TerminalRequest>>,
}

/// Runs slow work, in which an ending signal shows as an [`interruption`].
pub fn interruptibly<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let ending: SigSet = ENDING.into_iter().collect();
    ending.thread_unblock()?;
    let result = work();
    ending.thread_block()?;
    interruption::check()?;
    result
}

impl Controls {
    /// No other thread may have started yet.
    pub fn catch() -> Result<(Self, Requests)> {
        let others = [Signal::SIGTSTP, Signal::SIGCONT, Signal::SIGWINCH];
        let caught: SigSet = ENDING.into_iter().chain(others).collect();
        caught.thread_block()?;
        ENDING.into_iter().try_for_each(interruption::heed)?;
        let signals =
            SignalFd::with_flags(&caught, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let readiness = Receiver::from_owned_fd_unchecked(signals.as_fd().try_clone_to_owned()?)?;
        let (sender, requests) = mpsc::unbounded_channel();
        Ok((Self { signals, readiness, requests }, sender))
    }

    /// Waits for a request, and redraws after SIGCONT and SIGWINCH meanwhile. Cancel-safe.
    pub async fn next(&mut self, screen: &Screen) -> Result<TerminalRequest> {
        loop {
            tokio::select! {
                biased;
                ready = self.readiness.readable() => ready?,
                Some(request) = self.requests.recv() => return request,
            }
            let read = || self.pending()?.ok_or(io::ErrorKind::WouldBlock.into());
            match self.readiness.try_io(read) {
                Ok(Signal::SIGTSTP) => return Ok(TerminalRequest::Suspend(Whom::Agent)),
                // SIGSTOP gives no warning, and the shell has had the terminal since.
                Ok(Signal::SIGCONT) => {
                    terminal::leave();
                    terminal::enter()?;
                    screen.redraw();
                }
                Ok(Signal::SIGWINCH) => screen.redraw(),
                Ok(_) => return Ok(TerminalRequest::Quit),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Stops the process until it is continued. Returns whether it is to go on.
    pub fn stop(&self, whom: Whom) -> Result<bool> {
        let receiver = match whom {
            Whom::Agent => Pid::this(),
            Whom::Job => Pid::from_raw(0),
        };
        kill(receiver, Signal::SIGTSTP)?;
        let stop = SigSet::from(Signal::SIGTSTP);
        stop.thread_unblock()?;
        stop.thread_block()?;
        // `kill` resumes a job in the background, where using the terminal would stop it again.
        while let Some(signal) = self.pending()? {
            if ENDING.contains(&signal) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn pending(&self) -> io::Result<Option<Signal>> {
        let info = self.signals.read_signal()?;
        Ok(info.map(|info| Signal::try_from(info.ssi_signo.cast_signed())).transpose()?)
    }
}
