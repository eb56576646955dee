//! One session of a server, and the reasons to start another.
//!
//! A session's targets are fixed, and nothing is counted between two. So one lasts for as long as it can.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use tokio::sync::watch;

use super::{
    Settings,
    scout::{Scout, Survey, Tolerance},
};
use crate::{
    output::{
        Notes,
        prometheus::{Identity, MOST_PLACES, Metrics},
    },
    perf::{SpeCpus, trial},
    probe::Overwritten,
    profile::{Report, Status},
    session::Feed,
    target::{Code, Edition, Target, first_few},
};

/// Probes keep a program or a deleted file alive. Only letting go shows whether its owner has.
const UPKEEP_AFTER: Duration = Duration::from_mins(10);
/// A session lets go of a target's fifth predecessor, which may be a namesake that still runs.
const MOST_FOLLOWED: usize = 4;
/// However fast targets change, setting up takes no more than one part in this many of the time.
const PATIENCE: u32 = 10;

pub struct Round {
    feed: Feed,
    /// By slot.
    members: Vec<Member>,
    /// What it began with, and the programs that it has followed since.
    known: BTreeSet<Edition>,
    first: Survey,
    surveys: watch::Receiver<Survey>,
    /// Where somebody else had SPE when the round began.
    awaited_spe: Option<SpeCpus>,
    start: Instant,
    earliest_end: Instant,
    first_reload: Option<Instant>,
}

#[derive(Clone)]
struct Member {
    identity: Identity,
    edition: Edition,
    last_call: Instant,
    /// A user function is counted on after its file has been replaced, for the processes that run it.
    keepsake: Option<Target>,
}

/// The user functions of a round that were still being called.
#[derive(Clone, Default)]
pub struct Legacy(Vec<Member>);

impl Round {
    pub fn begin(
        settings: &Settings,
        tolerance: Tolerance,
        legacy: &Legacy,
        notes: &mut Notes,
    ) -> Result<Self> {
        let asked = Instant::now();
        let mut scout = Scout::new(settings.wishes.clone());
        let (filter, mut targets, first) = scout.gather(tolerance)?;
        let has_nobody = settings.wishes.has_filter() && !filter.is_explicit();
        for old in legacy.0.iter().filter(|_| !has_nobody).filter_map(Member::worth_keeping) {
            // Without room, it is the old one that goes.
            _ = targets.add(old.clone());
        }
        targets.are_optional = true;
        let mut members: Vec<_> =
            targets.list.iter().map(|target| Member::of(target, legacy)).collect();

        let mut plan = (settings.plan)(filter, targets)?;
        plan.memory.take_if(|_| members.is_empty());
        let cpus = if plan.view.per_cpu { plan.view.cpus.len() } else { 1 };
        if members.len() * cpus > MOST_PLACES {
            let excess = format!(
                "-A takes at most {MOST_PLACES} pairs of a target and a CPU, not {}; name fewer, or narrow -C",
                members.len() * cpus
            );
            ensure!(tolerance == Tolerance::Any, excess);
            notes.note(format_args!("the last targets are left out: {excess}"));
            members.truncate(MOST_PLACES / cpus);
            plan.targets.list.truncate(members.len());
        }
        let spe = plan.memory.and_then(|_| SpeCpus::find(&plan.pmus, &plan.counted).ok());
        let feed = Feed::start(plan.attach(notes)?, settings.interval, notes)?;
        let awaited_spe = spe.filter(|cpus| !feed.has_spe() && !trial::is_spe_free(cpus));
        let refusals: Vec<_> = (feed.targets())
            .filter_map(|(label, refusal)| Some(format!("cannot probe {label}: {}", refusal?)))
            .collect();
        match refusals.first() {
            Some(first) if refusals.len() == members.len() => bail!("{first}"),
            _ => refusals.into_iter().for_each(|refusal| notes.note(refusal)),
        }
        let is_renewal = tolerance == Tolerance::Any && !members.is_empty();
        let patience = if is_renewal { PATIENCE * asked.elapsed() } else { Duration::ZERO };
        Ok(Self {
            known: first.editions.clone(),
            surveys: scout.patrol(first.clone())?,
            start: Instant::now(),
            earliest_end: Instant::now() + patience,
            first_reload: None,
            feed,
            members,
            first,
            awaited_spe,
        })
    }

