//! One session of a server.

use anyhow::{Result, ensure};
use tokio::time::Instant;

use super::{
    ServeSettings,
    policy::{RetainedTargets, ServerPolicy, check_places},
    watcher::{SearchResult, Tolerance},
};
use crate::{
    model::Report,
    output::{Notes, prometheus::MOST_PLACES},
    perf::{SpeCpus, trial},
    probe::Overwritten,
    session::{Policy, Supervisor},
    targets::first_few,
};

pub struct Round {
    pub supervisor: Supervisor,
    pub policy: ServerPolicy,
}

impl Round {
    pub fn begin(
        settings: &ServeSettings,
        tolerance: Tolerance,
        retained: &RetainedTargets,
        notes: &mut Notes,
    ) -> Result<Self> {
        let asked = Instant::now();
        let SearchResult { watcher, filter, mut targets, survey } =
            SearchResult::now(&settings.target_request, tolerance)?;
        let has_nobody = settings.target_request.has_filter() && !filter.is_explicit();
        for old in retained.targets().filter(|_| !has_nobody) {
            // If there are too many targets, the retained one is dropped.
            _ = targets.add(old.clone());
        }
        targets.are_optional = true;

        let mut plan = (settings.plan)(filter, targets)?;
        let targets = &mut plan.targets.list;
        let places = if plan.view.apart.is_some() { plan.view.cpus.len() } else { 1 };
        if let Err(excess) = check_places(targets.len(), places) {
            ensure!(tolerance == Tolerance::Any, excess);
            notes.note(format_args!("the last targets are left out: {excess}"));
            targets.truncate(MOST_PLACES / places);
        }
        let is_renewal = tolerance == Tolerance::Any && !targets.is_empty();
        let memory = plan.memory.filter(|_| !targets.is_empty());
        let spe = memory.and_then(|_| SpeCpus::find(&plan.pmus, &plan.counted).ok());
        let asked = is_renewal.then_some(asked);
        let supervisor = Supervisor::start(plan.attach(notes)?, settings.interval, asked, notes)?;
        let (stream, request) = (&supervisor.stream, settings.target_request.clone());
        let mut policy = ServerPolicy::new(request, (watcher, survey), places, retained.clone())?;
        policy.awaited_spe = spe.filter(|cpus| !stream.has_spe() && !trial::is_spe_free(cpus));
        policy.adopt(stream, notes)?;
        Ok(Self { supervisor, policy })
    }

    /// The next interval's report, or `None` if the round must end at once. Cancel-safe.
    pub async fn next(&mut self, notes: &mut Notes) -> Result<Option<Report>> {
        match self.supervisor.stream.next(notes).await {
            Err(error) if error.is::<Overwritten>() => {
                self.policy.forget_files();
                Ok(None)
            }
            report => Ok(report?.inspect(|report| self.policy.observe(report))),
        }
    }

    pub fn summary(&self) -> String {
        let counted = self.supervisor.stream.handles().filter(|handle| handle.refusal.is_none());
        match counted.map(|handle| &handle.target.label).collect::<Vec<_>>() {
            none if none.is_empty() => "there is nothing to count yet".to_owned(),
            labels => format!("counting {}", first_few(labels, ", ")),
        }
    }

    /// Detaches the targets. Returns the last, partial interval's report and those to retain.
    pub fn end(self, notes: &mut Notes) -> (Result<Report>, RetainedTargets) {
        (self.supervisor.stream.finish(notes), self.policy.into_retained())
    }
}
