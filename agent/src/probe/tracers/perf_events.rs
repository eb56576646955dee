//! Tracers whose programs are on a kprobe's or a uprobe's perf event.
//!
//! A program that was attached with an `ioctl` has no link, and before Linux 6.6 a link does not say
//! where its event is. The event's descriptor does, but finding it means trying every descriptor of
//! every process. So that is done only after such a program has been loaded.

use std::{
    os::fd::{AsFd, RawFd},
    process,
    time::Instant,
};

use super::{TargetPlaces, Tracer};
use crate::{
    base::{Process, ProgramId},
    sys::bpf::{self, ProgramInfo, ProgramType},
};

/// How the names of the agent's own programs begin.
const OWN_PREFIX: &str = "spe_";

#[derive(Default)]
pub struct PerfEvents {
    /// The last program examined.
    newest: Option<ProgramId>,
    /// When the last program for probes was found, and when to search next. A tracer can attach long
    /// after it has loaded, so searches go on, with gaps that double.
    schedule: Option<(Instant, Instant)>,
    descriptors: Vec<(Process, RawFd)>,
}

impl PerfEvents {
    pub(super) fn scan(&mut self, places: &TargetPlaces) -> Vec<Tracer> {
        let now = Instant::now();
        for id in bpf::program_ids_after(self.newest.unwrap_or(ProgramId(0))) {
            self.newest = Some(id);
            if is_for_others_probes(id) {
                self.schedule = Some((now, now));
            }
        }
        if let Some((loaded, due)) = &mut self.schedule
            && *due <= now
        {
            let others = Process::all().filter(|other| other.0 != process::id());
            let all = others.flat_map(|other| other.descriptors().map(move |fd| (other, fd)));
            self.descriptors =
                all.filter(|&(it, fd)| bpf::probe_behind(it, fd).is_some()).collect();
            *due = Instant::now() + (now - *loaded);
        }
        let probes = self.descriptors.iter().filter_map(|&(it, fd)| bpf::probe_behind(it, fd));
        let found = probes.map(|(program, probe)| (program, places.under(&probe)));
        let on_targets = found.filter(|(_, slots)| !slots.is_empty());
        on_targets.map(|(program, slots)| Tracer::program(program, slots)).collect()
    }
}

fn is_for_others_probes(id: ProgramId) -> bool {
    let info = bpf::open_program(id).and_then(|program| ProgramInfo::of(program.as_fd()));
    info.is_ok_and(|it| matches!(it.kind, ProgramType::Kprobe) && !it.name.starts_with(OWN_PREFIX))
}
