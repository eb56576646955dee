//! Hands out threads' records and frames from two arrays, without a lock.
//!
//! A task's address points to one record, its *home*, and the task takes that if it is vacant. So
//! most calls cost no hash table operation. Otherwise the task is *displaced*: it tries other records
//! at random, and a hash table says which it has got.

use core::cell::Cell;

use super::{
    FrameIndex, RecordOwner, StackId, TaskPointer, ThreadKernel, ThreadRecord,
    layout::{MAX_NESTED_CALLS, below},
};
use crate::next_random;

/// Looks for a vacant record or frame, and takes it. It is plain data, since a BPF loop cannot
/// take a closure.
pub struct VacancySearch {
    is_for_frame: u64,
    owner: u64,
    random: Cell<u64>,
    /// One more than the index that the search has taken, or 0 if it has taken none.
    taken: Cell<u64>,
}

impl VacancySearch {
    /// In an array that is four fifths full, one search in two billion fails all its tries.
    pub const TRIES: u32 = 96;

    #[inline(always)]
    fn run(host: &impl ThreadKernel, is_for_frame: bool, owner: u64, seed: u64) -> Option<u64> {
        let (random, taken) = (Cell::new(seed), Cell::new(0));
        let search = Self { is_for_frame: is_for_frame.into(), owner, random, taken };
        host.search(&search);
        search.taken.get().checked_sub(1)
    }

    /// Tries one random index, and returns whether to go on.
    #[inline(always)]
    pub fn step(&self, host: &impl ThreadKernel) -> bool {
        let mut state = self.random.get();
        let random = next_random(&mut state);
        self.random.set(state);
        let (position, owner) = if self.is_for_frame == 0 {
            let position = below(host.stacks(), random);
            (position, host.thread(StackId(position)).map(|thread| &thread.owner))
        } else {
            let position = 1 + host.stacks() + below(MAX_NESTED_CALLS, random);
            (position, host.frame(FrameIndex(position as u16)).map(|frame| &frame.owner))
        };
        let is_taken = owner.is_some_and(|word| take(host, word, self.owner));
        if is_taken {
            self.taken.set(u64::from(position) + 1);
        }
        !is_taken
    }
}

/// Takes a vacant record or frame. Reading first leaves a busy one's cache line with its CPU.
#[inline(always)]
fn take(host: &impl ThreadKernel, word: &Cell<u64>, owner: u64) -> bool {
    word.get() == ThreadRecord::VACANT && host.compare_exchange(word, ThreadRecord::VACANT, owner)
}

#[inline(always)]
fn home_of(host: &impl ThreadKernel, task: TaskPointer) -> StackId {
    StackId(task.scatter(host.stacks()))
}

#[inline(always)]
fn holder(task: TaskPointer) -> RecordOwner {
    RecordOwner { address: task.0, process: 0 }
}

#[inline(always)]
pub(super) fn find(host: &impl ThreadKernel, task: TaskPointer) -> Option<&ThreadRecord> {
    let home = host.thread(home_of(host, task))?;
    if home.owner.get() == task.0 {
        return Some(home);
    }
    if home.displaced.get() == 0 {
        return None;
    }
    host.thread(host.held_by(holder(task))?).filter(|thread| thread.owner.get() == task.0)
}

/// [`find`] for the running thread, through a per-CPU cache. It takes no longer for a displaced
/// thread, which matters because an exit does this before it reads the counters.
#[inline(always)]
pub(super) fn running(host: &impl ThreadKernel, task: TaskPointer) -> Option<&ThreadRecord> {
    let last = host.thread(host.last_found()?.get())?;
    if last.owner.get() == task.0 { Some(last) } else { find(host, task) }
}

/// Notes that the thread is about to run on this CPU, for [`running`] to find it.
#[inline(always)]
pub(super) fn expect(host: &impl ThreadKernel, thread: &ThreadRecord) {
    thread.cpu.set(host.cpu());
    if let Some(last) = host.last_found() {
        last.set(thread.id.get());
    }
}

/// Allocates a record for the running thread, which has none. It comes claimed by this probe.
#[inline(always)]
pub(super) fn add_thread(host: &impl ThreadKernel, task: TaskPointer) -> Option<&ThreadRecord> {
    let mut id = home_of(host, task);
    let mut thread = host.thread(id)?;
    if take(host, &thread.owner, task.0) {
        thread.id.set(id);
    } else if thread.owner.get() == task.0 {
        // A probe in an interrupt has just taken it.
        return None;
    } else {
        id = StackId(VacancySearch::run(host, false, task.0, task.0)? as u32);
        thread = host.thread(id)?;
        thread.id.set(id);
        if !announce(host, task, thread) {
            host.compare_exchange(&thread.owner, task.0, ThreadRecord::VACANT);
            return None;
        }
    }
    thread.switches.set(0);
    thread.ids.set(host.ids());
    expect(host, thread);
    Some(thread)
}

/// Lets [`find`] reach a record that `task` takes. Returns whether that has worked.
#[inline(always)]
pub(super) fn announce(host: &impl ThreadKernel, task: TaskPointer, thread: &ThreadRecord) -> bool {
    let home = home_of(host, task);
    if thread.id.get() == home {
        return true;
    }
    let home = host.thread(home).filter(|_| host.add_holder(holder(task), thread.id.get()));
    home.inspect(|home| host.add(&home.displaced, 1)).is_some()
}

/// Passes a record from `task` to `owner`, and undoes [`announce`].
#[inline(always)]
pub(super) fn hand_over(
    host: &impl ThreadKernel,
    task: TaskPointer,
    thread: &ThreadRecord,
    owner: u64,
) {
    let home = home_of(host, task);
    if thread.id.get() != home {
        host.remove_holder(holder(task));
        if let Some(home) = host.thread(home) {
            host.add(&home.displaced, u64::MAX);
        }
    }
    host.compare_exchange(&thread.owner, task.0, owner);
}

/// Allocates the frame for a call at `depth`, or returns [`FrameIndex::NONE`] if there is no room.
#[inline(always)]
pub(super) fn add_frame(host: &impl ThreadKernel, thread: &ThreadRecord, depth: u64) -> FrameIndex {
    let own = u64::from(thread.id.get().0) + 1;
    if depth == 1 {
        return FrameIndex(own as u16);
    }
    // A thread gets the same frames each time, and so finds them in its CPU's cache.
    FrameIndex(VacancySearch::run(host, true, own, own << 8 | depth).unwrap_or(0) as u16)
}
