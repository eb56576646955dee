//! One session of a server, and the reasons to change its targets or to start another.
//!
//! Nothing is counted between two sessions, so targets change within one whenever possible.

mod changes;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tokio::sync::watch;

pub use self::changes::Found;
use self::changes::check_places;
use super::{
    Settings,
    watcher::{Survey, Tolerance},
};
use crate::{
    base::Slot,
    model::{Report, Status},
    output::{
        Notes,
        prometheus::{Identity, MOST_PLACES, Metrics},
    },
    perf::{SpeCpus, trial},
    probe::Overwritten,
    session::{IntervalStream, TargetHandle},
    targets::{Program, Target, TargetKind, TargetVersion, first_few},
};

/// The idle time after which a target is detached. Probes keep a program or a deleted file alive,
/// so only detaching shows whether its owner has released it.
const UPKEEP_AFTER: Duration = Duration::from_mins(10);
/// However fast targets change, setting up takes no more than one part in this many of the time.
const PATIENCE: u32 = 10;

pub struct Round {
    stream: IntervalStream,
    members: BTreeMap<Slot, Member>,
    /// How many series each target has: one for each CPU with `-A`, and otherwise 1.
    places: usize,
    /// The targets that the last search found, and the reloaded programs followed since.
    known: BTreeSet<TargetVersion>,
    first: Survey,
    surveys: watch::Receiver<Survey>,
    /// The CPUs to sample, if another user held SPE when the round began.
    awaited_spe: Option<SpeCpus>,
    start: Instant,
    earliest_end: Instant,
    /// Whether a file has been replaced since the last search.
    has_replacement: bool,
    /// Whether the metrics have yet to be given the current targets.
    is_unintroduced: bool,
}

/// What a round needs, now that the host has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    OtherTargets,
    Renewal,
}

#[derive(Clone)]
struct Member {
    identity: Identity,
    version: TargetVersion,
    last_call: Instant,
    first_reload: Option<Instant>,
    /// A user function, kept to go on counting the processes that run its file once it is replaced.
    keepsake: Option<Target>,
}

/// The user functions of a round that were still being called.
#[derive(Clone, Default)]
pub struct RetainedTargets(Vec<Member>);

impl Round {
    pub fn begin(
        settings: &Settings,
        tolerance: Tolerance,
        retained: &RetainedTargets,
        notes: &mut Notes,
    ) -> Result<Self> {
        let asked = Instant::now();
        let Found { watcher, filter, mut targets, survey: first } =
            Found::now(&settings.target_request, tolerance)?;
        let has_nobody = settings.target_request.has_filter() && !filter.is_explicit();
        for old in retained.0.iter().filter(|_| !has_nobody).filter_map(Member::worth_keeping) {
            // If there are too many targets, the retained one is dropped.
            _ = targets.add(old.clone());
        }
        targets.are_optional = true;

        let mut plan = (settings.plan)(filter, targets)?;
        let targets = &mut plan.targets.list;
        plan.memory.take_if(|_| targets.is_empty());
        let places = if plan.view.per_cpu { plan.view.cpus.len() } else { 1 };
        if let Err(excess) = check_places(targets.len(), places) {
            ensure!(tolerance == Tolerance::Any, excess);
            notes.note(format_args!("the last targets are left out: {excess}"));
            targets.truncate(MOST_PLACES / places);
        }
        let is_renewal = tolerance == Tolerance::Any && !targets.is_empty();
        let spe = plan.memory.and_then(|_| SpeCpus::find(&plan.pmus, &plan.counted).ok());
        let stream = IntervalStream::start(plan.attach(notes)?, settings.interval, notes)?;
        let awaited_spe = spe.filter(|cpus| !stream.has_spe() && !trial::is_spe_free(cpus));
        let patience = if is_renewal { PATIENCE * asked.elapsed() } else { Duration::ZERO };
        let mut round = Self {
            known: first.versions.clone(),
            surveys: watcher.patrol(first.clone())?,
            start: Instant::now(),
            earliest_end: Instant::now() + patience,
            has_replacement: false,
            is_unintroduced: true,
            members: BTreeMap::new(),
            stream,
            places,
            first,
            awaited_spe,
        };
        round.enrol(retained, notes).map(|()| round)
    }

