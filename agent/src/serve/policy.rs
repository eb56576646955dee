//! `serve`'s policy for the supervisor: count all that the settings name, for as long as it is in use.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use tokio::{sync::watch, time::Instant};

use super::watcher::{SearchResult, TargetRequest, TargetSnapshot, TargetWatcher, Tolerance};
use crate::{
    base::Slot,
    model::{Report, Status},
    output::{
        Notes,
        prometheus::{MOST_PLACES, Metrics, TargetLabels},
    },
    perf::{SpeCpus, trial},
    session::{Choice, IntervalStream, LastChange, Need, Policy, TargetHandle},
    targets::{Program, Target, TargetKind, TargetVersion, Targets},
};

/// The idle time after which a target is detached. Probes keep a program or a deleted file alive,
/// so only detaching shows whether its owner has released it.
const UPKEEP_AFTER: Duration = Duration::from_mins(10);
/// A session drops a target's fifth predecessor, which may be a live program of the same name.
const MOST_FOLLOWED: usize = 4;

pub struct ServerPolicy {
    target_request: TargetRequest,
    members: BTreeMap<Slot, ServedTarget>,
    /// The previous session's user functions, until this one's first targets are known.
    retained: RetainedTargets,
    /// How many series each target has: one for each CPU with `-A`, and otherwise 1.
    places: usize,
    /// The targets that the last search found, and the reloaded programs followed since.
    known: BTreeSet<TargetVersion>,
    /// The survey of the search that chose the current targets.
    pub chosen: TargetSnapshot,
    surveys: watch::Receiver<TargetSnapshot>,
    /// The CPUs to sample, if another user held SPE when the session began.
    pub awaited_spe: Option<SpeCpus>,
    start: Instant,
    /// Whether a file has been replaced since the last search.
    has_replacement: bool,
    /// Whether the metrics have yet to be given the current targets.
    is_unintroduced: bool,
}

#[derive(Clone)]
struct ServedTarget {
    identity: TargetLabels,
    version: TargetVersion,
    last_call: Instant,
    first_reload: Option<Instant>,
    /// A user function, kept to go on counting the processes that run its file once it is replaced.
    keepsake: Option<Target>,
}

/// The user functions of a session that were still being called.
#[derive(Clone, Default)]
pub struct RetainedTargets(Vec<ServedTarget>);

impl RetainedTargets {
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.0.iter().filter_map(ServedTarget::worth_keeping)
    }
}

impl Policy for ServerPolicy {
    fn need(
        &mut self,
        stream: &mut IntervalStream,
        _: &Report,
        _: LastChange,
        notes: &mut Notes,
    ) -> Option<Need> {
        let survey = self.surveys.borrow().clone();
        if !survey.versions.is_subset(&self.known) {
            // A reloaded program is followed in the slot that it has.
            self.known.extend(stream.follow(notes).map(TargetKind::version));
        }
        let needs_renewal = survey.cgroups != self.chosen.cgroups
            || stream.is_stuck()
            || self.start.elapsed() >= UPKEEP_AFTER && stream.is_starved()
            || self.awaited_spe.as_ref().is_some_and(trial::is_spe_free);
        if needs_renewal {
            // Repay an overspent budget first, since a new session starts with a full one.
            return (!stream.is_in_debt()).then_some(Need::Renewal);
        }
        let has_news = self.has_replacement || !survey.versions.is_subset(&self.known);
        let due = self.in_need_of_upkeep(stream);
        (has_news || !due.is_empty()).then_some(Need::OtherTargets(due))
    }

    fn choose(&mut self, stream: &mut IntervalStream, notes: &mut Notes) -> Result<Choice> {
        let found =
            stream.meanwhile(|| SearchResult::now(&self.target_request, Tolerance::Any), notes)?;
        self.accept(found, BTreeSet::new(), stream)
    }

    /// Adds a member for each new target. Fails if all targets were refused.
    fn adopt(&mut self, stream: &IntervalStream, notes: &mut Notes) -> Result<()> {
        let retained = mem::take(&mut self.retained);
        let complaint = |handle: &TargetHandle| {
            Some(format!("cannot probe {}: {}", handle.target.label, handle.refusal?))
        };
        let refusals = stream.handles().map(|handle| complaint(&handle));
        if let Some([first, ..]) = refusals.collect::<Option<Vec<_>>>().as_deref() {
            bail!("{first}");
        }
        for handle in stream.handles() {
            self.members.entry(handle.slot).or_insert_with(|| {
                if let Some(complaint) = complaint(&handle) {
                    notes.note(complaint);
                }
                self.is_unintroduced = true;
                ServedTarget::of(handle.target, &retained)
            });
        }
        Ok(())
    }
}

impl ServerPolicy {
    /// Watches the host, starting from the survey from which the session's targets were chosen.
    pub fn new(
        target_request: TargetRequest,
        (watcher, chosen): (TargetWatcher, TargetSnapshot),
        places: usize,
        retained: RetainedTargets,
    ) -> Result<Self> {
        Ok(Self {
            target_request,
            members: BTreeMap::new(),
            retained,
            places,
            known: chosen.versions.clone(),
            surveys: watcher.patrol(chosen.clone())?,
            chosen,
            awaited_spe: None,
            start: Instant::now(),
            has_replacement: false,
            is_unintroduced: true,
        })
    }

    /// Chooses the targets `found` for new settings. Functions in replaced files stay, unless a
    /// `-u` was dropped.
    pub fn switch_to(
        &mut self,
        target_request: &TargetRequest,
        found: SearchResult,
        stream: &IntervalStream,
    ) -> Result<Choice> {
        let keeps_old_files = target_request.keeps_user_functions_of(&self.target_request);
        self.target_request = target_request.clone();
        let unwanted = self.unwanted(stream, &found.targets, keeps_old_files);
        self.accept(found, unwanted, stream)
    }

