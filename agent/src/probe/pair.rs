//! The probes of the accounting by CPU: one pair for each target.

use agent_common::{Features, Path, Settings};
use anyhow::Result;

use super::{Hook, Probes, object::Linked, rows::Rows, sys::Traced};
use crate::target::{Program, Slot};

pub struct Pairs {
    pub object: Linked,
    pub features: Features,
    pub is_rotating: bool,
}

impl Pairs {
    pub fn attach(&self, target: &Program, slot: Slot, rows: &Rows) -> Result<Probes> {
        let settings = Settings {
            features: self.features,
            slot: slot.0,
            rotating: self.is_rotating.into(),
            path: Path::of(self.features, self.is_rotating),
            cpus: rows.count(),
            row_bytes: rows.row_bytes(),
        };
        let load = |name, purpose| self.object.load(name, purpose, &settings, Some(rows.map(slot)));
        Probes::on_trampoline(Hook::Program, Traced::of_program(target)?, Some(target), 0, load)
    }
}
