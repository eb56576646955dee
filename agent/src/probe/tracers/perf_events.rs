//! Tracers whose programs are on a kprobe's or a uprobe's perf event.
//!
//! A program that was attached with an `ioctl` has no link, and before Linux 6.6 a link does not say
//! where its event is. The event's descriptor does, but finding it means trying every descriptor of
//! every process. So that is done only after such a program has been loaded.

use std::{
    os::fd::{AsFd, RawFd},
    process,
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use super::{TargetPlaces, Tracer};
use crate::{
    base::{Process, ProgramId},
    sys::bpf::{self, ProgramInfo, ProgramType},
};

/// How the names of the agent's own programs begin.
const OWN_PREFIX: &str = "spe_";
/// A search takes seconds on a host with a million sockets, and no budget is enforced while the
/// agent waits. A later scan takes the result of a slower one. Only the last scan waits for it.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

type Descriptors = Vec<(Process, RawFd)>;

#[derive(Default)]
pub struct PerfEvents {
    /// The last program examined.
    newest: Option<ProgramId>,
    /// When the last program for probes was found, and when to search next. A tracer can attach long
    /// after it has loaded, so searches go on, with gaps that double.
    schedule: Option<(Instant, Instant)>,
    search: Option<Receiver<Descriptors>>,
    descriptors: Descriptors,
}

impl PerfEvents {
    pub(super) fn scan(&mut self, places: &TargetPlaces, is_last: bool) -> Vec<Tracer> {
        let now = Instant::now();
        for id in bpf::program_ids_after(self.newest.unwrap_or(ProgramId(0))) {
            self.newest = Some(id);
            if is_for_others_probes(id) {
                self.schedule = Some((now, now));
            }
        }
        self.take_result(if is_last { Duration::MAX } else { Duration::ZERO });
        if let Some((loaded, due)) = &mut self.schedule
            && *due <= now
            && self.search.is_none()
        {
            (self.search, *due) = (start_search(), now + (now - *loaded));
            self.take_result(if is_last { Duration::MAX } else { LONGEST_WAIT });
        }
        let probes = self.descriptors.iter().filter_map(|&(it, fd)| bpf::probe_behind(it, fd));
        let found = probes.map(|(program, probe)| (program, places.under(&probe)));
        let on_targets = found.filter(|(_, slots)| !slots.is_empty());
        on_targets.map(|(program, slots)| Tracer::program(program, slots)).collect()
    }

    fn take_result(&mut self, within: Duration) {
        if let Some(Ok(found)) = self.search.as_ref().map(|search| search.recv_timeout(within)) {
            (self.descriptors, self.search) = (found, None);
        }
    }
}

fn start_search() -> Option<Receiver<Descriptors>> {
    let (sender, found) = mpsc::channel();
    let search = move || {
        let others = Process::all().filter(|other| other.0 != process::id());
        let all = others.flat_map(|other| other.descriptors().map(move |fd| (other, fd)));
        // Nobody listens once the run is over.
        _ = sender.send(all.filter(|&(it, fd)| bpf::probe_behind(it, fd).is_some()).collect());
    };
    thread::Builder::new().spawn(search).ok().map(|_| found)
}

fn is_for_others_probes(id: ProgramId) -> bool {
    let info = bpf::open_program(id).and_then(|program| ProgramInfo::of(program.as_fd()));
    info.is_ok_and(|it| matches!(it.kind, ProgramType::Kprobe) && !it.name.starts_with(OWN_PREFIX))
}
