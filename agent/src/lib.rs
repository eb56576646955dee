//! The inside of the `spe-agent` command. This library is internal: the command line and its
//! outputs are the stable interface, and anything here may change in any release.
//!
//! Data flows one way: from `probe`, `perf` or `perfdata`, through `spe`, `symbol` and `profile`,
//! into `model`, which `output` draws. `session` drives that flow for a live run, and `replay` for a recording.

mod base;
#[doc(hidden)]
pub mod command;
mod disassembly;
mod doctor;
mod event;
mod inventory;
mod model;
mod output;
mod perf;
mod perfdata;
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
mod targets;
mod top;

/// What the benchmarks drive.
#[doc(hidden)]
pub mod internals {
    pub use crate::{
        base::{Address, Cpu, CpuSet, Level, Monotonic, Slot, Thread, Ticks},
        event::Modifiers,
        model::*,
        profile::*,
        spe::{Kind, Kinds},
        symbol::LivePlace,
    };
}

/// What the fuzzers drive.
#[doc(hidden)]
pub mod fuzzed {
    pub use crate::{
        model::{
            Dimension,
            export::{ExportRow, Exporter},
        },
        output::{
            export::JsonLines,
            packets::PacketLines,
            report::{RecordingReport, Remarks, ReportFormat, ReportParts, ReportView},
        },
        perfdata::{Header, Input, Reader},
        replay::{Counted, Query, Recording, SampleFilter, count, export},
        symbol::{DsoLoader, SearchPaths},
    };
}
