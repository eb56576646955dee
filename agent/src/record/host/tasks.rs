//! The processes that were there before the recording, from `/proc`.

use std::{fs, io};

use super::{BuildIds, MovedCode, maps_line::mapping};
use crate::{
    base::Process,
    perfdata::Task,
    record::encode::{PerfRecord, records},
    symbol::{MappingFilter, ProcMaps},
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
) -> (Vec<PerfRecord>, bool) {
    let name = |thread| {
        let task = Task { process, thread };
        let name = fs::read(format!("/proc/{process}/task/{}/comm", task.thread.0)).ok()?;
        Some(records::name(task, name.strip_suffix(b"\n")?, false))
    };
    let mut records: Vec<_> = process.threads().into_iter().flatten().filter_map(name).collect();
    let maps = match ProcMaps::of(process) {
        Ok(maps) => maps,
        Err(error) => return (records, error.kind() == io::ErrorKind::PermissionDenied),
    };
    for line in
        maps.restored_lines(if with_data { MappingFilter::All } else { MappingFilter::Code })
    {
        let mut mapping = mapping(Task { process, thread: maps.thread }, &line);
        moved.notice(&mapping);
        build_ids.identify(&mut mapping);
        records.push(mapping.record());
    }
    (records, false)
}
