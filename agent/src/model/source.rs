//! What a live run takes its samples from.

use serde::{Deserialize, Serialize};

use crate::event::Unit;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Display, Serialize, Deserialize,
)]
pub enum SampleSource {
    #[default]
    #[display("SPE")]
    Spe,
    #[display("PEBS")]
    Pebs,
    #[display("IBS")]
    Ibs,
    #[display("cycles")]
    Cycles,
    #[display("cpu-clock")]
    Timer,
}

impl SampleSource {
    /// The best comes first.
    pub const ALL: [Self; 5] = [Self::Spe, Self::Pebs, Self::Ibs, Self::Cycles, Self::Timer];

    /// Whether a sample is one operation, with a load's level. Otherwise it stands for some time.
    pub fn has_levels(self) -> bool {
        matches!(self, Self::Spe | Self::Pebs | Self::Ibs)
    }

    /// Whether it samples with an ordinary interrupt, and so never inside the handler of another.
    pub fn is_maskable(self) -> bool {
        self == Self::Timer || self == Self::Cycles && cfg!(target_arch = "aarch64")
    }

    /// The unit of the time that a sample stands for.
    pub fn unit(self) -> Unit {
        let name = if self == Self::Timer { "ns" } else { "cycles" };
        Unit::Scaled { name: name.to_owned(), scale: 1.0 }
    }
}
