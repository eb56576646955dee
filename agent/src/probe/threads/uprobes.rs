//! The two ways to set uprobes.
//!
//! A perf event for each works everywhere, but the kernel closes them one at a time and waits for
//! grace periods at each: a run with hundreds takes tens of seconds to end. From Linux 6.6 on, one
//! link can hold many.

use std::{
    ffi::CString,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
};

use agent_common::threads::{Role, Site};
use anyhow::Result;
use nix::errno::Errno;

use super::{Threads, attach::link};
use crate::{
    perf::Breakpoint,
    probe::{
        Probes, Refusal,
        sys::{Purpose, UprobeSet},
    },
    spe::Thread,
    symbol::Binary,
    target::Process,
};

pub struct Uprobes {
    for_events: OwnedFd,
    for_sets: Option<OwnedFd>,
}

impl Uprobes {
    pub fn load(threads: &Threads) -> Result<Self> {
        let for_events =
            Refusal::of("load", threads.load("spe_uprobe", Purpose::Breakpoint), None)?;
        let for_sets = threads.load("spe_uprobe", Purpose::UprobeSet).ok().filter(sets_work);
        Ok(Self { for_events, for_sets })
    }

    pub fn programs(&self) -> impl Iterator<Item = &OwnedFd> {
        [&self.for_events].into_iter().chain(&self.for_sets)
    }

    /// `points` are offsets in the file, and either all or none of them are return probes.
    pub fn attach(
        &self,
        probes: &mut Probes,
        binary: &Binary,
        points: &[(u64, Site)],
        anchors: &[Thread],
    ) -> Result<()> {
        let Some((_, first)) = points.first() else { return Ok(()) };
        let (path, is_return) = (binary.probe_path(), first.role.contains(Role::RETURNED));
        let (offsets, cookies): (Vec<_>, Vec<_>) =
            points.iter().map(|(offset, site)| (offset, site.cookie())).unzip();
        let name = CString::new(path.clone().into_os_string().into_vec())?;
        let everywhere = anchors.is_empty().then_some(None);
        for process in anchors.iter().map(|thread| Some(Process(thread.0))).chain(everywhere) {
            let pid = process.map_or(0, |process| process.0);
            let set =
                UprobeSet { path: &name, offsets: &offsets, cookies: &cookies, pid, is_return };
            // A set can be tied only to a process's first thread. Events also explain a refusal.
            if let Some(Ok(set)) = self.for_sets.as_ref().map(|program| set.link(program.as_fd())) {
                probes.hold(set);
                continue;
            }
            for &(offset, site) in points {
                link(
                    probes,
                    &self.for_events,
                    Breakpoint::uprobe(&path, offset, process, is_return)?,
                    site,
                )?;
            }
        }
        Ok(())
    }
}

/// The first kernels with sets took a process for its first thread alone. The fix for that also
/// made a negative id invalid, which shows before the kernel finds that `/` is no program.
fn sets_work(program: &OwnedFd) -> bool {
    let error = |pid| {
        UprobeSet { path: c"/", offsets: &[0], cookies: &[0], pid, is_return: false }
            .link(program.as_fd())
            .err()
    };
    error(0) == Some(Errno::EBADF) && error(u32::MAX) == Some(Errno::EINVAL)
}
