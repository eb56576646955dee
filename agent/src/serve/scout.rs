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
    symbol::FileId,
    target::{Absent, Cgroup, Clues, Edition, Filter, Request, Targets},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A search is followed by a pause of so many times its length: after a clue, and without any.
const PAUSE_DESPITE_CLUES: u32 = 20;
const PAUSE_WITHOUT_CLUES: u32 = 1000;
const PROCESSES: &str = "-p";

/// What is to be counted, and for whom.
#[derive(Clone)]
pub struct Wishes {
    pub request: Request,
    pub force: bool,
    /// The filter without its cgroups, which a service's restart makes anew.
    pub tasks: Filter,
    pub cgroups: Vec<String>,
}

/// Which failures a search goes on past.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tolerance {
    /// New settings are refused for any other.
    Absence,
    Any,
}

/// What there is, as of some moment. It keeps nothing loaded or open.
#[derive(Clone, Default, PartialEq)]
pub struct Survey {
    pub editions: BTreeSet<Edition>,
    pub cgroups: Vec<FileId>,
    /// For each value of the settings, why it gives nothing, if it does not.
    pub problems: BTreeMap<String, Option<String>>,
}

pub struct Scout {
    wishes: Wishes,
    leads: Vec<Lead>,
    /// The processes' ids may go to others, so that is for good.
    tasks_have_ended: bool,
}

/// The search for one kind of target.
struct Lead {
    request: Request,
    last: Option<Search>,
}

struct Search {
    survey: Survey,
    files: Vec<PathBuf>,
    clues: Clues,
    ended: Instant,
    took: Duration,
}

impl Wishes {
    pub fn has_filter(&self) -> bool {
        self.tasks.is_explicit() || !self.cgroups.is_empty()
    }

    pub fn keeps_user_functions_of(&self, old: &Self) -> bool {
        self.request.has_user_functions_of(&old.request) && self.force >= old.force
    }
}

impl Scout {
    pub fn new(wishes: Wishes) -> Self {
        let leads =
            wishes.request.by_kind().into_iter().map(|request| Lead { request, last: None });
        Self { leads: leads.collect(), wishes, tasks_have_ended: false }
    }

    /// Searches for everything now.
    pub fn gather(&mut self, tolerance: Tolerance) -> Result<(Filter, Targets, Survey)> {
        let (mut survey, mut targets) = (Survey::default(), Targets::default());
        let Some(filter) = self.filter(tolerance, &mut survey)? else {
            return Ok((Filter::default(), targets, survey));
        };
        for lead in &mut self.leads {
            let found = lead.search(&filter, self.wishes.force, tolerance)?;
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

    /// Goes on by itself, and sends each survey that differs, until nobody listens.
    pub fn patrol(mut self, first: Survey) -> Result<watch::Receiver<Survey>> {
        let (sender, receiver) = watch::channel(first);
        thread::Builder::new().name("scout".to_owned()).spawn(move || {
            loop {
                thread::sleep(LOOK_EVERY);
                if sender.is_closed() {
                    break;
                }
                // What fails as a whole, such as a read of /proc, is tried again.
                if let Some(survey) = self.survey().ok().filter(|new| *new != *sender.borrow()) {
                    sender.send_replace(survey);
                }
            }
        })?;
        Ok(receiver)
    }

    fn survey(&mut self) -> Result<Survey> {
        let mut survey = Survey::default();
        let Some(filter) = self.filter(Tolerance::Any, &mut survey)? else { return Ok(survey) };
        for lead in &mut self.leads {
            if lead.is_stale(&filter) {
                lead.search(&filter, self.wishes.force, Tolerance::Any)?;
            }
        }
        Ok(self.complete(survey))
    }

    fn complete(&self, mut survey: Survey) -> Survey {
        for search in self.leads.iter().filter_map(|lead| lead.last.as_ref()) {
            survey.editions.extend(search.survey.editions.iter().cloned());
            survey.problems.extend(search.survey.problems.clone());
        }
        survey
    }

    /// Gives nothing while there is nobody whose calls would count.
    fn filter(&mut self, tolerance: Tolerance, survey: &mut Survey) -> Result<Option<Filter>> {
        let mut filter = self.wishes.tasks.clone();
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
        for name in &self.wishes.cgroups {
            let opened = Cgroup::open(name).map(|cgroup| filter.cgroups.push(cgroup));
            survey.judge(format!("-G {name}"), opened, tolerance)?;
        }
        survey.cgroups = filter.cgroups.iter().map(|cgroup| cgroup.identity).collect();
        let lacks_cgroups = filter.cgroups.is_empty() && !self.wishes.cgroups.is_empty();
        Ok(Some(filter).filter(|_| !self.tasks_have_ended && !lacks_cgroups))
    }
}

impl Lead {
    fn is_stale(&self, filter: &Filter) -> bool {
        let Some(last) = &self.last else { return true };
        let has_waited = |pause| last.ended.elapsed() >= pause * last.took;
        // A file that is named without a path can turn up in many places.
        has_waited(PAUSE_WITHOUT_CLUES) && self.request.has_user_functions()
            || has_waited(PAUSE_DESPITE_CLUES)
                && last.clues != self.request.clues(&self.request.viewpoints(filter), &last.files)
    }

    fn search(&mut self, filter: &Filter, force: bool, tolerance: Tolerance) -> Result<Targets> {
        let known = self.last.take().map(|last| last.files).unwrap_or_default();
        let viewpoints = &self.request.viewpoints(filter);
        // Taken first, so that a change during the search leads to another.
        let mut clues = self.request.clues(viewpoints, &known);
        let (started, mut survey) = (Instant::now(), Survey::default());
        let mut judge = |value, result| survey.judge(value, result, tolerance);
        let targets = self.request.search(filter, force, &mut judge)?;
        survey.editions = targets.list.iter().map(|target| target.code.edition()).collect();

        let functions = targets.list.iter().filter_map(|target| target.code.user());
        let files: BTreeSet<_> =
            functions.map(|function| function.binary.path().to_owned()).collect();
        let files = Vec::from_iter(files);
        if files != known {
            clues = self.request.clues(viewpoints, &files);
        }
        self.last =
            Some(Search { survey, files, clues, ended: Instant::now(), took: started.elapsed() });
        Ok(targets)
    }
}

impl Survey {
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
