//! Drives `spe-agent top`: keeps a session on the right targets, and its reports on the screen.
//!
//! Programs come and go within a session. A run is a series of rounds, each with a session of its own,
//! because a new program may need other probes. The model of `output::top` outlives them.

mod controls;
mod program_set;
mod request;
mod screen;
mod terminal;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use controls::Controls;
use program_set::Need;
pub use program_set::ProgramSet;
use request::Request;
use screen::Screen;
pub use terminal::require_terminal;

use crate::{
    base::Slot,
    model::Report,
    output::{
        self, Format, Notes,
        top::{AttachState, Model, Settings},
    },
    session::{IntervalStream, Plan, TargetHandle},
    sys::interruption::Interrupted,
    targets::Targets,
};

struct Top<P> {
    /// Makes a plan for the program set's targets, or else for those that the user named.
    plan: P,
    program_set: Option<ProgramSet>,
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
    program_set: Option<ProgramSet>,
    plan: impl Fn(Option<Targets>) -> Result<Plan>,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let farewell = runtime.block_on(async {
        let (controls, requests) = Controls::catch()?;
        let screen = Screen::open(Model::new(settings), requests)?;
        let notes = Notes::new(&Format::Text, false);
        Top { plan, program_set, interval: settings.interval, screen, controls, notes }.run().await
    })?;
    output::log(farewell);
    Ok(())
}

impl<P: Fn(Option<Targets>) -> Result<Plan>> Top<P> {
    /// Returns the message to print once the terminal has been restored.
    async fn run(mut self) -> Result<&'static str> {
        loop {
            match self.round().await? {
                Ending::Renewal => {}
                Ending::ProcessesEnded => return Ok("note: the processes have ended\n"),
                Ending::Requested(Request::Quit) => return Ok(""),
                // The probes are detached by now, since a stopped agent enforces no budget.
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
        let mut stream = match controls::interruptibly(|| self.attach()) {
            Err(error) if error.is::<Interrupted>() => return Ok(Ending::Requested(Request::Quit)),
            stream => stream?,
        };
        let (mut began, mut setup) = (Instant::now(), asked.elapsed());
        loop {
            let report = tokio::select! {
                biased;
                request = self.controls.next(&self.screen) => return request.map(Ending::Requested),
                report = stream.next(&mut self.notes) => report?,
            };
            let Some(report) = report else { return Ok(Ending::ProcessesEnded) };
            let need = self.show(&report);
            let Some(need) = need.filter(|need| began.elapsed() >= need.patience(setup)) else {
                continue;
            };
            let asked = Instant::now();
            match controls::interruptibly(|| self.retarget(&mut stream, &need, &report)) {
                Err(error) if error.is::<Interrupted>() => {
                    return Ok(Ending::Requested(Request::Quit));
                }
                Err(_) => return Ok(Ending::Renewal),
                Ok(()) => (began, setup) = (Instant::now(), asked.elapsed()),
            }
        }
    }

    /// Changes the targets within the session. Those that stay lose no call.
    fn retarget(&mut self, stream: &mut IntervalStream, need: &Need, last: &Report) -> Result<()> {
        let program_set = self.program_set.as_mut().expect("nothing else has needs");
        let book = &mut |report| self.screen.update(|model| model.board.add_to_totals(&report));
        let running = last.blocks.iter().filter(|(_, block)| !block.is_idle());
        let running: BTreeSet<_> = running.map(|((slot, _), _)| *slot).collect();
        let all_but = |stream: &IntervalStream, kept: &BTreeSet<Slot>| {
            stream.handles().map(|handle| handle.slot).filter(|slot| !kept.contains(slot)).collect()
        };
        if matches!(need, Need::Upkeep) {
            stream.remove(&all_but(stream, &running), book, &mut self.notes)?;
        }
        let chosen = program_set.choose(&self.screen.update(|model| model.board.costliest())).list;
        let kept = chosen.iter().filter_map(|target| stream.slot_of(&target.code)).collect();
        stream.remove(&all_but(stream, &kept), book, &mut self.notes)?;
        stream.add(chosen, book, &mut self.notes)?;
        self.show_targets(stream);
        Ok(())
    }

    fn attach(&mut self) -> Result<IntervalStream> {
        let costliest = self.screen.update(|model| {
            model.is_attaching = true;
            model.board.costliest()
        });
        let chosen = self.program_set.as_mut().map(|program_set| program_set.choose(&costliest));
        let mut plan = (self.plan)(chosen)?;
        plan.memory.take_if(|_| plan.targets.list.is_empty());
        let has_default_events = plan.fallback.is_some();
        let session = plan.attach(&mut self.notes)?;
        let selection = session.selection().clone();
        let stream = IntervalStream::start(session, self.interval, &mut self.notes)?;
        self.screen.update(|model| model.board.set_events(selection, has_default_events));
        self.show_targets(&stream);
        Ok(stream)
    }

    fn show_targets(&mut self, stream: &IntervalStream) {
        let attach_state = |handle: TargetHandle| {
            let skipped = handle.refusal.map(|reason| AttachState::Skipped(reason.to_owned()));
            (handle.target.label.clone(), skipped.unwrap_or(AttachState::Watched(handle.slot)))
        };
        let mut attach_states = stream.handles().map(attach_state).collect();
        if let Some(program_set) = &mut self.program_set {
            program_set.note_states(attach_states);
            attach_states = program_set.attach_states();
        }
        self.screen.update(|model| {
            model.is_attaching = false;
            model.set_targets(attach_states);
            model.add_notes(self.notes.take_held());
        });
    }

    /// Shows a report, and returns whether the program set needs other targets.
    fn show(&mut self, report: &Report) -> Option<Need> {
        let attach_states = self.program_set.as_mut().map(|program_set| {
            program_set.refresh();
            program_set.attach_states()
        });
        self.screen.update(|model| {
            if let Some(attach_states) = attach_states {
                model.set_targets(attach_states);
            }
            model.board.add(report);
            model.add_notes(self.notes.take_held());
        });
        self.program_set.as_ref()?.need(report)
    }
}
