//! The `bpf` system call, and what the kernel says of programs, maps, links and types.
//!
//! No other module names aya or libbpf. Of their types, only the kernel's own enums and the layout
//! of `bpf_prog_info` leave this one.

mod assembler;
mod btf;
mod calls;
mod description;
mod event_query;
mod functions;
mod info;
mod link;
mod map;
mod object;
mod peek;
mod probe_log;
mod refusal;
mod run_counter;
mod structures;
mod trampoline;

pub use aya::include_bytes_aligned;
pub use btf::{BtfFunction, KernelBtf, raw_btf};
pub use calls::{
    ProgramKind, Traced, UprobeSet, hold_statistics_on, link_breakpoint, link_traced,
    link_tracepoint, test_filter, test_run, test_run_on,
};
pub use description::{LineInfo, ProgramDescription};
pub use event_query::probe_behind;
pub use functions::BpfFunction;
pub use info::{
    PinError, ProgramInfo, Runs, open_pinned, open_program, program_ids, program_ids_after,
};
pub use libbpf_rs::{MapType, ProgramType, libbpf_sys::bpf_prog_info};
use libbpf_rs::{PrintCallback, PrintLevel};
pub use link::{LinkId, LinkLookup, LinkTarget, missed_hits};
pub use map::{Array, Map, RingBuffer, padded, possible_cpus};
pub use object::{GlobalsLayout, Linked, Unlinked};
pub use peek::Peek;
pub use probe_log::ProbeLog;
pub use refusal::explained;
pub use run_counter::RunCounter;
pub use structures::{KernelType, Vmlinux};
pub use trampoline::saved_arguments;

/// Shows libbpf's messages, the verifier's log among them, or hides them.
pub fn show_log(shown: bool) {
    let print: PrintCallback = |_, message| log::info!("{}", message.trim_end());
    libbpf_rs::set_print(shown.then_some((PrintLevel::Info, print)));
}

/// Hides the verifier's log of a refusal that is expected on some kernels.
pub fn quietly<T>(attempt: impl FnOnce() -> T) -> T {
    let print = libbpf_rs::set_print(None);
    let result = attempt();
    libbpf_rs::set_print(print);
    result
}
