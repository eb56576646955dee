//! Follows a BPF program that is reloaded.

use std::mem;

use anyhow::{Result, anyhow, ensure};

use super::AttachedTarget;
use crate::{
    base::{NeedsRestart, Note, ProgramId},
    model::Status,
    output::Notes,
    session::{backend::Backend, host::Host},
    targets::{Program, TargetKind},
};

/// How many replaced programs stay counted, and so loaded. One that looks replaced may still run:
/// its owner has yet to switch over, or the new program only shares its name.
pub const PREDECESSORS_KEPT: usize = 4;

impl AttachedTarget {
    /// Moves on to the program that has replaced the target, unless that is `taken` by another
    /// target. Returns whether [`Self::own_code`] may have changed.
    pub fn follow(
        &mut self,
        host: &dyn Host,
        backend: &dyn Backend,
        taken: impl Fn(&TargetKind) -> bool,
        notes: &mut Notes,
    ) -> bool {
        let Some(reload_tracker) = &mut self.target.reload_tracker else { return false };
        let Some(successor) = host.successor(reload_tracker).transpose() else { return false };
        // All targets of that name see the new program, and the first one counts it.
        let is_taken = |program: &Program| taken(&TargetKind::Program(program.clone()));
        if reload_tracker.goes_by_name() && successor.as_ref().is_ok_and(is_taken) {
            return false;
        }
        self.current.news += Status::RELOADED;
        let moved = successor.and_then(|program| self.move_to(program, backend, taken));
        self.has_unprobed_successor = moved.is_err();
        let label = &self.target.label;
        match moved {
            Ok(id) => notes
                .note(format_args!("{label} was reloaded, and is counted together with prog {id}")),
            Err(error) => {
                notes.add(Note::of_error(
                    format_args!("{label} has a successor that is not counted"),
                    &error,
                ));
            }
        }
        if self.predecessors.len() > PREDECESSORS_KEPT
            && let TargetKind::Program(oldest) = self.predecessors.remove(0)
        {
            self.probes.remove(0);
            if let Err(error) = backend.spoil_calls(self.slot) {
                notes.note(format_args!("cannot drop the calls in flight of {label}: {error:#}"));
            }
            notes.note(format_args!("{label} no longer includes prog {}", oldest.info.id));
        }
        true
    }

    fn move_to(
        &mut self,
        program: Program,
        backend: &dyn Backend,
        taken: impl Fn(&TargetKind) -> bool,
    ) -> Result<ProgramId> {
        let (id, code) = (program.info.id, TargetKind::Program(program));
        // A pin can go back to a program that still has its probes.
        let known = self.predecessors.iter().position(|old| old.is_same(&code));
        let probes = if let Some(index) = known {
            self.predecessors.remove(index);
            self.probes.remove(index)
        } else {
            ensure!(!taken(&code), "prog {id} is another target already");
            ensure!(self.hook.is_some(), NeedsRestart("the first program could not be probed"));
            code.obstacle().map_or(Ok(()), |obstacle| Err(anyhow!("{obstacle}")))?;
            ensure!(
                backend.threads().is_some() || code.keeps_its_cpu(),
                NeedsRestart("it is of another type")
            );
            self.windows.callees |= code.has_callees()?;
            backend.attach(&code, self.slot)?
        };
        self.predecessors.push(mem::replace(&mut self.target.code, code));
        self.probes.push(probes);
        self.learn_arguments();
        (self.blind_spot, self.was_called) = (None, false);
        Ok(id)
    }
}
