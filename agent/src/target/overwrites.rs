//! Notices that a probed file is being written to.
//!
//! A uprobe belongs to an offset in an inode. After `cp new probed` it sits in other code, and would
//! corrupt the next process that runs it.

use std::{io::ErrorKind, os::fd::AsFd};

use anyhow::{Context, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::net::unix::pipe::Receiver;

use super::Target;

pub struct Overwrites {
    inotify: Inotify,
    /// The same descriptor, which becomes readable like a pipe.
    readiness: Receiver,
}

#[derive(Debug, thiserror::Error)]
#[error("a file of -u was overwritten, so its probes would sit in other code; start again")]
pub struct Overwritten;

impl Overwrites {
    /// Gives nothing if no target is in a file.
    pub fn watch(targets: &[Target]) -> Result<Option<Self>> {
        let mut functions = targets.iter().filter_map(|target| target.code.user()).peekable();
        if functions.peek().is_none() {
            return Ok(None);
        }
        let watch = || {
            let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
            for function in functions {
                inotify.add_watch(&function.binary.probe_path(), AddWatchFlags::IN_MODIFY)?;
            }
            let copy = inotify.as_fd().try_clone_to_owned()?;
            Receiver::from_owned_fd_unchecked(copy).map(|readiness| Self { inotify, readiness })
        };
        watch().map(Some).context(
            "a probed file that is overwritten would go unnoticed; raise fs.inotify.max_user_instances",
        )
    }

    /// Ends once any has been written to.
    pub async fn first(&self) -> Result<()> {
        loop {
            self.readiness.readable().await?;
            // The kernel also tells of a file that is deleted, as in an upgrade.
            match self.readiness.try_io(|| Ok(self.inotify.read_events()?)) {
                Ok(events)
                    if events.iter().any(|it| it.mask.contains(AddWatchFlags::IN_MODIFY)) =>
                {
                    return Ok(());
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                _ => {}
            }
        }
    }
}
