//! The processes whose calls the uprobes do not see.

use std::collections::{BTreeMap, BTreeSet};

use agent_common::threads::Role;
use anyhow::Result;

use super::UserProbes;
use crate::{
    base::{Process, Slot},
    model::Status,
    output::Notes,
    probe::{Moved, UprobeScope, points},
    session::AttachedTargets,
    targets::{self, ThreadFilter, first_few},
};

impl UserProbes {
    /// Ends an interval, and gives the reasons for which calls of each target were not seen in it.
    pub fn take_gaps(
        &mut self,
        attached_targets: &AttachedTargets,
        filter: &ThreadFilter,
        notes: &mut Notes,
    ) -> Result<BTreeMap<Slot, Status>> {
        self.learn_of_moves(attached_targets, filter, notes)?;
        let is_unfollowed =
            matches!(&self.reach, UprobeScope::Command(command) if command.take_gap());
        if is_unfollowed {
            notes.note_once(
                "one of the counted processes may have lost its uprobes for a moment, as a setuid \
                 program does, so the calls are unknown; count it with -p, -G or -a",
            );
        }
        let gaps = attached_targets.user_functions().into_iter().map(|(slot, _)| {
            let has_moved = self.movers.values().any(|slots| slots.contains(&slot));
            (slot, Status::MOVED.when(has_moved) | Status::UNFOLLOWED.when(is_unfollowed))
        });
        let gaps = gaps.collect();
        // An ended mover's children have the copy too. A command's cannot be told from other
        // processes.
        if !filter.command && self.movers.keys().any(|process| !process.is_alive()) {
            self.find_movers(attached_targets, filter, notes);
        }
        Ok(gaps)
    }

    pub(super) fn learn_of_moves(
        &mut self,
        attached_targets: &AttachedTargets,
        filter: &ThreadFilter,
        notes: &mut Notes,
    ) -> Result<()> {
        for moved in self.moves.take()? {
            self.learn_of(&moved, attached_targets, filter, notes);
        }
        Ok(())
    }

    fn learn_of(
        &mut self,
        moved: &Moved,
        attached_targets: &AttachedTargets,
        filter: &ThreadFilter,
        notes: &mut Notes,
    ) {
        let Moved { process, binary, offsets, failure } = moved;
        if let Some(error) = failure {
            notes.note(format_args!(
                "process {process} has moved code of {} with breakpoints that could not be taken out: {error}",
                binary.file_name()
            ));
        }
        let is_counted = !filter.is_explicit()
            || filter.candidates().contains(process)
            || !filter.has_fixed_processes() && !process.is_alive();
        let functions = attached_targets.user_functions();
        let points = points(&functions).unwrap_or_default();
        let inside = points.iter().filter(|point| {
            point.binary.real_inode() == binary.real_inode()
                && point.role != Role::RETURN_SITE
                && offsets.contains(&point.offset)
        });
        if is_counted {
            self.add_mover(
                *process,
                inside.map(|point| point.slot).collect(),
                attached_targets,
                notes,
            );
        }
    }

    /// Finds the processes that moved code while the guard was not watching.
    pub(super) fn find_movers(
        &mut self,
        attached_targets: &AttachedTargets,
        filter: &ThreadFilter,
        notes: &mut Notes,
    ) {
        let functions = attached_targets.user_functions();
        for process in filter.candidates().into_iter().filter(|_| !filter.command) {
            let moved = targets::moved_by(process, functions.iter().map(|(_, function)| *function));
            let slots = functions.iter().zip(moved).filter(|(_, has_moved)| *has_moved);
            self.add_mover(
                process,
                slots.map(|((slot, _), _)| *slot).collect(),
                attached_targets,
                notes,
            );
        }
        self.movers.retain(|process, _| process.is_alive());
    }

    fn add_mover(
        &mut self,
        process: Process,
        slots: BTreeSet<Slot>,
        attached_targets: &AttachedTargets,
        notes: &mut Notes,
    ) {
        let is_new = |slot: &&Slot| !self.movers.values().any(|known| known.contains(*slot));
        let labels: Vec<_> = slots
            .iter()
            .filter(is_new)
            .filter_map(|&it| Some(&attached_targets.at(it)?.target.label))
            .collect();
        if !labels.is_empty() {
            notes.note(format_args!(
                "process {process} has moved {} to other memory, such as huge pages, where no probe \
                 sees its calls; switch that off in the program, or sample it with `spe-agent record`",
                first_few(labels, ", ")
            ));
        }
        if !slots.is_empty() {
            self.movers.entry(process).or_default().extend(slots);
        }
    }
}
