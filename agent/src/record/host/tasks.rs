//! The processes that were there before the recording, from `/proc`.

use std::{fs, io};

use nix::libc;

use super::{BuildIds, MovedCode};
use crate::{
    base::Process,
    perfdata::Task,
    record::encode::{Mapping, Record, records},
    symbol::{Mapped, Maps, MapsLine},
};

pub fn all_processes() -> io::Result<Vec<Process>> {
    let names =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    Ok(names.filter_map(|name| name.parse().ok().map(Process)).collect())
}

/// Synthesizes a process's `COMM` and `MMAP2` records, without what vanishes meanwhile. The flag
/// says whether access to its mappings was denied.
pub fn describe(
    process: Process,
    with_data: bool,
    build_ids: &mut BuildIds,
    moved: &mut MovedCode,
) -> (Vec<Record>, bool) {
    let name = |thread| {
        let task = Task { process, thread };
        let name = fs::read(format!("/proc/{process}/task/{}/comm", task.thread.0)).ok()?;
        Some(records::name(task, name.strip_suffix(b"\n")?, false))
    };
    let mut records: Vec<_> = process.threads().into_iter().flatten().filter_map(name).collect();
    let maps = match Maps::of(process) {
        Ok(maps) => maps,
        Err(error) => return (records, error.kind() == io::ErrorKind::PermissionDenied),
    };
    for line in maps.restored_lines(if with_data { Mapped::All } else { Mapped::Code }) {
        let mut mapping = mapping(Task { process, thread: maps.thread }, &line);
        moved.notice(&mapping);
        build_ids.identify(&mut mapping);
        records.push(mapping.record());
    }
    (records, false)
}

/// Converts a line of `/proc/PID/maps` to the mapping that the kernel would have reported.
pub(super) fn mapping(task: Task, line: &MapsLine<'_>) -> Mapping {
    let allows = |letter, bit| if line.permissions.contains(letter) { bit } else { 0 };
    Mapping {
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
