//! Lets slow work see that the agent has been told to end.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicUsize, Ordering},
};

use nix::sys::signal::Signal;

/// The number of the signal that has come, or 0.
static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

#[derive(Debug, thiserror::Error)]
#[error("{0} came before counting began")]
pub struct SetUpInterrupted(pub Signal);

/// Installs a handler that makes [`check`] fail once `signal` has arrived.
pub fn heed(signal: Signal) -> std::io::Result<()> {
    signal_hook::flag::register_usize(signal as i32, Arc::clone(&SIGNAL), signal as usize).map(drop)
}

/// Acts as if SIGINT had arrived, since a raw terminal does not turn Ctrl-C into a signal.
pub fn interrupt() {
    SIGNAL.store(Signal::SIGINT as usize, Ordering::Relaxed);
}

pub fn check() -> Result<(), SetUpInterrupted> {
    Signal::try_from(SIGNAL.load(Ordering::Relaxed) as i32)
        .map_or(Ok(()), |it| Err(SetUpInterrupted(it)))
}
