//! Finds what a sample has read or written.

use crate::{
    model::Gap,
    perfdata::Mode,
    profile::Sample,
    replay::{
        ReplayContext,
        locator::Locator,
        mapping::{DataMappingIndex, DsoIndex},
    },
    symbol::{Datum, Unknown, VariableIndex},
};

/// A [`Datum`] that is cheap to find and to compare.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum DataSite {
    Variable(DsoIndex, VariableIndex),
    Mapping(DataMappingIndex),
    Kernel,
}

impl DataSite {
    /// `sample` must be the one that `locator` admitted last.
    pub fn of(
        context: ReplayContext<'_>,
        locator: &mut Locator,
        sample: &Sample<'_>,
    ) -> Result<Self, Gap> {
        let address = sample.data_address.ok_or(Gap::NoAddress)?;
        let mode = sample.mode_of(address);
        // A library is first mapped whole, as code. That record alone would misplace its data.
        let data_mappings = context.machine.data_mappings.as_ref();
        let data_mappings = data_mappings
            .filter(|it| it.has_data || mode != Mode::User)
            .ok_or(Gap::NoDataMappings)?;
        let variable =
            |file, place| Some(Self::Variable(file, context.variables(file).find(place)?));
        let index = locator
            .mapping(context, sample, address, mode)
            .map_or(DataMappingIndex::NONE, |it| it.data);
        match data_mappings.get(index) {
            Some(data_mapping) => Ok(data_mapping
                .image
                .and_then(|(file, bias)| variable(file, address.0.wrapping_add(bias)))
                .unwrap_or(Self::Mapping(index))),
            None if mode == Mode::Kernel => Ok(context
                .machine
                .kernel
                .and_then(|file| variable(file, address.0))
                .unwrap_or(Self::Kernel)),
            None => Err(Unknown::Unmapped.into()),
        }
    }

    pub fn datum(self, context: ReplayContext<'_>) -> Datum {
        match self {
            Self::Variable(file, variable) => {
                // Loading the functions is what notes whether a build id vouches for the file.
                context.functions(file);
                let is_kernel = context.machine.kernel == Some(file);
                let owner = if is_kernel { "kernel" } else { context.machine.files.name(file) };
                Datum::Variable {
                    name: context.variables(file).name(variable),
                    owner: owner.into(),
                }
            }
            Self::Mapping(index) => {
                let data_mapping = context
                    .machine
                    .data_mappings
                    .as_ref()
                    .and_then(|data_mappings| data_mappings.get(index));
                data_mapping.map_or(Datum::Unknown, |data_mapping| data_mapping.datum.clone())
            }
            Self::Kernel => Datum::Kernel,
        }
    }
}
