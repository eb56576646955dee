//! Which address space each process had, and what that had mapped, at any time. Pure.
//!
//! Samples arrive long after they were taken, so the past is kept. A recording keeps all of it, and
//! a live run forgets what it has finished with. Changes must come in order of time.

mod ranges;
mod space;
mod versions;

use std::ops::{Index, IndexMut, Range};

use hashbrown::HashMap;
pub use ranges::SharedRanges;
pub use space::{MappingLifetime, Space};
pub use versions::{ALWAYS, Versions, overlap};

use crate::base::{Process, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpaceIndex(pub u32);

impl SpaceIndex {
    pub const KERNEL: Self = Self(0);
}

/// `M` describes a mapping, and `S` is whatever else the owner keeps for each address space.
pub struct Spaces<M, S> {
    all: Vec<Space<M, S>>,
    /// The indexes of forgotten spaces, which are used again.
    free: Vec<SpaceIndex>,
    processes: HashMap<Process, Versions<SpaceIndex>>,
}

impl<M, S: Default> Default for Spaces<M, S> {
    fn default() -> Self {
        Self { all: vec![Space::default()], free: Vec::new(), processes: HashMap::new() }
    }
}

impl<M: Clone, S: Clone + Default> Spaces<M, S> {
    /// Gives `process` a new address space from `time` on: a copy of `forked_from`, or an empty one.
    pub fn begin(
        &mut self,
        process: Process,
        time: Time,
        forked_from: Option<SpaceIndex>,
    ) -> SpaceIndex {
        let space = Space::new(time, forked_from.map(|parent| &self[parent]));
        let index = self.free.pop().unwrap_or_else(|| {
            self.all.push(Space::default());
            SpaceIndex(self.all.len() as u32 - 1)
        });
        self[index] = space;
        self.processes.entry(process).or_default().set(time, index);
        index
    }

    /// The process's address space at `time`, and the times for which that answer holds.
    pub fn of(&self, process: Process, time: Time) -> (Option<SpaceIndex>, Range<Time>) {
        self.processes.get(&process).map_or((None, ALWAYS), |spaces| spaces.at(time))
    }

    pub fn latest_of(&self, process: Process) -> Option<SpaceIndex> {
        Some(self.processes.get(&process)?.last()?.1)
    }

    pub fn processes(&self) -> impl ExactSizeIterator<Item = Process> {
        self.processes.keys().copied()
    }

    /// Frees what only lookups before `time` need. `keep` is shown the space that each process had
    /// at `time`. A process that it refuses is forgotten, unless that has changed since.
    pub fn forget_before(
        &mut self,
        time: Time,
        mut keep: impl FnMut(Process, &mut Space<M, S>) -> bool,
    ) {
        let (spaces, free) = (&mut self.all, &mut self.free);
        let freed = free.len();
        self.processes.retain(|&process, versions| {
            free.extend(versions.forget_before(time));
            let Some(index) = versions.at(time).0 else { return true };
            let space = &mut spaces[index.0 as usize];
            space.forget_replaced_before(time);
            let stays = keep(process, space) || versions.len() > 1 || space.has_changed_since(time);
            free.extend((!stays).then_some(index));
            stays
        });
        for index in &free[freed..] {
            spaces[index.0 as usize] = Space::default();
        }
    }
}

impl<M, S> Index<SpaceIndex> for Spaces<M, S> {
    type Output = Space<M, S>;

    fn index(&self, index: SpaceIndex) -> &Self::Output {
        &self.all[index.0 as usize]
    }
}

impl<M, S> IndexMut<SpaceIndex> for Spaces<M, S> {
    fn index_mut(&mut self, index: SpaceIndex) -> &mut Self::Output {
        &mut self.all[index.0 as usize]
    }
}

#[test]
fn memory_stays_bounded_while_processes_exec_remap_and_end() {
    use crate::base::Address;

    let (mut spaces, shell) = (Spaces::<u64, ()>::default(), Process(0));
    let parent = spaces.begin(shell, Time(0), None);
    for round in 1..1000 {
        let (time, child) = (|step| Time(10 * round + step), Process(round as u32));
        spaces[parent].map(time(0), Address(0)..Address(1), Some(round));
        spaces.begin(child, time(1), Some(parent));
        spaces.begin(child, time(2), None);
        spaces.forget_before(time(1), |process, _| process == shell);

        let forked = spaces.of(child, time(1)).0.unwrap();
        assert_eq!(spaces[forked].find(Address(0), time(1)).mapping, Some(&round));
        assert_eq!(spaces[parent].find(Address(0), Time(10 * round - 1)).mapping, None);
        assert_eq!(spaces.processes().len(), 2);
    }
    assert_eq!(spaces.all.len(), 6, "the kernel's, the shell's, and two each for two children");
}
