//! `top`'s policy for the supervisor: the host's programs take turns, and the screen shows which.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;

use super::{
    program_set::{ProgramSet, Reason},
    screen::Screen,
};
use crate::{
    model::Report,
    output::{Notes, top::AttachState},
    session::{Choice, IntervalStream, LastChange, Need, Policy, TargetHandle},
    targets::Targets,
};

const SHORTEST_TURN: Duration = Duration::from_secs(10);
/// How many times its own length to wait before a change that only looks for ownerless programs.
const UPKEEP_PAUSE_FACTOR: u32 = 50;

pub struct ScreenPolicy<'a> {
    /// `None` if the user has named the targets, which then never change.
    pub program_set: Option<&'a mut ProgramSet>,
    pub screen: &'a Screen,
}

impl ScreenPolicy<'_> {
    pub fn choose_programs(&mut self) -> Option<Targets> {
        let program_set = self.program_set.as_mut()?;
        Some(program_set.choose(&self.screen.update(|model| model.board.costliest())))
    }

    /// Shows a report, and the programs that have come and gone.
    pub fn show(&mut self, report: &Report, notes: &mut Notes) {
        let attach_states = self.program_set.as_mut().map(|program_set| {
            program_set.refresh();
            program_set.attach_states()
        });
        self.screen.update(|model| {
            if let Some(attach_states) = attach_states {
                model.set_targets(attach_states);
            }
            model.board.add(report);
            model.add_notes(notes.take_held());
        });
    }
}

impl Policy for ScreenPolicy<'_> {
    fn need(
        &mut self,
        stream: &mut IntervalStream,
        last: &Report,
        pace: LastChange,
        _: &mut Notes,
    ) -> Option<Need> {
        match self.program_set.as_ref()?.reason_to_choose(last)? {
            Reason::Newcomers => Some(BTreeSet::new()),
            Reason::Turns => pace.has_waited(1, SHORTEST_TURN).then(BTreeSet::new),
            Reason::Upkeep => pace.has_waited(UPKEEP_PAUSE_FACTOR, SHORTEST_TURN).then(|| {
                let running = last.blocks.iter().filter(|(_, block)| !block.is_idle());
                stream.all_but(&running.map(|((slot, _), _)| *slot).collect())
            }),
        }
        .map(Need::OtherTargets)
    }

    fn choose(&mut self, stream: &mut IntervalStream, _: &mut Notes) -> Result<Choice> {
        let targets = self.choose_programs().expect("only a program set has needs");
        let kept = targets.list.iter().filter_map(|target| stream.slot_of(&target.code)).collect();
        Ok(Choice { unwanted: stream.all_but(&kept), targets })
    }

    fn adopt(&mut self, stream: &IntervalStream, notes: &mut Notes) -> Result<()> {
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
            model.add_notes(notes.take_held());
        });
        Ok(())
    }
}