    pub fn introduce(&self, metrics: &mut Metrics, budget: Option<f64>) {
        let identities = self.members.iter().map(|member| member.identity.clone());
        let targets = identities.zip(self.feed.are_probed());
        metrics.begin_session(targets.collect(), self.feed.selection().clone(), budget);
    }

    /// Gives nothing if the round must end at once. Nothing is lost if it is cancelled.
    pub async fn next(&mut self, notes: &mut Notes) -> Result<Option<Report>> {
        let report = match self.feed.next(notes).await {
            Err(error) if error.is::<Overwritten>() => {
                // The checksum covers only its own code, and its probes may be in its callees too.
                self.members.iter_mut().for_each(|member| member.keepsake = None);
                None
            }
            report => report?,
        };
        let Some(report) = report else { return Ok(None) };
        let now = Instant::now();
        for ((slot, _), block) in &report.blocks {
            if block.calls > 0 {
                self.members[slot.index()].last_call = now;
            }
            if block.caveats.contains(Status::RELOADED) {
                self.first_reload.get_or_insert(now);
            }
        }
        Ok(Some(report))
    }

    /// The latest, if it has not been given yet.
    pub fn news(&mut self) -> Option<Survey> {
        let survey = self.surveys.borrow_and_update();
        survey.has_changed().then(|| survey.clone())
    }

    pub fn summary(&self) -> String {
        let counted = self.feed.targets().filter(|(_, refusal)| refusal.is_none());
        match counted.map(|(label, _)| label).collect::<Vec<_>>() {
            none if none.is_empty() => "there is nothing to count yet".to_owned(),
            labels => format!("counting {}", first_few(labels, ", ")),
        }
    }

    /// Whether all that it was asked for is being counted.
    pub fn is_complete(&self) -> bool {
        !self.members.is_empty() && self.feed.are_probed().all(|it| it) && !self.feed.is_starved()
    }

    pub fn first_survey(&self) -> &Survey {
        &self.first
    }

    pub fn is_outdated(&mut self, notes: &mut Notes) -> bool {
        // The next would start with a whole budget.
        if Instant::now() < self.earliest_end || self.feed.is_in_debt() {
            return false;
        }
        let survey = self.surveys.borrow().clone();
        if !survey.editions.is_subset(&self.known) {
            // A reloaded program is followed without a gap for the other targets.
            self.known.extend(self.feed.follow(notes).map(Code::edition));
        }
        let needs_upkeep = |(member, is_probed): (&Member, bool)| {
            let is_gone = !survey.editions.contains(&member.edition);
            let is_idle = member.last_call.elapsed() >= UPKEEP_AFTER;
            match member.edition {
                Edition::Program { .. } => is_idle,
                // The kernel may take its probes by now.
                _ if !is_probed && is_idle => true,
                Edition::Kernel { .. } => is_gone,
                Edition::User { .. } => is_gone && is_idle,
            }
        };
        !survey.editions.is_subset(&self.known)
            || self.known.len() > self.first.editions.len() + MOST_FOLLOWED
            || survey.cgroups != self.first.cgroups
            || self.members.iter().zip(self.feed.are_probed()).any(needs_upkeep)
            || self.first_reload.is_some_and(|reload| reload.elapsed() >= UPKEEP_AFTER)
            || self.feed.is_stuck()
            || self.start.elapsed() >= UPKEEP_AFTER && self.feed.is_starved()
            || self.awaited_spe.as_ref().is_some_and(trial::is_spe_free)
    }

    /// Lets the targets go. Also gives the report of the interval that this cuts short.
    pub fn end(self, notes: &mut Notes) -> (Result<Report>, Legacy) {
        let Self { feed, mut members, .. } = self;
        members.retain(|member| member.worth_keeping().is_some());
        (feed.finish(notes), Legacy(members))
    }
}

impl Member {
    fn of(target: &Target, legacy: &Legacy) -> Self {
        let edition = target.code.edition();
        let earlier = legacy.0.iter().find(|member| member.edition == edition);
        let keepsake = target.code.user().map(|_| target.clone());
        let last_call = earlier.map_or_else(Instant::now, |member| member.last_call);
        Self { identity: Identity::of(target), edition, last_call, keepsake }
    }

    /// Nothing if it is idle, or if its file has been written to and its offsets lead into other code.
    fn worth_keeping(&self) -> Option<&Target> {
        let is_busy = self.last_call.elapsed() < UPKEEP_AFTER;
        self.keepsake.as_ref().filter(|target| is_busy && target.code.edition() == self.edition)
    }
}
