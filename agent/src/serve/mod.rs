//! Drives `spe-agent serve`: keeps a session on the right targets, and adds its reports to the metrics.

mod board;
mod http;
mod journal;
mod policy;
pub mod reload;
mod round;
mod watcher;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    net::SocketAddr,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use board::MetricsBoard;
use http::Port;
use journal::Journal;
use policy::RetainedTargets;
use reload::ReloadRequests;
use round::Round;
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{self, SignalKind},
    time,
};
pub use watcher::TargetRequest;
use watcher::{SearchResult, TargetSnapshot, Tolerance};

use crate::{
    base::Slot,
    output::{Notes, prometheus::Metrics},
    session::{Need, Plan, Signals, or_never},
    sys::interruption::SetUpInterrupted,
    targets::{Targets, ThreadFilter},
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_mins(1);

pub struct ServeSettings {
    /// The values of all flags but `-b`, `-k` and `-u`, from the command line and the file.
    pub method: BTreeMap<String, Vec<OsString>>,
    pub listen: SocketAddr,
    pub interval: Duration,
    pub budget: Option<f64>,
    pub verbose: bool,
    pub target_request: TargetRequest,
    pub plan: Box<dyn Fn(ThreadFilter, Targets) -> Result<Plan>>,
}

struct Server {
    settings: ServeSettings,
    board: MetricsBoard,
    journal: Journal,
    /// `None` after a failure, until a retry succeeds.
    round: Option<Round>,
    retained: RetainedTargets,
    retry_after: Duration,
}

/// Why a round's targets are to change.
enum ChangeReason {
    /// The host has changed, or these targets are due to be detached and searched for again.
    Upkeep(BTreeSet<Slot>),
    /// New settings name these targets.
    Reload(Box<SearchResult>),
}

/// Runs until SIGINT or SIGTERM. Once it has started, no failure ends it.
pub fn run(load: impl Fn() -> Result<ServeSettings>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (mut signals, mut hangups) = (Signals::catch()?, unix::signal(SignalKind::hangup())?);
        Notes::never_block()?;
        let serving = async {
            let requests = ReloadRequests::listen()
                .inspect_err(|error| {
                    journal::say(format_args!("only SIGHUP can ask for a reload: {error}"));
                })
                .ok();
            let mut server = Server::start(load()?)?;
            loop {
                tokio::select! {
                    biased;
                    _ = signals.next() => return Ok(()),
                    _ = hangups.recv() => drop(server.reload(load())),
                    () = server.step() => {}
                    requester = or_never(requests.as_ref().map(ReloadRequests::next)) => {
                        requester.answer(&server.reload(load()));
                    }
                }
            }
        };
        let ending: Result<()> = Box::pin(serving).await;
        let ending = ending
            .or_else(|error| if error.is::<SetUpInterrupted>() { Ok(()) } else { Err(error) });
        signals.wait_for(Notes::flush(), || 0).await;
        ending
    })
}

impl Server {
    fn start(settings: ServeSettings) -> Result<Self> {
        let port = Port::bind(settings.listen)?;
        let mut server = Self {
            journal: Journal::new(settings.verbose),
            settings,
            board: MetricsBoard::new(),
            round: None,
            retained: RetainedTargets::default(),
            retry_after: FIRST_RETRY,
        };
        server.begin(Tolerance::Absence)?;
        let address = port.open(server.board.clone())?;
        if !address.ip().is_loopback() {
            journal::say("anyone who can reach this address can read the metrics");
        }
        journal::say(format_args!("serving http://{address}/metrics"));
        sd_notify::notify(&[NotifyState::Ready])?;
        Ok(server)
    }

    /// Handles one interval, or one retry after a failure. Cancel-safe.
    async fn step(&mut self) {
        let Some(round) = &mut self.round else {
            time::sleep(self.retry_after).await;
            self.retry_after = LAST_RETRY.min(2 * self.retry_after);
            return self.renew();
        };
        match round.next(&mut self.journal.notes).await {
            Ok(Some(report)) => {
                let Round { supervisor, policy } = round;
                let news = policy.news();
                let need = supervisor.need(policy, &report, &mut self.journal.notes);
                self.board.update(|metrics| metrics.add(report));
                self.board.expect_interval_in(self.settings.interval);
                self.retry_after = FIRST_RETRY;
                if let Some(survey) = news {
                    self.publish(&survey);
                }
                let needs_renewal = match need {
                    Some(Need::OtherTargets(due)) => !self.retarget(ChangeReason::Upkeep(due)),
                    need => need.is_some(),
                };
                if needs_renewal {
                    self.renew();
                }
            }
            Ok(None) => self.renew(),
            Err(error) => {
                self.round = None;
                self.board.update(Metrics::end_session);
                self.fail(&error);
            }
        }
        self.journal.flush();
    }

