//! Finds a hit's task and function, and applies the filter. Each answer is kept while it holds.

use std::ops::Range;

use hashbrown::HashMap;

use super::{
    Filter, Findings, Stage,
    backlog::{Content, Piece},
    files::FileIndex,
    spaces::{Region, SpaceIndex},
    tasks::Comm,
    versions::{ALWAYS, overlap},
    walker::{Hit, Reached},
};
use crate::{
    datafile::{Mode, Ring, Time},
    event::Cpu,
    spe::{Address, Thread},
    symbol::{FunctionIndex, Unknown},
    target::Process,
};

const REGIONS: usize = 2048;
/// Over all threads. Past that, they start afresh.
const MOST_SITES: usize = 7 << 16;

/// How much has to be known of each hit. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Only what the hit itself says.
    Hit,
    Task,
    File,
    Function,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Who {
    pub comm: Option<Comm>,
    pub process: Option<Process>,
    pub thread: Option<Thread>,
    pub cpu: Option<Cpu>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub file: Option<FileIndex>,
    pub function: Result<FunctionIndex, Unknown>,
}

impl Site {
    pub const UNMAPPED: Self = Self { file: None, function: Err(Unknown::Unmapped) };
}

/// A time in which a ring's hits are all of one task.
#[derive(Default)]
struct Stay {
    /// What the hits themselves say.
    claim: (Ring, Option<Thread>, Option<Process>),
    times: Range<Time>,
    who: Who,
    space: Option<SpaceIndex>,
    passes: bool,
}

pub struct Locator {
    stay: Stay,
    /// Counts the stays, so that a caller can keep what it has made of one.
    pub stays: u64,
    last: Time,
    regions: Box<[(SpaceIndex, Region); REGIONS]>,
    edition: u64,
    /// By file and place, with whether it passes the filter.
    sites: HashMap<(FileIndex, u64), (Result<FunctionIndex, Unknown>, bool)>,
    pub findings: Findings,
}

impl Default for Locator {
    fn default() -> Self {
        let none = Region { mapping: None, addresses: Range::default(), times: Range::default() };
        Self {
            stay: Stay::default(),
            stays: 0,
            last: Time(0),
            regions: vec![(SpaceIndex::KERNEL, none); REGIONS].try_into().expect("of that length"),
            edition: 0,
            sites: HashMap::new(),
            findings: Findings::default(),
        }
    }
}

impl Locator {
    /// Before each piece.
    pub fn begin(&mut self, stage: Stage<'_>) {
        (self.stay, self.last) = (Stay::default(), Time(0));
        if std::mem::replace(&mut self.edition, stage.scene.edition) != stage.scene.edition {
            self.regions.iter_mut().for_each(|(_, region)| region.times = Range::default());
        }
    }

    pub fn reached(&self, piece: &Piece) -> Reached {
        match piece.content {
            Content::Spe { ring, .. } => Some((ring.cpu?, self.last)),
            Content::Samples => None,
        }
    }

    /// Of the last hit that was located.
    pub fn who(&self) -> Who {
        self.stay.who
    }

    /// Gives nothing if the filter refuses the hit. Also gives its place in its file.
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    pub fn locate(
        &mut self,
        stage: Stage<'_>,
        filter: &Filter,
        depth: Depth,
        hit: &Hit<'_>,
    ) -> Option<(Site, u64)> {
        self.last = hit.moment;
        let claim = (hit.ring, hit.thread, hit.process);
        if claim != self.stay.claim || !self.stay.times.contains(&hit.moment) {
            self.stay = Stay::around(stage, filter, claim, hit.moment);
            self.stays += 1;
        }
        if self.stay.passes && filter.takes_time(hit.time) {
            let (site, place, passes) = match hit.pc.filter(|_| depth >= Depth::File) {
                Some(pc) => self.site(stage, filter, depth, pc, hit.mode, hit),
                None => (Site::UNMAPPED, 0, filter.takes_site(stage, Site::UNMAPPED)),
            };
            if passes {
                return Some((site, place));
            }
        }
        self.findings.filtered_out += 1;
        self.findings.untimed += u64::from(!filter.takes_time(hit.time) && hit.time.is_none());
        None
    }

