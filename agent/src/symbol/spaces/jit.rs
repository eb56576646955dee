//! Names the code of running JIT compilers, from the maps that they write for perf.

use std::path::{Path, PathBuf};

use hashbrown::HashMap;

use crate::{
    base::{Address, Process},
    symbol::{elf::confined_to, perf_map::PerfMap},
    sys::proc,
};

/// The agent shares the host with these processes, so it holds only this much of all their maps.
const MOST_BYTES: u64 = 32 << 20;
const MOST_PROCESSES: usize = 1024;

#[derive(Default)]
pub struct JitMaps(HashMap<Process, (PathBuf, PerfMap)>);

impl JitMaps {
    /// `None` also if the map is too large, since its unread lines may replace the earlier ones.
    pub fn function_at(&mut self, process: Process, address: Address) -> Option<String> {
        if !self.0.contains_key(&process) {
            let held: u64 = self.0.values().map(|(_, map)| map.size.min(MOST_BYTES)).sum();
            if held > MOST_BYTES || self.0.len() >= MOST_PROCESSES {
                self.0.clear();
            }
        }
        let (path, map) =
            self.0.entry(process).or_insert_with(|| (path_of(process), PerfMap::default()));
        // A container's map cannot be reached once its process has ended, and what was read holds.
        _ = map.update(path, MOST_BYTES);
        let function = map.table.find(address.0).filter(|_| map.size <= MOST_BYTES)?;
        Some(map.table.name(function))
    }
}

/// A process in a container writes to its own `/tmp`, under the id that it has there.
fn path_of(process: Process) -> PathBuf {
    let named = |id: Process| PathBuf::from(format!("/tmp/perf-{id}.map"));
    let within = |id| confined_to(Path::new(&format!("/proc/{process}/root")), &named(id));
    proc::innermost_id(process).and_then(within).unwrap_or_else(|| named(process))
}
