//! Makes whoever opens a probed file for writing wait until the uprobes are out.
//!
//! A uprobe belongs to an offset in an inode, and keeps a copy of the instruction there. After
//! `cp new probed`, the new build would run the old one's instructions.

use std::{
    collections::BTreeSet,
    fs::File,
    mem,
    os::{fd::AsFd, unix::fs::MetadataExt},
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
/// `touch` has set the file's times by then, for which it needs no descriptor.
const TOUCHES_WITHIN: Duration = Duration::from_millis(200);
const RETRIES_WITHIN: Duration = Duration::from_secs(2);
const CLOSES_WITHIN: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("a file of -u was overwritten, so its probes would sit in other code; start again")]
pub struct Overwritten;

/// Somebody who wants to write to a probed file, or has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileWriter {
    /// It would not wait, and so was told `EAGAIN`.
    TurnedAway,
    Present,
}

struct Lease {
    binary: Arc<Binary>,
    file: File,
    /// When the inode had last changed, as of the last look.
    changed: Option<ChangeTime>,
}

type ChangeTime = (i64, i64);

pub struct Leases {
    leased: Vec<Lease>,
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
            self.leased.push(Lease { binary: Arc::clone(binary), changed: changed(&file), file });
        } else {
            self.unleased.push((Arc::clone(binary), modified));
        }
        Ok(())
    }

    pub fn keep_only(&mut self, files: &BTreeSet<RealInode>) {
        self.leased.retain(|lease| files.contains(&lease.binary.real_inode()));
        self.unleased.retain(|(binary, _)| files.contains(&binary.real_inode()));
    }

    fn binaries(&self) -> impl Iterator<Item = &Arc<Binary>> {
        self.leased.iter().map(|it| &it.binary).chain(self.unleased.iter().map(|it| &it.0))
    }

    pub fn are_all_held(&self) -> bool {
        self.unleased.is_empty()
    }

    /// Waits until a lease may have been broken.
    pub async fn next_break(&mut self) {
        self.breaks.recv().await;
    }

    /// Looks for a writer, and renews the leases that were broken by one that has gone.
    pub fn find_writer(&mut self) -> Option<FileWriter> {
        let is_changed = |(binary, last): &mut (Arc<Binary>, _)| {
            mem::replace(last, modified(binary)) != *last && !binary.is_unchanged()
        };
        if self.unleased.iter_mut().any(is_changed) {
            return Some(FileWriter::Present);
        }
        self.leased.iter_mut().filter_map(Lease::find_writer).max()
    }

    /// Lets writers in, so no uprobe may be left. Fails unless they leave the code as it was.
    pub fn admit(&mut self, writer: FileWriter) -> Result<(), Overwritten> {
        self.release();
        if writer == FileWriter::TurnedAway {
            // Otherwise a program that tries again, as `EAGAIN` asks it to, would never get in.
            succeeds_within(RETRIES_WITHIN, || self.leased.iter().any(Lease::has_changed));
        }
        let are_closed =
            succeeds_within(CLOSES_WITHIN, || self.leased.iter().all(|it| take(&it.file)));
        if are_closed && self.binaries().all(|binary| binary.is_unchanged()) {
            self.leased.iter_mut().for_each(|lease| lease.changed = changed(&lease.file));
            return Ok(());
        }
        self.release();
        Err(Overwritten)
    }

    fn release(&self) {
        self.leased.iter().for_each(|it| lease::release_lease(it.file.as_fd()));
    }
}

impl Lease {
    fn find_writer(&mut self) -> Option<FileWriter> {
        let file = &self.file;
        // A change from before the break, such as `chmod`, must not pass for that of `touch`.
        let before = changed(file);
        if lease::has_intact_lease(file.as_fd()) {
            self.changed = before;
            return None;
        }
        // Taking a lease again fails while a writer waits, but does not mend a broken one.
        let is_mended = succeeds_within(GIVES_UP_WITHIN, || take(file)) && {
            lease::release_lease(file.as_fd());
            take(file)
        };
        if !is_mended || !self.binary.is_unchanged() {
            return Some(FileWriter::Present);
        }
        let was_touched = succeeds_within(TOUCHES_WITHIN, || self.has_changed());
        self.changed = changed(file);
        (!was_touched).then_some(FileWriter::TurnedAway)
    }

    fn has_changed(&self) -> bool {
        changed(&self.file) != self.changed
    }
}

fn changed(file: &File) -> Option<ChangeTime> {
    file.metadata().ok().map(|it| (it.ctime(), it.ctime_nsec()))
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
