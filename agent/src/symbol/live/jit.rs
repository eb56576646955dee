//! Names the code of running JIT compilers, from the maps that they write for perf.

use std::{
    fs::File,
    ops::Range,
    time::{Duration, Instant},
};

use hashbrown::{HashMap, HashSet};

use crate::{
    base::{Address, Process},
    symbol::{
        perf_map::{self, GrowingMap},
        table::SymbolTable,
    },
};

/// The agent shares the host with these processes, so it reads only this much of all their maps.
const MOST_BYTES: u64 = 32 << 20;
/// Each map takes a descriptor.
const MOST_MAPS: usize = 32;
/// A process without a map may yet begin one.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const MOST_WITHOUT_MAP: usize = 4096;

#[derive(Default)]
pub struct JitMaps {
    /// The files stay open, because a container's `/tmp` cannot be reached once its process has ended.
    maps: HashMap<Process, (File, GrowingMap)>,
    /// The processes that were searched in vain since `retried`.
    without_map: HashSet<Process>,
    retried: Option<Instant>,
}

impl JitMaps {
    /// Opens the map of a process that runs anonymous code, if it has one and there is room.
    pub fn note(&mut self, process: Process) {
        if self.maps.contains_key(&process) || self.without_map.contains(&process) {
            return;
        }
        if let Some(file) = perf_map::open_of(process).filter(|_| self.make_room()) {
            self.maps.insert(process, (file, GrowingMap::default()));
            return;
        }
        if self.without_map.len() >= MOST_WITHOUT_MAP {
            self.without_map.clear();
        }
        self.without_map.insert(process);
    }

    /// To be called between batches of samples, which spares each sample a reading of the clock.
    pub fn allow_retries(&mut self) {
        if self.retried.is_none_or(|retried| retried.elapsed() >= RETRY_AFTER) {
            self.without_map.clear();
            self.retried = Some(Instant::now());
        }
    }

    /// Drops what is known of an earlier process that had this id.
    pub fn forget(&mut self, process: Process) {
        self.maps.remove(&process);
    }

    pub fn function_at(&mut self, process: Process, address: Address) -> Option<String> {
        let table = self.table_of(process)?;
        table.find(address.0).map(|function| table.name(function))
    }

    pub fn extent_at(&mut self, process: Process, address: Address) -> Option<Range<Address>> {
        let table = self.table_of(process)?;
        let function = table.find(address.0)?;
        let start = table.start(function);
        Some(Address(start)..Address(start.saturating_add(table.size(function))))
    }

    fn table_of(&mut self, process: Process) -> Option<&SymbolTable> {
        self.note(process);
        let of_others = self.bytes() - self.maps.get(&process)?.1.length;
        let (file, map) = self.maps.get_mut(&process)?;
        map.update(file, MOST_BYTES.saturating_sub(of_others)).ok()?;
        Some(&map.table)
    }

    /// Ended processes give way only to a new one, since their samples may still await names.
    fn make_room(&mut self) -> bool {
        if self.maps.len() >= MOST_MAPS || self.bytes() > MOST_BYTES / 2 {
            self.maps.retain(|process, _| process.is_alive());
        }
        self.maps.len() < MOST_MAPS
    }

    fn bytes(&self) -> u64 {
        self.maps.values().map(|(_, map)| map.length).sum()
    }
}

#[test]
fn a_link_is_no_map_and_a_map_outlives_its_process() {
    use std::{fs, io::Write, os::unix::fs::symlink, process::Command};

    let mut child = Command::new("sleep").arg("1000").spawn().unwrap();
    let (process, mut other) = (Process(child.id()), tempfile::NamedTempFile::new().unwrap());
    let path = format!("/tmp/perf-{process}.map");
    writeln!(other, "1000 10 secret").unwrap();
    _ = fs::remove_file(&path);
    symlink(other.path(), &path).unwrap();
    let through_link = JitMaps::default().function_at(process, Address(0x1000));

    fs::remove_file(&path).unwrap();
    let (mut map, mut maps) = (File::create_new(&path).unwrap(), JitMaps::default());
    maps.note(process);
    child.kill().and_then(|()| child.wait()).unwrap();
    writeln!(map, "1000 10 last").and_then(|()| fs::remove_file(&path)).unwrap();
    assert_eq!(through_link, None);
    assert_eq!(maps.function_at(process, Address(0x1000)).as_deref(), Some("last"));
    maps.forget(process);
    assert_eq!(maps.function_at(process, Address(0x1000)), None);
}
