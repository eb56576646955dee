//! The probes of the accounting by CPU: one pair for each target.

use agent_common::{Features, Settings};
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
        let features @ Features { windows, sampled, steered, histogram, .. } = self.features;
        let settings = Settings {
            features,
            slot: slot.0,
            rotating: self.is_rotating.into(),
            lean: (!self.is_rotating && windows | sampled | histogram == 0).into(),
            quick: (sampled != 0 && windows | steered == 0).into(),
            cpus: rows.count(),
            row_bytes: rows.row_bytes(),
        };
        let load = |name, purpose| self.object.load(name, purpose, &settings, Some(rows.map(slot)));
        Probes::on_trampoline(Hook::Program, Traced::of_program(target)?, Some(target), 0, load)
    }
}
