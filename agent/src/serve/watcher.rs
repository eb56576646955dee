//! Looks for the targets that the settings name, for as long as they come and go.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tokio::sync::watch;

use crate::{
    base::FileId,
    targets::{
        Absent, Cgroup, ChangeHints, TargetSpecs, TargetVersion, Targets, ThreadFilter,
        UserFunction,
    },
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The pause after a search, in multiples of its duration: with a hint of a change, and without.
const PAUSE_DESPITE_HINTS: u32 = 20;
const PAUSE_WITHOUT_HINTS: u32 = 1000;
const PROCESSES: &str = "-p";

/// What is to be counted, and for whom.
#[derive(Clone)]
pub struct TargetRequest {
    pub request: TargetSpecs,
    pub force: bool,
    /// The filter without its cgroups, which are recreated when a service restarts.
    pub tasks: ThreadFilter,
    pub cgroups: Vec<String>,
}

/// Which errors a search tolerates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tolerance {
    /// Only a target or cgroup that does not exist yet. Any other error rejects new settings.
    Absence,
    Any,
}

/// The targets and cgroups that exist at one moment. It keeps nothing loaded or open.
#[derive(Clone, Default, PartialEq)]
pub struct TargetSnapshot {
    pub versions: BTreeSet<TargetVersion>,
    pub cgroups: Vec<FileId>,
    /// For each selector, such as `-k vfs_read`, why it matches nothing, or `None` if it matches.
    pub problems: BTreeMap<String, Option<String>>,
}

/// What a search has found, and the watcher that goes on from there.
pub struct SearchResult {
    pub watcher: TargetWatcher,
    pub filter: ThreadFilter,
    pub targets: Targets,
    pub survey: TargetSnapshot,
}

pub struct TargetWatcher {
    target_request: TargetRequest,
    searches: Vec<KindSearch>,
    /// Never reset, since the PIDs may be reused by other processes.
    tasks_have_ended: bool,
}

/// The search for one kind of target.
struct KindSearch {
    request: TargetSpecs,
    last: Option<TargetSearch>,
}

struct TargetSearch {
    survey: TargetSnapshot,
    files: Vec<PathBuf>,
    hints: ChangeHints,
    ended: Instant,
    took: Duration,
}

impl TargetRequest {
    pub fn has_filter(&self) -> bool {
        self.tasks.is_explicit() || !self.cgroups.is_empty()
    }

    pub fn keeps_user_functions_of(&self, old: &Self) -> bool {
        self.request.has_user_functions_of(&old.request) && self.force >= old.force
    }
}

impl SearchResult {
    pub fn now(target_request: &TargetRequest, tolerance: Tolerance) -> Result<Self> {
        let mut watcher = TargetWatcher::new(target_request.clone());
        let (filter, targets, survey) = watcher.gather(tolerance)?;
        Ok(Self { watcher, filter, targets, survey })
    }
}

impl TargetWatcher {
    fn new(target_request: TargetRequest) -> Self {
        let searches = target_request
            .request
            .by_kind()
            .into_iter()
            .map(|request| KindSearch { request, last: None });
        Self { searches: searches.collect(), target_request, tasks_have_ended: false }
    }

    /// Searches for everything now.
    fn gather(&mut self, tolerance: Tolerance) -> Result<(ThreadFilter, Targets, TargetSnapshot)> {
        let (mut survey, mut targets) = (TargetSnapshot::default(), Targets::default());
        let Some(filter) = self.filter(tolerance, &mut survey)? else {
            return Ok((ThreadFilter::default(), targets, survey));
        };
        for kind_search in &mut self.searches {
            let found = kind_search.search(&filter, self.target_request.force, tolerance)?;
            targets.notes.extend(found.notes);
            targets.idle_kernel_function =
                targets.idle_kernel_function.or(found.idle_kernel_function);
            let added = found.list.into_iter().try_for_each(|target| targets.add(target));
            match added {
                Err(error) if tolerance == Tolerance::Any => targets.notes.push(error.to_string()),
                added => added?,
            }
        }
        Ok((filter, targets, self.complete(survey)))
    }

