//! The signals that steer a recording.

use std::{fs, sync::Arc};

use anyhow::Result;
use nix::sys::signal::Signal;
use signal_hook::flag;
use tokio::signal::unix::{self, SignalKind};

use crate::session::{self, killed_by, or_never};

pub struct RecordSignals {
    endings: session::Signals,
    /// `None` if SIGHUP is ignored, as under `nohup`.
    hangup: Option<unix::Signal>,
    request: unix::Signal,
}

impl RecordSignals {
    pub fn catch() -> Result<Self> {
        let hangup = (!is_ignored(Signal::SIGHUP)).then(|| unix::signal(SignalKind::hangup()));
        Ok(Self {
            endings: session::Signals::catch()?,
            hangup: hangup.transpose()?,
            request: unix::signal(SignalKind::user_defined2())?,
        })
    }

    /// Waits for a signal. SIGUSR2 takes priority over those that end the run.
    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            biased;
            _ = self.request.recv() => Signal::SIGUSR2,
            _ = or_never(self.hangup.as_mut().map(unix::Signal::recv)) => Signal::SIGHUP,
            signal = self.endings.next() => signal,
        }
    }
}

/// Makes a second SIGINT or SIGTERM exit at once. This is for a pipe, whose reader can block the
/// recorder for ever, and which needs no finishing.
pub fn exit_on_the_second() -> Result<()> {
    let is_second = Arc::default();
    for signal in [Signal::SIGINT, Signal::SIGTERM].map(|signal| signal as i32) {
        flag::register_conditional_shutdown(
            signal,
            killed_by(signal).into(),
            Arc::clone(&is_second),
        )?;
        flag::register(signal, Arc::clone(&is_second))?;
    }
    Ok(())
}

fn is_ignored(signal: Signal) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as u32 - 1) & 1 == 1)
}