    /// Makes a choice of what a search has found, and watches the host from there on.
    fn accept(
        &mut self,
        SearchResult { watcher, filter, targets, survey }: SearchResult,
        unwanted: BTreeSet<Slot>,
        stream: &IntervalStream,
    ) -> Result<Choice> {
        // A newcomer may get the slot of a target that goes.
        let staying = stream.all_but(&unwanted);
        self.is_unintroduced |= staying.len() != self.members.len();
        self.members.retain(|slot, _| staying.contains(slot));

        let has_somebody = filter.is_explicit() || !self.target_request.has_filter();
        ensure!(has_somebody && survey.cgroups == self.chosen.cgroups, "the filter has changed");
        let is_new =
            |it: &&Target| stream.slot_of(&it.code).is_none_or(|slot| unwanted.contains(&slot));
        check_places(staying.len() + targets.list.iter().filter(is_new).count(), self.places)?;
        self.surveys = watcher.patrol(survey.clone())?;
        (self.known, self.chosen, self.has_replacement) = (survey.versions.clone(), survey, false);
        Ok(Choice { unwanted, targets })
    }

    /// Gives the metrics the current targets, if those have changed.
    pub fn introduce(
        &mut self,
        stream: &IntervalStream,
        metrics: &mut Metrics,
        budget: Option<f64>,
    ) {
        if !mem::take(&mut self.is_unintroduced) {
            return;
        }
        metrics.end_session();
        let target = |handle: TargetHandle| {
            (handle.slot, (self.members[&handle.slot].identity.clone(), handle.is_probed))
        };
        let targets = stream.handles().map(target).collect();
        metrics.begin_session(targets, stream.selection().clone(), budget);
    }

    /// Notes which targets were called, reloaded or replaced in an interval.
    pub fn observe(&mut self, report: &Report) {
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
    }

    /// The latest survey, unless it has been returned already.
    pub fn news(&mut self) -> Option<TargetSnapshot> {
        let survey = self.surveys.borrow_and_update();
        survey.has_changed().then(|| survey.clone())
    }

    /// Retains no user function, once a probed file has been overwritten. A checksum covers only
    /// the function's code, but its callees may have probes too.
    pub fn forget_files(&mut self) {
        self.members.values_mut().for_each(|member| member.keepsake = None);
    }

    pub fn into_retained(self) -> RetainedTargets {
        let kept = self.members.into_values().filter(|member| member.worth_keeping().is_some());
        RetainedTargets(kept.collect())
    }

    /// The targets that new settings omit or name in another way, and refused ones, to be retried.
    fn unwanted(
        &self,
        stream: &IntervalStream,
        targets: &Targets,
        keeps_old_files: bool,
    ) -> BTreeSet<Slot> {
        let follows = |target: &Target| target.reload_tracker.is_some();
        let named =
            targets.list.iter().filter_map(|it| Some((stream.slot_of(&it.code)?, follows(it))));
        let named: BTreeSet<_> = named.collect();
        let is_wanted = |handle: &TargetHandle| {
            let is_kept = keeps_old_files && self.members[&handle.slot].worth_keeping().is_some();
            handle.refusal.is_none()
                && (is_kept || named.contains(&(handle.slot, follows(handle.target))))
        };
        stream.handles().filter(|handle| !is_wanted(handle)).map(|handle| handle.slot).collect()
    }

    fn in_need_of_upkeep(&self, stream: &IntervalStream) -> BTreeSet<Slot> {
        let survey = self.surveys.borrow();
        let follows_too_many = self.known.len() > self.chosen.versions.len() + MOST_FOLLOWED;
        let needs_upkeep = |handle: &TargetHandle| {
            let member = &self.members[&handle.slot];
            let is_gone = !survey.versions.contains(&member.version);
            let is_idle = member.last_call.elapsed() >= UPKEEP_AFTER;
            let is_due = match member.version {
                TargetVersion::Program { .. } => {
                    is_idle || handle.has_predecessors && follows_too_many
                }
                // The kernel refused its probes, but may accept them by now.
                _ if !handle.is_probed && is_idle => true,
                TargetVersion::Kernel { .. } => is_gone,
                TargetVersion::User { .. } | TargetVersion::Span { .. } => is_gone && is_idle,
            };
            is_due || member.first_reload.is_some_and(|reload| reload.elapsed() >= UPKEEP_AFTER)
        };
        stream.handles().filter(needs_upkeep).map(|handle| handle.slot).collect()
    }
}

pub fn check_places(targets: usize, places: usize) -> Result<()> {
    ensure!(
        targets * places <= MOST_PLACES,
        "-A takes at most {MOST_PLACES} pairs of a target and a CPU, not {}; name fewer, or narrow -C",
        targets * places
    );
    Ok(())
}

impl ServedTarget {
    fn of(target: &Target, retained: &RetainedTargets) -> Self {
        let version = target.code.version();
        let earlier = retained.0.iter().find(|member| member.version == version);
        let keepsake = target.code.user().map(|_| target.clone());
        let last_call = earlier.map_or_else(Instant::now, |member| member.last_call);
        let program = target.code.program().map(Program::program_name);
        let identity = TargetLabels::of(&target.label, program);
        Self { identity, version, last_call, first_reload: None, keepsake }
    }

    /// The user function, unless it is idle, or its file was modified and its offsets are stale.
    fn worth_keeping(&self) -> Option<&Target> {
        let is_busy = self.last_call.elapsed() < UPKEEP_AFTER;
        self.keepsake.as_ref().filter(|target| is_busy && target.code.version() == self.version)
    }
}
