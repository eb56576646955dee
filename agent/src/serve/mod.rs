//! Drives `spe-agent serve`: keeps a session on the right targets, and adds its reports to the metrics.

mod board;
mod http;
mod journal;
mod round;
mod scout;

use std::{ffi::OsString, net::SocketAddr, time::Duration};

use anyhow::Result;
use board::Board;
use http::Port;
use journal::Journal;
use round::{Legacy, Round};
pub use scout::Wishes;
use scout::{Survey, Tolerance};
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{self, SignalKind},
    time,
};

use crate::{
    interruption::Interrupted,
    output::{Notes, prometheus::Metrics},
    session::{Plan, Signals},
    target::{Filter, Targets},
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_mins(1);

pub struct Settings {
    /// The flags that the rest was made from, those of the file included.
    pub words: Vec<OsString>,
    pub listen: SocketAddr,
    pub interval: Duration,
    pub budget: Option<f64>,
    pub verbose: bool,
    pub wishes: Wishes,
    pub plan: Box<dyn Fn(Filter, Targets) -> Result<Plan>>,
}

struct Server {
    settings: Settings,
    board: Board,
    journal: Journal,
    /// Nothing after a failure.
    round: Option<Round>,
    legacy: Legacy,
    retry_after: Duration,
}

/// Runs until SIGINT or SIGTERM. Once it has started, no failure ends it.
pub fn run(load: impl Fn() -> Result<Settings>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (mut signals, mut hangups) = (Signals::catch()?, unix::signal(SignalKind::hangup())?);
        Notes::never_block()?;
        let serving = async {
            let mut server = Server::start(load()?)?;
            loop {
                tokio::select! {
                    biased;
                    _ = signals.next() => return Ok(()),
                    _ = hangups.recv() => server.reload(load()),
                    () = server.step() => {}
                }
            }
        };
        let ending: Result<()> = Box::pin(serving).await;
        let ending =
            ending.or_else(|error| if error.is::<Interrupted>() { Ok(()) } else { Err(error) });
        signals.wait_for(Notes::flush(), || 0).await;
        ending
    })
}

impl Server {
    fn start(settings: Settings) -> Result<Self> {
        let port = Port::bind(settings.listen)?;
        let mut server = Self {
            journal: Journal::new(settings.verbose),
            settings,
            board: Board::new(),
            round: None,
            legacy: Legacy::default(),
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

    /// Nothing is lost if it is cancelled.
    async fn step(&mut self) {
        let Some(round) = &mut self.round else {
            time::sleep(self.retry_after).await;
            self.retry_after = LAST_RETRY.min(2 * self.retry_after);
            return self.renew();
        };
        match round.next(&mut self.journal.notes).await {
            Ok(Some(report)) => {
                self.board.update(|metrics| metrics.add(report));
                self.board.expect_interval_in(self.settings.interval);
                self.retry_after = FIRST_RETRY;
                let (news, is_outdated) =
                    (round.news(), round.is_outdated(&mut self.journal.notes));
                if let Some(survey) = news {
                    self.publish(&survey);
                }
                if is_outdated {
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

    fn reload(&mut self, loaded: Result<Settings>) {
        let has_moved = loaded.as_ref().is_ok_and(|new| new.listen != self.settings.listen);
        let result = loaded.and_then(|settings| self.switch_to(settings));
        self.board.update(|metrics| metrics.set_reload(result.is_ok() && !has_moved));
        match result {
            Ok(()) => journal::say("reloaded"),
            Err(error) => journal::say(format_args!("the old settings stay: {error:#}")),
        }
    }

    fn switch_to(&mut self, mut settings: Settings) -> Result<()> {
        if settings.listen != self.settings.listen {
            journal::say(format_args!("listening on {} takes a restart", settings.listen));
            settings.listen = self.settings.listen;
        }
        // Nothing is counted during a set-up, so one is made only if it could find more to count.
        if settings.words == self.settings.words
            && self.round.as_ref().is_some_and(Round::is_complete)
        {
            return Ok(());
        }
        self.end();
        let legacy = std::mem::take(&mut self.legacy);
        if settings.wishes.keeps_user_functions_of(&self.settings.wishes) {
            self.legacy = legacy.clone();
        }
        let old = std::mem::replace(&mut self.settings, settings);
        self.journal = Journal::new(self.settings.verbose);
        self.begin(Tolerance::Absence).inspect_err(|_| {
            (self.journal, self.settings, self.legacy) = (Journal::new(old.verbose), old, legacy);
            self.renew();
        })
    }

    fn renew(&mut self) {
        self.end();
        if let Err(error) = self.begin(Tolerance::Any) {
            self.fail(&error);
        }
    }

    fn end(&mut self) {
        let Some(round) = self.round.take() else { return };
        let (last, legacy) = round.end(&mut self.journal.notes);
        self.legacy = legacy;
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
        let round = Round::begin(&self.settings, tolerance, &self.legacy, &mut self.journal.notes)?;
        self.legacy = Legacy::default();
        self.board.update(|metrics| round.introduce(metrics, self.settings.budget));
        self.board.expect_interval_in(self.settings.interval);
        self.publish(round.first_survey());
        self.journal.flush();
        self.journal.tell_state(round.summary());
        self.round = Some(round);
        Ok(())
    }

    fn publish(&mut self, survey: &Survey) {
        let found =
            survey.problems.iter().map(|(value, problem)| (value.clone(), problem.is_none()));
        self.board.update(|metrics| metrics.set_selectors(&found.collect()));
        self.journal.tell_problems(&survey.problems);
    }

    fn fail(&mut self, error: &anyhow::Error) {
        if error.is::<Interrupted>() {
            return;
        }
        self.board.fail();
        self.journal
            .tell_state(format!("nothing is counted, until another try succeeds: {error:#}"));
    }
}