    fn reload(&mut self, loaded: Result<ServeSettings>) -> Result<()> {
        let has_moved = loaded.as_ref().is_ok_and(|new| new.listen != self.settings.listen);
        let result = loaded.and_then(|settings| self.switch_to(settings));
        self.board.update(|metrics| metrics.set_reload(result.is_ok() && !has_moved));
        let result = result.context("the old settings stay");
        result.inspect_err(|error| journal::say(format_args!("{error:#}")))?;
        journal::say("reloaded");
        ensure!(!has_moved, "all is reloaded but `listen`, which takes a restart");
        Ok(())
    }

    fn switch_to(&mut self, mut settings: ServeSettings) -> Result<()> {
        if settings.listen != self.settings.listen {
            journal::say(format_args!("listening on {} takes a restart", settings.listen));
            settings.listen = self.settings.listen;
        }
        let keeps_old_files =
            settings.target_request.keeps_user_functions_of(&self.settings.target_request);
        // Search first, so that a mistake in the new targets makes the old ones miss no call.
        let stream = self.round.as_mut().map(|round| &mut round.supervisor.stream);
        let search = || SearchResult::now(&settings.target_request, Tolerance::Absence);
        // A new session could count the events that found no counter in this one.
        let found = stream
            .filter(|stream| settings.method == self.settings.method && !stream.is_starved())
            .map(|stream| stream.meanwhile(search, &mut self.journal.notes))
            .transpose()?;
        let old = std::mem::replace(&mut self.settings, settings);
        if found.is_some_and(|found| self.retarget(ChangeReason::Reload(found.into()))) {
            return Ok(());
        }
        self.end();
        let retained = std::mem::take(&mut self.retained);
        if keeps_old_files {
            self.retained = retained.clone();
        }
        self.journal = Journal::new(self.settings.verbose);
        self.begin(Tolerance::Absence).inspect_err(|_| {
            (self.journal, self.settings, self.retained) =
                (Journal::new(old.verbose), old, retained);
            self.renew();
        })
    }

    /// Changes the round's targets. Returns false if only a new round can count them.
    fn retarget(&mut self, change: ChangeReason) -> bool {
        let Some(Round { supervisor, policy }) = &mut self.round else { return false };
        let notes = &mut self.journal.notes;
        let book = &mut |report| self.board.update(|metrics| metrics.add(report));
        let result = match change {
            ChangeReason::Upkeep(due) => supervisor.retarget(policy, &due, book, notes),
            ChangeReason::Reload(found) => policy
                .switch_to(&self.settings.target_request, *found, &supervisor.stream)
                .and_then(|choice| supervisor.apply(policy, choice, book, notes)),
        };
        match &result {
            Ok(()) => self.announce(),
            Err(error) => notes.detail(format_args!("setting up anew: {error:#}")),
        }
        result.is_ok()
    }

    fn renew(&mut self) {
        self.end();
        if let Err(error) = self.begin(Tolerance::Any) {
            self.fail(&error);
        }
    }

    fn end(&mut self) {
        let Some(round) = self.round.take() else { return };
        let (last, retained) = round.end(&mut self.journal.notes);
        self.retained = retained;
        match last {
            Ok(report) => self.board.update(|metrics| metrics.add(report)),
            Err(error) => {
                journal::say(format_args!("the last interval is lost: {error:#}"));
                self.board.update(Metrics::count_failure);
            }
        }
        self.journal.flush();
        self.board.update(Metrics::end_session);
    }

    fn begin(&mut self, tolerance: Tolerance) -> Result<()> {
        let round =
            Round::begin(&self.settings, tolerance, &self.retained, &mut self.journal.notes)?;
        self.retained = RetainedTargets::default();
        self.round = Some(round);
        self.announce();
        Ok(())
    }

    /// Publishes the round's current targets in the metrics and the log.
    fn announce(&mut self) {
        let Some(round) = &mut self.round else { return };
        let (stream, budget) = (&round.supervisor.stream, self.settings.budget);
        self.board.update(|metrics| round.policy.introduce(stream, metrics, budget));
        self.board.expect_interval_in(self.settings.interval);
        let (survey, summary) = (round.policy.chosen.clone(), round.summary());
        self.publish(&survey);
        self.journal.flush();
        self.journal.tell_state(summary);
    }

    fn publish(&mut self, survey: &TargetSnapshot) {
        let found =
            survey.problems.iter().map(|(value, problem)| (value.clone(), problem.is_none()));
        self.board.update(|metrics| metrics.set_selectors(&found.collect()));
        self.journal.tell_problems(&survey.problems);
    }

    fn fail(&mut self, error: &anyhow::Error) {
        if error.is::<SetUpInterrupted>() {
            return;
        }
        self.board.fail();
        self.journal
            .tell_state(format!("nothing is counted, until another try succeeds: {error:#}"));
    }
}
