//! Finds a target again after its owner has reloaded it.

use std::{os::fd::AsFd, path::PathBuf};

use anyhow::Result;

use super::{Pattern, Program, subprogram};
use crate::{
    base::ProgramId,
    sys::bpf::{ProgramInfo, open_pinned, program_ids_after},
};

#[derive(Clone)]
pub struct ReloadTracker {
    trail: Trail,
    /// The subprogram's name. `None` for the main function, whose name may change on a reload.
    subprogram: Option<Pattern>,
    force: bool,
}

#[derive(Clone)]
pub(super) enum Trail {
    /// Ids grow in order of loading, so a successor has an id above `highest`.
    Name {
        name: Pattern,
        highest: ProgramId,
    },
    Pin {
        path: PathBuf,
        held: ProgramId,
    },
}

impl ReloadTracker {
    #[cfg(test)]
    pub fn by_name(current: &Program) -> Self {
        let name = Pattern::Exact(current.label.name.clone());
        Self::new(Trail::Name { name, highest: current.info.id }, current)
    }

    pub(super) fn new(trail: Trail, current: &Program) -> Self {
        let subprogram =
            current.is_subprogram().then(|| Pattern::Exact(current.label.name.clone()));
        Self { trail, subprogram, force: current.is_forced }
    }

    pub fn goes_by_name(&self) -> bool {
        matches!(self.trail, Trail::Name { .. })
    }

    /// Returns the same function in the program that has taken over since the last call, if any. An
    /// unusable successor is reported as an error once, and later calls skip it.
    pub fn poll(&mut self) -> Result<Option<Program>> {
        let Some(mut program) = self.trail.advance()? else { return Ok(None) };
        program.is_forced = self.force;
        let Some(name) = &self.subprogram else { return Ok(Some(program)) };
        let found = subprogram::open(&program, name, self.force)?.into_iter().next();
        found.map(Some).ok_or_else(|| subprogram::not_found(&program, name))
    }
}

impl Trail {
    fn advance(&mut self) -> Result<Option<Program>> {
        match self {
            Self::Name { name, highest } => {
                let mut newest = None;
                for id in program_ids_after(*highest) {
                    *highest = id;
                    newest = Program::from_id(id)?.filter(|new| new.is_named(name)).or(newest);
                }
                Ok(newest)
            }
            Self::Pin { path, held } => {
                // An owner may unpin the old program before it pins the new one.
                let Ok(fd) = open_pinned(path) else { return Ok(None) };
                let id = ProgramInfo::id_of(fd.as_fd())?;
                if std::mem::replace(held, id) == id {
                    return Ok(None);
                }
                Program::from_fd(fd).map(Some)
            }
        }
    }
}