    pub fn introduce(&mut self, metrics: &mut Metrics, budget: Option<f64>) {
        if !mem::take(&mut self.is_unintroduced) {
            return;
        }
        metrics.end_session();
        let target = |handle: TargetHandle| {
            (handle.slot, (self.members[&handle.slot].identity.clone(), handle.is_probed))
        };
        let targets = self.stream.handles().map(target).collect();
        metrics.begin_session(targets, self.stream.selection().clone(), budget);
    }

    /// The next interval's report, or `None` if the round must end at once. Cancel-safe.
    pub async fn next(&mut self, notes: &mut Notes) -> Result<Option<Report>> {
        let report = match self.stream.next(notes).await {
            Err(error) if error.is::<Overwritten>() => {
                // A checksum covers only the function's code, but its callees may have probes too.
                self.members.values_mut().for_each(|member| member.keepsake = None);
                None
            }
            report => report?,
        };
        let Some(report) = report else { return Ok(None) };
        let now = Instant::now();
        for ((slot, _), block) in &report.blocks {
            let member = self.members.get_mut(slot).expect("each target is enrolled");
            if block.calls > 0 {
                member.last_call = now;
            }
            if block.caveats.contains(Status::RELOADED) {
                member.first_reload.get_or_insert(now);
            }
            self.has_replacement |= block.caveats.contains(Status::REPLACED);
        }
        Ok(Some(report))
    }

    /// The latest survey, unless it has been returned already.
    pub fn news(&mut self) -> Option<Survey> {
        let survey = self.surveys.borrow_and_update();
        survey.has_changed().then(|| survey.clone())
    }

    pub fn summary(&self) -> String {
        let counted = self.stream.handles().filter(|handle| handle.refusal.is_none());
        match counted.map(|handle| &handle.target.label).collect::<Vec<_>>() {
            none if none.is_empty() => "there is nothing to count yet".to_owned(),
            labels => format!("counting {}", first_few(labels, ", ")),
        }
    }

    /// Whether a new session could count more of the same targets.
    pub fn is_starved(&self) -> bool {
        self.stream.is_starved()
    }

    pub fn first_survey(&self) -> &Survey {
        &self.first
    }

    pub fn need(&mut self, notes: &mut Notes) -> Option<Need> {
        if Instant::now() < self.earliest_end {
            return None;
        }
        let survey = self.surveys.borrow().clone();
        if !survey.versions.is_subset(&self.known) {
            // A reloaded program is followed in the slot that it has.
            self.known.extend(self.stream.follow(notes).map(TargetKind::version));
        }
        let needs_renewal = survey.cgroups != self.first.cgroups
            || self.stream.is_stuck()
            || self.start.elapsed() >= UPKEEP_AFTER && self.stream.is_starved()
            || self.awaited_spe.as_ref().is_some_and(trial::is_spe_free);
        if needs_renewal {
            // Repay an overspent budget first, since a new session starts with a full one.
            return (!self.stream.is_in_debt()).then_some(Need::Renewal);
        }
        let has_news = self.has_replacement || !survey.versions.is_subset(&self.known);
        (has_news || !self.in_need_of_upkeep().is_empty()).then_some(Need::OtherTargets)
    }

    /// Detaches the targets. Returns the last, partial interval's report and those to retain.
    pub fn end(self, notes: &mut Notes) -> (Result<Report>, RetainedTargets) {
        let Self { stream, members, .. } = self;
        let kept = members.into_values().filter(|member| member.worth_keeping().is_some());
        (stream.finish(notes), RetainedTargets(kept.collect()))
    }
}

impl Member {
    fn of(target: &Target, retained: &RetainedTargets) -> Self {
        let version = target.code.version();
        let earlier = retained.0.iter().find(|member| member.version == version);
        let keepsake = target.code.user().map(|_| target.clone());
        let last_call = earlier.map_or_else(Instant::now, |member| member.last_call);
        let program = target.code.program().map(Program::program_name);
        let identity = Identity::of(&target.label, program);
        Self { identity, version, last_call, first_reload: None, keepsake }
    }

    /// The user function, unless it is idle, or its file was modified and its offsets are stale.
    fn worth_keeping(&self) -> Option<&Target> {
        let is_busy = self.last_call.elapsed() < UPKEEP_AFTER;
        self.keepsake.as_ref().filter(|target| is_busy && target.code.version() == self.version)
    }
}
