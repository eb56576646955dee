//! Drives `spe-agent top`: keeps a session on the right targets, and its reports on the screen.
//!
//! Programs come and go within a session. A run is a series of rounds, each with a session of its own,
//! because a new program may need other probes. The model of `output::top` outlives them.

mod controls;
mod roster;
mod screen;
mod terminal;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use controls::{Controls, Request};
use roster::Need;
pub use roster::Roster;
use screen::Screen;
pub use terminal::require_terminal;

use crate::{
    base::Slot,
    output::{
        self, Format, Notes,
        top::{Model, Settings, Standing},
    },
    profile::Report,
    session::{Feed, Plan, Seat},
    sys::interruption::Interrupted,
    target::Targets,
};

struct Top<P> {
    /// Makes a plan for the roster's targets, or else for those that the user named.
    plan: P,
    roster: Option<Roster>,
    interval: Duration,
    screen: Screen,
    controls: Controls,
    notes: Notes,
}

/// How a round ends.
enum Ending {
    Renewal,
    ProcessesEnded,
    Requested(Request),
}

/// No other thread may have started yet.
pub fn run(
    settings: Settings,
    roster: Option<Roster>,
    plan: impl Fn(Option<Targets>) -> Result<Plan>,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let farewell = runtime.block_on(async {
        let (controls, requests) = Controls::catch()?;
        let screen = Screen::open(Model::new(settings), requests)?;
        let notes = Notes::new(&Format::Text, false);
        Top { plan, roster, interval: settings.interval, screen, controls, notes }.run().await
    })?;
    output::log(farewell);
    Ok(())
}

impl<P: Fn(Option<Targets>) -> Result<Plan>> Top<P> {
    /// Gives what is left to say once the screen has gone.
    async fn run(mut self) -> Result<&'static str> {
        loop {
            match self.round().await? {
                Ending::Renewal => {}
                Ending::ProcessesEnded => return Ok("note: the processes have ended\n"),
                Ending::Requested(Request::Quit) => return Ok(""),
                // The probes are gone by now, as they must be while nobody holds their budget.
                Ending::Requested(Request::Suspend(whom)) => {
                    terminal::leave();
                    if !self.controls.stop(whom)? {
                        return Ok("");
                    }
                    terminal::enter()?;
                }
            }
        }
    }

    async fn round(&mut self) -> Result<Ending> {
        let asked = Instant::now();
        let mut feed = match controls::interruptibly(|| self.attach()) {
            Err(error) if error.is::<Interrupted>() => return Ok(Ending::Requested(Request::Quit)),
            feed => feed?,
        };
        let (mut began, mut setup) = (Instant::now(), asked.elapsed());
        loop {
            let report = tokio::select! {
                biased;
                request = self.controls.next(&self.screen) => return request.map(Ending::Requested),
                report = feed.next(&mut self.notes) => report?,
            };
            let Some(report) = report else { return Ok(Ending::ProcessesEnded) };
            let need = self.show(&report);
            let Some(need) = need.filter(|need| began.elapsed() >= need.patience(setup)) else {
                continue;
            };
            let asked = Instant::now();
            match controls::interruptibly(|| self.retarget(&mut feed, &need, &report)) {
                Err(error) if error.is::<Interrupted>() => {
                    return Ok(Ending::Requested(Request::Quit));
                }
                Err(_) => return Ok(Ending::Renewal),
                Ok(()) => (began, setup) = (Instant::now(), asked.elapsed()),
            }
        }
    }

    /// Those that stay lose no call.
    fn retarget(&mut self, feed: &mut Feed, need: &Need, last: &Report) -> Result<()> {
        let roster = self.roster.as_mut().expect("nothing else has needs");
        let book = &mut |report| self.screen.update(|model| model.board.add_to_totals(&report));
        let running = last.blocks.iter().filter(|(_, block)| !block.is_idle());
        let running: BTreeSet<_> = running.map(|((slot, _), _)| *slot).collect();
        let all_but = |feed: &Feed, kept: &BTreeSet<Slot>| {
            feed.seats().map(|seat| seat.slot).filter(|slot| !kept.contains(slot)).collect()
        };
        if matches!(need, Need::Upkeep) {
            feed.remove(&all_but(feed, &running), book, &mut self.notes)?;
        }
        let chosen = roster.choose(&self.screen.update(|model| model.board.costliest())).list;
        let kept = chosen.iter().filter_map(|target| feed.slot_of(&target.code)).collect();
        feed.remove(&all_but(feed, &kept), book, &mut self.notes)?;
        feed.add(chosen, book, &mut self.notes)?;
        self.seat(feed);
        Ok(())
    }

    fn attach(&mut self) -> Result<Feed> {
        let costliest = self.screen.update(|model| {
            model.is_attaching = true;
            model.board.costliest()
        });
        let chosen = self.roster.as_mut().map(|roster| roster.choose(&costliest));
        let mut plan = (self.plan)(chosen)?;
        plan.memory.take_if(|_| plan.targets.list.is_empty());
        let has_default_events = plan.fallback.is_some();
        let session = plan.attach(&mut self.notes)?;
        let selection = session.selection().clone();
        let feed = Feed::start(session, self.interval, &mut self.notes)?;
        self.screen.update(|model| model.board.set_events(selection, has_default_events));
        self.seat(&feed);
        Ok(feed)
    }

    fn seat(&mut self, feed: &Feed) {
        let standing = |seat: Seat| {
            let skipped = seat.refusal.map(|reason| Standing::Skipped(reason.to_owned()));
            (seat.target.label.clone(), skipped.unwrap_or(Standing::Watched(seat.slot)))
        };
        let mut standings = feed.seats().map(standing).collect();
        if let Some(roster) = &mut self.roster {
            roster.seat(standings);
            standings = roster.standings();
        }
        self.screen.update(|model| {
            model.is_attaching = false;
            model.set_targets(standings);
            model.add_notes(self.notes.take_held());
        });
    }

    /// Also says whether the roster needs other targets.
    fn show(&mut self, report: &Report) -> Option<Need> {
        let standings = self.roster.as_mut().map(|roster| {
            roster.refresh();
            roster.standings()
        });
        self.screen.update(|model| {
            if let Some(standings) = standings {
                model.set_targets(standings);
            }
            model.board.add(report);
            model.add_notes(self.notes.take_held());
        });
        self.roster.as_ref()?.need(report)
    }
}
