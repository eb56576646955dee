//! The probes of the accounting by CPU: one pair for each target.

use std::{os::fd::OwnedFd, sync::Arc};

use agent_common::{Features, Path, Settings};
use anyhow::Result;
use nix::errno::Errno;

use super::{Hook, Probes, rows::MapRows};
use crate::{
    base::Slot,
    sys::bpf::{Linked, ProgramKind, Traced},
    targets::Program,
};

pub struct Pairs {
    pub object: Linked,
    pub rows: Arc<MapRows>,
    pub features: Features,
    pub is_rotating: bool,
}

impl Pairs {
    pub fn attach(&self, target: &Program, slot: Slot) -> Result<Probes> {
        let load = |name, purpose| self.load(name, purpose, slot);
        Probes::on_trampoline(Hook::Program, Traced::of_program(target)?, Some(target), 0, load)
    }

    pub fn load(&self, name: &str, purpose: ProgramKind<'_>, slot: Slot) -> Result<OwnedFd, Errno> {
        let rows = &self.rows;
        let settings = Settings {
            features: self.features,
            slot: slot.0,
            rotating: self.is_rotating.into(),
            path: Path::of(self.features, self.is_rotating),
            slots: rows.slots,
            cpus: rows.count(),
            row_bytes: rows.row_bytes(),
        };
        self.object.load(name, purpose, &settings, Some(rows.starting_at(slot)))
    }
}
