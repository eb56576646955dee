//! Turns what `/proc` says of a mapping into what a recording says of it.

use nix::libc;

use crate::{perfdata::Task, record::encode::Mmap2, symbol::MapsLine};

/// Converts a line of `/proc/PID/maps` to the mapping that the kernel would have reported.
pub(super) fn mapping(task: Task, line: &MapsLine<'_>) -> Mmap2 {
    let allows = |letter, bit| if line.permissions.contains(letter) { bit } else { 0 };
    Mmap2 {
        task: Some(task),
        range: line.range.start.0..line.range.end.0,
        file_offset: line.file_offset,
        file: line.file,
        build_id: None,
        protection: allows('r', libc::PROT_READ)
            | allows('w', libc::PROT_WRITE)
            | allows('x', libc::PROT_EXEC),
        flags: allows('s', libc::MAP_SHARED) | allows('p', libc::MAP_PRIVATE),
        name: if line.name.is_empty() { b"//anon" } else { line.name }.into(),
    }
}
