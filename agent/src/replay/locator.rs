//! Finds a sample's task and the mapping that it was in. Each answer is cached while it is valid.

use std::ops::Range;

use super::{
    ReplayContext, SampleFilter, mapping::RecordedMapping, piece::WorkItem, site::DsoOffset,
    sites::slot, tasks::Who, walker::Reached,
};
use crate::{
    base::{Address, Process, Thread, Time},
    model::SampleFindings,
    perfdata::Mode,
    profile::Sample,
    symbol::{ALWAYS, MappingLifetime, SpaceIndex, overlap},
};

const CACHED_MAPPINGS: usize = 2048;

/// The task of all samples that carry the same ids, within a range of time.
#[derive(Default)]
struct CachedTask {
    /// The ids that the samples carry, and their `Sample::is_dated`.
    claim: (Who, bool),
    times: Range<Time>,
    who: Who,
    space: Option<SpaceIndex>,
    passes: bool,
}

pub struct Locator {
    cached_task: CachedTask,
    /// How often `cached_task` has been replaced, so that a caller can cache what it derives.
    pub cached_tasks: u64,
    /// The thread of the piece's ring, if it is a per-thread ring.
    thread: Option<Thread>,
    last: Time,
    lifetimes: Box<[(SpaceIndex, MappingLifetime<RecordedMapping>); CACHED_MAPPINGS]>,
    generation: u64,
    pub findings: SampleFindings,
}

impl Default for Locator {
    fn default() -> Self {
        let none =
            MappingLifetime { mapping: None, addresses: Range::default(), times: Range::default() };
        Self {
            cached_task: CachedTask::default(),
            cached_tasks: 0,
            thread: None,
            last: Time(0),
            lifetimes: vec![(SpaceIndex::KERNEL, none); CACHED_MAPPINGS]
                .try_into()
                .expect("of that length"),
            generation: 0,
            findings: SampleFindings::default(),
        }
    }
}

impl Locator {
    pub fn begin(&mut self, context: ReplayContext<'_>, piece: &WorkItem) {
        (self.cached_task, self.last) = (CachedTask::default(), Time(0));
        self.thread = piece.ring().and_then(|ring| ring.thread);
        if std::mem::replace(&mut self.generation, context.machine.generation)
            != context.machine.generation
        {
            self.lifetimes.iter_mut().for_each(|(_, lifetime)| lifetime.times = Range::default());
        }
    }

    pub fn reached(&self, piece: &WorkItem) -> Reached {
        Some((piece.ring()?.cpu?, self.last))
    }

    /// The task and CPU of the sample that was admitted last.
    pub fn who(&self) -> Who {
        self.cached_task.who
    }

    /// Finds the sample's task, and tells whether the filter takes that and its time.
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    pub fn admit(
        &mut self,
        context: ReplayContext<'_>,
        filter: &SampleFilter,
        sample: &Sample<'_>,
    ) -> bool {
        self.last = sample.moment;
        let claim = (
            Who { comm: None, process: sample.process, thread: sample.thread, cpu: sample.cpu },
            sample.is_dated,
        );
        if claim != self.cached_task.claim || !self.cached_task.times.contains(&sample.moment) {
            self.move_on(context, filter, claim);
        }
        let passes = self.cached_task.passes && filter.takes_time(sample.time);
        if !passes {
            self.findings.filtered_out += 1;
            self.findings.untimed += u64::from(sample.time.is_none() && !filter.takes_time(None));
        }
        passes
    }

    /// The DSO and place of `address`. `sample` must be the one that was admitted last.
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    pub fn spot(
        &mut self,
        context: ReplayContext<'_>,
        sample: &Sample<'_>,
        address: Address,
        mode: Mode,
    ) -> DsoOffset {
        self.mapping(context, sample, address, mode).map_or(DsoOffset::UNMAPPED, |mapping| {
            DsoOffset { file: mapping.file, place: address.0.wrapping_add(mapping.bias) }
        })
    }

    /// The mapping at `address`. `sample` must be the one that was admitted last.
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    pub fn mapping(
        &mut self,
        context: ReplayContext<'_>,
        sample: &Sample<'_>,
        address: Address,
        mode: Mode,
    ) -> Option<RecordedMapping> {
        let space = match mode {
            Mode::Kernel => Some(SpaceIndex::KERNEL),
            Mode::User => self.cached_task.space,
            Mode::Foreign => None,
        }?;
        let (owner, lifetime) =
            &mut self.lifetimes[slot(address.0 >> 16, space.0, CACHED_MAPPINGS)];
        if *owner != space
            || !lifetime.addresses.contains(&address)
            || !lifetime.times.contains(&sample.moment)
        {
            (*owner, *lifetime) =
                (space, lifetime_of(context, space, address, sample.moment, sample.is_dated));
        }
        lifetime.mapping
    }

    #[cold]
    fn move_on(
        &mut self,
        context: ReplayContext<'_>,
        filter: &SampleFilter,
        (claim, is_dated): (Who, bool),
    ) {
        let (machine, moment, mut times) = (context.machine, self.last, ALWAYS);
        let thread = claim.thread.or_else(|| {
            // Without a time, the last switch says nothing about a record. Nor does the start of SPE
            // for a whole CPU, which is not repeated for each thread.
            let is_tracked = is_dated && (machine.running.has_switches || self.thread.is_some());
            let cpu = claim.cpu.filter(|_| is_tracked && claim.process.is_none());
            let running = cpu.and_then(|cpu| narrow(&mut times, machine.running.at(cpu, moment)));
            self.findings.lacks_threads |= running.is_none() && self.thread.is_none();
            running.unwrap_or(self.thread)
        });
        let identity = thread.and_then(|it| narrow(&mut times, machine.tasks.identity(it, moment)));
        let process = claim.process.or(identity.map(|it| it.process));
        // A process's main thread may never have been mentioned, although its others were.
        let owner = process.or(thread.map(|thread| Process(thread.0)));
        let space = owner.and_then(|it| narrow(&mut times, machine.spaces.of(it, moment)));
        let process = process.or(space.and(owner));
        let comm = identity.filter(|it| Some(it.process) == process).and_then(|it| it.comm);
        let who = Who { comm, process, thread, cpu: claim.cpu };
        self.cached_task = CachedTask {
            claim: (claim, is_dated),
            times,
            who,
            space,
            passes: filter.takes_task(context, who),
        };
        self.cached_tasks += 1;
    }
}

#[cold]
fn lifetime_of(
    context: ReplayContext<'_>,
    space: SpaceIndex,
    address: Address,
    moment: Time,
    is_dated: bool,
) -> MappingLifetime<RecordedMapping> {
    let machine = context.machine;
    let MappingLifetime { mapping, addresses, times } = machine.spaces[space].find(address, moment);
    let mut lifetime = MappingLifetime { mapping: mapping.copied(), addresses, times };
    if lifetime.mapping.is_none() && !is_dated {
        // The recorder may have read the mapping's record just after the data.
        let later = machine.spaces[space].find(address, Time::MAX);
        lifetime.mapping = later.mapping.copied();
        lifetime.addresses = overlap(&lifetime.addresses, &later.addresses);
        lifetime.times = moment..Time(moment.0.saturating_add(1));
    }
    if space == SpaceIndex::KERNEL {
        lifetime.mapping = lifetime.mapping.or(machine.unbounded_kernel);
    }
    lifetime
}

fn narrow<T>(times: &mut Range<Time>, (answer, holds): (T, Range<Time>)) -> T {
    *times = overlap(times, &holds);
    answer
}
