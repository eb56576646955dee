//! Decodes Arm's Statistical Profiling Extension: packets, records and memory levels. Pure.

mod decoder;
mod kind;
mod layout;
mod level;
mod operation;
mod packet;
mod record;
#[cfg(test)]
mod tests;

pub use decoder::Decoder;
pub use kind::{Kind, Kinds};
pub use level::{Level, Midr, SourceTable};
pub use operation::{Access, BranchRole, Operation, Unit, Vector};
pub use packet::{AddressKind, Events, LatencyKind, Packet, Packets, RawAddress};
pub use record::{Damage, Record, Records, boundary};

/// A virtual address in its canonical form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

impl Address {
    pub fn is_kernel(self) -> bool {
        self.0 >> 63 == 1
    }
}

/// A reading of the generic timer, which stamps the records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

/// A thread, as numbered in the initial PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread(pub u32);
