//! Asks the kernel for the source lines of a loaded program.

use nix::errno::Errno;

use crate::{
    base::ProgramId,
    symbol::{BpfLines, BtfStrings, JitedLines},
    sys::bpf::{LineInfo, raw_btf},
};

impl BpfLines {
    /// Finds no lines if the program was loaded without any, or the kernel hides addresses.
    pub fn of_loaded(id: ProgramId) -> Result<Self, Errno> {
        let LineInfo { program, btf_id, starts, records } = LineInfo::of(id)?;
        let strings = if records.is_empty() { None } else { BtfStrings::of(&raw_btf(btf_id)?) };
        Ok(Self {
            jited: JitedLines::new(
                program.code,
                starts,
                records.chunks_exact(LineInfo::RECORD_SIZE),
            ),
            strings: strings.unwrap_or_default(),
        })
    }
}
