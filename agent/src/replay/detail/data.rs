//! Finds what a hit has read or written.

use super::Gap;
use crate::{
    datafile::Mode,
    replay::{Stage, files::FileIndex, holders::HolderIndex, locator::Locator, walker::Hit},
    symbol::{Datum, Unknown, VariableIndex},
};

/// A [`Datum`] that is cheap to find and to compare.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum DataSite {
    Variable(FileIndex, VariableIndex),
    Holder(HolderIndex),
    Kernel,
}

impl DataSite {
    /// For the hit that `locator` has last admitted.
    pub fn of(stage: Stage<'_>, locator: &mut Locator, hit: &Hit<'_>) -> Result<Self, Gap> {
        let address = hit.data_address.ok_or(Gap::NoAddress)?;
        let mode = if hit.mode == Mode::Foreign { hit.mode } else { Mode::of_address(address) };
        // A library is first mapped whole, as code. Alone, that would give its data wrong places.
        let holders = stage.scene.holders.as_ref();
        let holders =
            holders.filter(|it| it.has_data || mode != Mode::User).ok_or(Gap::NoDataMappings)?;
        let variable = |file, place| Some(Self::Variable(file, stage.variables(file).find(place)?));
        let index =
            locator.mapping(stage, hit, address, mode).map_or(HolderIndex::NONE, |it| it.holder);
        match holders.get(index) {
            Some(holder) => Ok(holder
                .image
                .and_then(|(file, bias)| variable(file, address.0.wrapping_add(bias)))
                .unwrap_or(Self::Holder(index))),
            None if mode == Mode::Kernel => Ok(stage
                .scene
                .kernel
                .and_then(|file| variable(file, address.0))
                .unwrap_or(Self::Kernel)),
            None => Err(Unknown::Unmapped.into()),
        }
    }

    pub fn datum(self, stage: Stage<'_>) -> Datum {
        match self {
            Self::Variable(file, variable) => {
                // This is what finds out whether a build id vouches for the file.
                stage.functions(file);
                let is_kernel = stage.scene.kernel == Some(file);
                let owner = if is_kernel { "kernel" } else { stage.scene.files.name(file) };
                Datum::Variable { name: stage.variables(file).name(variable), owner: owner.into() }
            }
            Self::Holder(index) => {
                let holder = stage.scene.holders.as_ref().and_then(|holders| holders.get(index));
                holder.map_or(Datum::Unknown, |holder| holder.datum.clone())
            }
            Self::Kernel => Datum::Kernel,
        }
    }
}
