//! The `bpf` system call, and what the kernel says of programs and types.

mod btf;
mod calls;
mod info;

pub use btf::{BtfFunction, KernelBtf, raw_btf};
pub use calls::*;
pub use info::{ProgramInfo, Runs, counts, missed_hits, program_ids_after, query};
use libbpf_rs::{PrintCallback, PrintLevel};
use nix::errno::Errno;

/// Shows libbpf's messages, the verifier's log among them, or hides them.
pub fn show_log(shown: bool) {
    let print: PrintCallback = |_, message| log::info!("{}", message.trim_end());
    libbpf_rs::set_print(shown.then_some((PrintLevel::Info, print)));
}

/// Takes the errno of a libbpf call that has just returned, as its error keeps only a rough kind.
pub fn with_errno<T>(result: libbpf_rs::Result<T>) -> Result<T, Errno> {
    let errno = Errno::last();
    result.map_err(|_| errno)
}
