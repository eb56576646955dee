//! Makes whoever opens a probed file for writing wait until the uprobes are out.
//!
//! A uprobe belongs to an offset in an inode, and keeps a copy of the instruction there. After
//! `cp new probed`, the new build would run the old one's instructions.

use std::{
    collections::BTreeSet,
    fs::File,
    os::fd::AsFd,
    sync::Arc,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow, ensure};
use nix::{
    errno::Errno,
    sys::statvfs::{FsFlags, fstatvfs},
};
use tokio::signal::unix::{self, Signal, SignalKind};

use crate::{
    symbol::{Binary, RealInode},
    sys::lease,
};

/// A writer that does not wait, such as `touch`, has given up by then.
const GIVES_UP_WITHIN: Duration = Duration::from_millis(20);
const CLOSES_WITHIN: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("a file of -u was overwritten, so its probes would sit in other code; start again")]
pub struct Overwritten;

pub struct Leases {
    leased: Vec<(Arc<Binary>, File)>,
    /// The files without a lease, each with its last modification time.
    unleased: Vec<(Arc<Binary>, Option<SystemTime>)>,
    breaks: Signal,
}

impl Leases {
    pub fn new() -> Result<Self> {
        let breaks = unix::signal(SignalKind::from_raw(lease::SIGNAL as i32))?;
        Ok(Self { leased: Vec::new(), unleased: Vec::new(), breaks })
    }

    /// Takes a lease on the file. If that fails and none `is_needed`, the file is polled instead.
    pub fn add(&mut self, binary: &Arc<Binary>, is_needed: bool) -> Result<()> {
        if self.binaries().any(|known| known.real_inode() == binary.real_inode()) {
            return Ok(());
        }
        let (file, path) = (File::open(binary.probe_path())?, binary.path().display());
        let is_read_only =
            || fstatvfs(&file).is_ok_and(|it| it.flags().contains(FsFlags::ST_RDONLY));
        let refusal = |reason| {
            anyhow!(
                "whoever overwrote {path} would run old instructions in the new code, since {reason}, \
                 or name a process with -p; --force takes the risk"
            )
        };
        let is_leased = match lease::take_lease(file.as_fd()) {
            Ok(()) => true,
            Err(_) if !is_needed => false,
            Err(Errno::EAGAIN) if is_on_a_server(&file) => {
                return Err(refusal("its server gives no lease; probe a local copy"));
            }
            Err(Errno::EAGAIN) => {
                return Err(refusal("it is open for writing; wait until it is closed"));
            }
            Err(Errno::EACCES) => {
                return Err(refusal(
                    "the agent may take no lease on it; run as root or with CAP_LEASE",
                ));
            }
            Err(_) if is_read_only() => false,
            Err(_) => {
                return Err(refusal(
                    "it takes no lease; set fs.leases-enable=1, probe a local copy",
                ));
            }
        };
        let modified = modified(binary);
        ensure!(binary.is_unchanged(), Overwritten);
        if is_leased {
            self.leased.push((Arc::clone(binary), file));
        } else {
            self.unleased.push((Arc::clone(binary), modified));
        }
        Ok(())
    }

    pub fn keep_only(&mut self, files: &BTreeSet<RealInode>) {
        self.leased.retain(|(binary, _)| files.contains(&binary.real_inode()));
        self.unleased.retain(|(binary, _)| files.contains(&binary.real_inode()));
    }

    fn binaries(&self) -> impl Iterator<Item = &Arc<Binary>> {
        self.leased.iter().map(|it| &it.0).chain(self.unleased.iter().map(|it| &it.0))
    }

    pub fn are_all_held(&self) -> bool {
        self.unleased.is_empty()
    }

    /// Waits until a lease may have been broken.
    pub async fn next_break(&mut self) {
        self.breaks.recv().await;
    }

    /// Whether a writer waits, or has written to a file without a lease. Renews the leases that
    /// were broken by a writer that has given up.
    pub fn have_writer(&mut self) -> bool {
        let is_changed = |(binary, last): &mut (Arc<Binary>, _)| {
            std::mem::replace(last, modified(binary)) != *last && !binary.is_unchanged()
        };
        let is_opposed = |(_, file): &&(_, File)| {
            // Taking a lease again fails while a writer waits, but does not mend a broken one.
            !succeeds_within(GIVES_UP_WITHIN, || take(file)) || {
                lease::release_lease(file.as_fd());
                !take(file)
            }
        };
        let mut broken =
            self.leased.iter().filter(|(_, file)| !lease::has_intact_lease(file.as_fd()));
        self.unleased.iter_mut().any(is_changed)
            || broken.any(|lease| is_opposed(&lease) || !lease.0.is_unchanged())
    }

    /// Lets writers in, so no uprobe may be left. Fails unless they leave the code as it was.
    pub fn admit_writers(&self) -> Result<(), Overwritten> {
        self.leased.iter().for_each(|(_, file)| lease::release_lease(file.as_fd()));
        let are_closed =
            succeeds_within(CLOSES_WITHIN, || self.leased.iter().all(|it| take(&it.1)));
        if are_closed && self.binaries().all(|binary| binary.is_unchanged()) {
            return Ok(());
        }
        self.leased.iter().for_each(|(_, file)| lease::release_lease(file.as_fd()));
        Err(Overwritten)
    }
}

fn take(file: &File) -> bool {
    lease::take_lease(file.as_fd()).is_ok()
}

fn modified(binary: &Binary) -> Option<SystemTime> {
    binary.probe_path().metadata().ok()?.modified().ok()
}

/// NFS and SMB refuse a lease as if there were a writer.
fn is_on_a_server(file: &File) -> bool {
    const KINDS: [u32; 3] = [0x6969, 0xfe53_4d42, 0xff53_4d42];
    nix::sys::statfs::fstatfs(file).is_ok_and(|it| KINDS.contains(&(it.filesystem_type().0 as u32)))
}

/// Retries `attempt` for `time`. Counts sleeps and reads no clock, so that a stall of the whole
/// host uses none of the time.
fn succeeds_within(time: Duration, attempt: impl Fn() -> bool) -> bool {
    let after_a_nap = |_| {
        thread::sleep(Duration::from_millis(1));
        attempt()
    };
    attempt() || (0..time.as_millis()).any(after_a_nap)
}
