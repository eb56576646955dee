//! What a key or a signal asks of `top`.

use anyhow::Result;
use tokio::sync::mpsc;

pub enum TerminalRequest {
    Quit,
    /// A function has been opened or left.
    OtherFunctions,
    Suspend(Whom),
}

#[derive(Clone, Copy)]
pub enum Whom {
    Agent,
    /// The whole process group, as with Ctrl-Z, with any script or `sudo` that started the agent.
    Job,
}

/// The channel on which other threads send the requests of keys, and their own errors.
pub type Requests = mpsc::UnboundedSender<Result<TerminalRequest>>;
