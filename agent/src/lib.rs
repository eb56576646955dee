//! The inside of the `spe-agent` command. This library is internal: the command line and its
//! outputs are the stable interface, and anything here may change in any release.
//!
//! Data flows one way: from `probe`, `perf` or `datafile`, through `spe`, `symbol` and `profile`,
//! to `output`. `session` drives that flow for a live run, and `replay` for a recording.

mod base;
#[doc(hidden)]
pub mod command;
mod datafile;
mod disassembly;
mod doctor;
mod event;
mod inventory;
mod output;
mod perf;
mod probe;
mod profile;
mod progress;
mod record;
mod replay;
mod serve;
mod session;
#[doc(hidden)]
pub mod spe;
mod symbol;
mod sys;
mod target;
mod top;

/// What the benchmarks drive.
#[doc(hidden)]
pub mod internals {
    pub use crate::{
        base::{Address, Cpu, CpuSet, Monotonic, Slot, Thread, Ticks},
        event::{Event, EventId, Modifiers, Unit},
        profile::*,
        spe::{Kind, Kinds},
        symbol::Location,
    };
}

/// What the fuzzers drive.
#[doc(hidden)]
pub mod fuzzed {
    pub use crate::{
        datafile::{Header, Input, Reader},
        output::{
            export::JsonLines,
            packets::PacketLines,
            report::{Format, Parts, Remarks, Report},
        },
        replay::{Counted, Exporter, Filter, Query, Recording, Row, SortKey, count, export},
        symbol::{Catalog, Search},
    };
}
