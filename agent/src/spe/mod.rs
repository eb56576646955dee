//! Decodes Arm's Statistical Profiling Extension: packets, records and memory levels. Does no I/O.

mod decoder;
mod errata;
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
pub use level::{Midr, SourceTable};
pub use operation::{Access, BranchRole, ExecutionUnit, Operation, Vector};
pub use packet::{AddressKind, Events, LatencyKind, Packet, Packets, RawAddress};
pub use record::{Damage, Record, Records, boundary};