    /// For any address of the hit that was last located: the site, the place, and whether it passes.
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    pub fn site(
        &mut self,
        stage: Stage<'_>,
        filter: &Filter,
        depth: Depth,
        address: Address,
        mode: Mode,
        hit: &Hit<'_>,
    ) -> (Site, u64, bool) {
        let space = match mode {
            Mode::Kernel => Some(SpaceIndex::KERNEL),
            Mode::User => self.stay.space,
            Mode::Foreign => None,
        };
        let mapping = space.and_then(|space| {
            let index =
                (address.0 >> 16 ^ u64::from(space.0) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let (owner, region) = &mut self.regions[(index >> 48) as usize % REGIONS];
            if *owner != space
                || !region.addresses.contains(&address)
                || !region.times.contains(&hit.moment)
            {
                (*owner, *region) =
                    (space, region_of(stage, space, address, hit.moment, hit.time.is_some()));
            }
            region.mapping
        });
        let Some(mapping) = mapping else {
            return (Site::UNMAPPED, 0, filter.takes_site(stage, Site::UNMAPPED));
        };
        let (file, place) = (mapping.file, address.0.wrapping_add(mapping.bias));
        let key = (file, if depth == Depth::Function { place } else { 0 });
        let (function, passes) = match self.sites.get(&key) {
            Some(&known) => known,
            None => self.learn(stage, filter, depth, key),
        };
        (Site { file: Some(file), function }, place, passes)
    }

    #[cold]
    fn learn(
        &mut self,
        stage: Stage<'_>,
        filter: &Filter,
        depth: Depth,
        (file, place): (FileIndex, u64),
    ) -> (Result<FunctionIndex, Unknown>, bool) {
        let function = match depth {
            Depth::Function => stage.functions(file).find(place),
            _ => Site::UNMAPPED.function,
        };
        if self.sites.len() >= MOST_SITES / rayon::current_num_threads().next_power_of_two().min(16)
        {
            self.sites.clear();
        }
        let known = (function, filter.takes_site(stage, Site { file: Some(file), function }));
        self.sites.insert((file, place), known);
        known
    }
}

#[cold]
fn region_of(
    stage: Stage<'_>,
    space: SpaceIndex,
    address: Address,
    moment: Time,
    is_timed: bool,
) -> Region {
    let scene = stage.scene;
    let mut region = scene.spaces.find(space, address, moment);
    if region.mapping.is_none() && !is_timed {
        // The recorder may have read the mapping's record just after the data.
        let later = scene.spaces.find(space, address, Time::MAX);
        region = Region {
            addresses: overlap(&region.addresses, &later.addresses),
            times: moment..Time(moment.0.saturating_add(1)),
            ..later
        };
    }
    if space == SpaceIndex::KERNEL {
        region.mapping = region.mapping.or(scene.unbounded_kernel);
    }
    region
}

impl Stay {
    #[cold]
    fn around(
        stage: Stage<'_>,
        filter: &Filter,
        claim @ (ring, thread, process): (Ring, Option<Thread>, Option<Process>),
        moment: Time,
    ) -> Self {
        let (scene, mut times) = (stage.scene, ALWAYS);
        let thread = thread.or_else(|| {
            let running = ring.cpu.filter(|_| process.is_none());
            let running = running.and_then(|cpu| narrow(&mut times, scene.running.at(cpu, moment)));
            running.unwrap_or(ring.thread)
        });
        let identity = thread.and_then(|it| narrow(&mut times, scene.tasks.identity(it, moment)));
        let process = process.or(identity.map(|it| it.process));
        // A process's first thread may never have been mentioned, although its others were.
        let owner = process.or(thread.map(|thread| Process(thread.0)));
        let space = owner.and_then(|it| narrow(&mut times, scene.tasks.space(it, moment)));
        let process = process.or(space.and(owner));
        let comm = identity.filter(|it| Some(it.process) == process).and_then(|it| it.comm);
        let who = Who { comm, process, thread, cpu: ring.cpu };
        Self { claim, times, who, space, passes: filter.takes_task(stage, who) }
    }
}

fn narrow<T>(times: &mut Range<Time>, (answer, holds): (T, Range<Time>)) -> T {
    *times = overlap(times, &holds);
    answer
}