    /// Keeps searching on a thread, and sends each changed survey until the receiver is dropped.
    pub fn patrol(mut self, first: TargetSnapshot) -> Result<watch::Receiver<TargetSnapshot>> {
        let (sender, receiver) = watch::channel(first);
        thread::Builder::new().name("watcher".to_owned()).spawn(move || {
            loop {
                thread::sleep(LOOK_EVERY);
                if sender.is_closed() {
                    break;
                }
                // A survey that fails as a whole, as on a read of /proc, is retried next time.
                if let Some(survey) = self.survey().ok().filter(|new| *new != *sender.borrow()) {
                    sender.send_replace(survey);
                }
            }
        })?;
        Ok(receiver)
    }

    fn survey(&mut self) -> Result<TargetSnapshot> {
        let mut survey = TargetSnapshot::default();
        let Some(filter) = self.filter(Tolerance::Any, &mut survey)? else { return Ok(survey) };
        for kind_search in &mut self.searches {
            if kind_search.is_stale(&filter) {
                kind_search.search(&filter, self.target_request.force, Tolerance::Any)?;
            }
        }
        Ok(self.complete(survey))
    }

    fn complete(&self, mut survey: TargetSnapshot) -> TargetSnapshot {
        for search in self.searches.iter().filter_map(|kind_search| kind_search.last.as_ref()) {
            survey.versions.extend(search.survey.versions.iter().cloned());
            survey.problems.extend(search.survey.problems.clone());
        }
        survey
    }

    /// Opens the filter. `None` if its processes have ended, or none of its cgroups exists.
    fn filter(
        &mut self,
        tolerance: Tolerance,
        survey: &mut TargetSnapshot,
    ) -> Result<Option<ThreadFilter>> {
        let mut filter = self.target_request.tasks.clone();
        if filter.is_explicit() {
            self.tasks_have_ended |= filter.has_ended();
            let ended =
                || anyhow!("the processes have ended; -G follows a service through restarts");
            survey.judge(
                PROCESSES.to_owned(),
                self.tasks_have_ended.then(ended).map_or(Ok(()), Err),
                Tolerance::Any,
            )?;
        }
        for name in &self.target_request.cgroups {
            let opened = Cgroup::open(name).map(|cgroup| filter.cgroups.push(cgroup));
            survey.judge(format!("-G {name}"), opened, tolerance)?;
        }
        survey.cgroups = filter.cgroups.iter().map(|cgroup| cgroup.identity).collect();
        let lacks_cgroups = filter.cgroups.is_empty() && !self.target_request.cgroups.is_empty();
        Ok(Some(filter).filter(|_| !self.tasks_have_ended && !lacks_cgroups))
    }
}

impl KindSearch {
    fn is_stale(&self, filter: &ThreadFilter) -> bool {
        let Some(last) = &self.last else { return true };
        let has_waited = |pause| last.ended.elapsed() >= pause * last.took;
        // A file that is named without a path can turn up in many places.
        has_waited(PAUSE_WITHOUT_HINTS) && self.request.has_user_functions()
            || has_waited(PAUSE_DESPITE_HINTS)
                && last.hints != self.request.hints(&self.request.viewpoints(filter), &last.files)
    }

    fn search(
        &mut self,
        filter: &ThreadFilter,
        force: bool,
        tolerance: Tolerance,
    ) -> Result<Targets> {
        let known = self.last.take().map(|last| last.files).unwrap_or_default();
        let viewpoints = &self.request.viewpoints(filter);
        // Taken first, so that a change during the search leads to another.
        let mut hints = self.request.hints(viewpoints, &known);
        let (started, mut survey) = (Instant::now(), TargetSnapshot::default());
        let mut judge = |value, result| survey.judge(value, result, tolerance);
        let targets = self.request.search(filter, force, &mut judge)?;
        survey.versions = targets.list.iter().map(|target| target.code.version()).collect();

        let functions = targets.list.iter().filter_map(|target| target.code.user());
        let files: BTreeSet<_> = functions
            .flat_map(UserFunction::binaries)
            .map(|binary| binary.path().to_owned())
            .collect();
        let files = Vec::from_iter(files);
        if files != known {
            hints = self.request.hints(viewpoints, &files);
        }
        self.last = Some(TargetSearch {
            survey,
            files,
            hints,
            ended: Instant::now(),
            took: started.elapsed(),
        });
        Ok(targets)
    }
}

impl TargetSnapshot {
    fn judge(&mut self, value: String, result: Result<()>, tolerance: Tolerance) -> Result<()> {
        let problem = self.problems.entry(value).or_default();
        match result {
            Err(error) if tolerance == Tolerance::Any || error.is::<Absent>() => {
                *problem = Some(format!("{error:#}"));
                Ok(())
            }
            result => result,
        }
    }
}
