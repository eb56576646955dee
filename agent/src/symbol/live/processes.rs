//! Follows the mappings of running processes. `/proc` supplies those that no record told of, and what
//! is no longer needed is forgotten, so that a run can last for months.

use std::{ops::Range, path::Path};

use super::{LiveMapping, may_be_copy};
use crate::{
    base::{Address, Process, Thread, Ticks, Time},
    symbol::{ALWAYS, MappingFilter, MappingLifetime, SpaceIndex, Spaces},
};

/// With no more processes than this, none is looked for in `/proc`.
pub const UNCHECKED_PROCESSES: usize = 1024;
/// No record tells of unmapping, so a process that maps at ever new addresses piles up mappings. When
/// it has this many more than twice what `/proc` last listed, that is asked again.
pub const SPARE_MAPPINGS: usize = 4096;

/// Unmapping is not among them: nothing runs at an address until it is mapped again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProcessChange {
    Mapped(Process, LiveMapping),
    Executed(Process),
    Forked {
        parent: Process,
        child: Process,
    },
    Threaded(Process, Thread),
    Exited(Process),
    /// Some changes went unrecorded.
    Lost,
}

#[derive(Default)]
pub struct Processes {
    pub(super) spaces: Spaces<LiveMapping, ProcessState>,
    mapped: MappingFilter,
    /// How many processes the last check in `/proc` left.
    survivors: usize,
    last_change: Time,
    /// Lookups for earlier times get the answer for this one.
    forgotten_before: Time,
}

#[derive(Clone, Default)]
pub(super) struct ProcessState {
    /// If not, there may be mappings of which no record told.
    is_complete: bool,
    /// How many mappings `/proc` last listed.
    listed: usize,
    /// When the first thread ended. The others may run on for a moment, so lookups ignore it.
    exited: Option<Time>,
}

impl Processes {
    pub fn of(mapped: MappingFilter) -> Self {
        Self { mapped, ..Self::default() }
    }

    /// A change that is older than the last one takes effect at that one's time.
    pub fn apply(&mut self, time: Ticks, change: ProcessChange) {
        let time = Time(time.0).max(self.last_change);
        self.last_change = time;
        match change {
            ProcessChange::Mapped(process, mut mapping) => {
                let space = self.latest_of(process);
                if self.may_have_moved(space, &mapping, time) {
                    mapping = mapping.restored(process);
                }
                self.spaces[space].map(time, mapping.range.clone(), Some(mapping));
            }
            ProcessChange::Executed(process) => {
                let space = self.spaces.begin(process, time, None);
                self.spaces[space].state.is_complete = true;
            }
            ProcessChange::Forked { parent, child } => {
                // The child may be gone by the time that its samples arrive.
                let inherited = self.latest_of(parent);
                self.complete(parent, inherited);
                let space = self.spaces.begin(child, time, Some(inherited));
                self.spaces[space].state.exited = None;
            }
            ProcessChange::Exited(process) => {
                let space = self.latest_of(process);
                self.spaces[space].state.exited = Some(time);
            }
            ProcessChange::Threaded(..) => {}
            ProcessChange::Lost => {
                for process in self.spaces.processes().collect::<Vec<_>>() {
                    self.spaces.begin(process, time, None);
                }
            }
        }
    }

    /// Whether `/proc` is worth asking. Mappings of data take the place of files far too often.
    fn may_have_moved(&self, space: SpaceIndex, new: &LiveMapping, time: Time) -> bool {
        let old = || self.spaces[space].find(new.range.start, time).mapping;
        self.mapped == MappingFilter::Code
            && may_be_copy(new.region().name)
            && old().is_some_and(|old| !may_be_copy(old.region().name))
    }

    /// Asks `/proc` if nothing is known at `address`, unless the process has since left that space.
    pub fn discover(&mut self, process: Process, address: Address, time: Ticks) {
        let (latest, time) = (self.latest_of(process), self.remembered(time));
        let space = &self.spaces[latest];
        if !space.state.is_complete
            && self.spaces.of(process, time).0 == Some(latest)
            && space.find(address, time).mapping.is_none()
        {
            self.complete(process, latest);
        }
    }

    /// What `process` had at `address` at `time`, and the addresses that are left of that mapping.
    pub fn find(
        &self,
        process: Process,
        address: Address,
        time: Ticks,
    ) -> Option<(&LiveMapping, Range<Address>)> {
        let time = self.remembered(time);
        let space = &self.spaces[self.spaces.of(process, time).0?];
        let MappingLifetime { mapping, addresses, .. } = space.find(address, time);
        Some((mapping?, addresses))
    }

    /// Frees ended processes and replaced mappings.
    pub fn forget_before(&mut self, time: Ticks) {
        let time = self.remembered(time);
        self.forgotten_before = time;
        self.spaces.forget_before(time, |_, space| {
            let has_exited = space.state.exited.take_if(|exited| *exited < time).is_some();
            if has_exited || space.len() > 2 * space.state.listed + SPARE_MAPPINGS {
                space.forget_mapped_before(time);
                space.state.is_complete = false;
            }
            !space.is_empty()
        });
        // An exit goes unseen if the first thread is not the last, or ends on a CPU without a ring.
        if self.spaces.processes().len() > UNCHECKED_PROCESSES + 2 * self.survivors {
            self.spaces.forget_before(time, |process, space| {
                space.state.exited.is_some() || Path::new(&format!("/proc/{process}")).exists()
            });
            self.survivors = self.spaces.processes().len();
        }
    }

    /// The spaces only compare times, so ticks serve as well as nanoseconds.
    fn remembered(&self, time: Ticks) -> Time {
        Time(time.0).max(self.forgotten_before)
    }

    /// A process that no record has mentioned is taken to have been there all along.
    fn latest_of(&mut self, process: Process) -> SpaceIndex {
        let known = self.spaces.latest_of(process);
        known.unwrap_or_else(|| self.spaces.begin(process, ALWAYS.start, None))
    }

    fn complete(&mut self, process: Process, latest: SpaceIndex) {
        let space = &mut self.spaces[latest];
        if !space.state.is_complete {
            let present = LiveMapping::all_of(process, self.mapped);
            (space.state.is_complete, space.state.listed) = (true, present.len());
            space.fill_holes(present.into_iter().map(|mapping| (mapping.range.clone(), mapping)));
        }
    }
}
