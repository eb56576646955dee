//! The loaded BPF programs: their functions, their source lines and their maps.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use anyhow::Result;
use hashbrown::{HashMap, HashSet};

use crate::{
    base::{ProgramId, Time},
    probe::{self, BpfMapRange},
    record::encode::{PerfRecord, RecordView, records},
    symbol::Kallsyms,
    sys::bpf::{self, ProgramDescription},
    targets::OWN_PREFIX,
};

/// No ring is drained during a search for maps, so the next waits this many times its duration.
const REST: u32 = 10;
/// How many unloaded programs are kept, since a snapshot may still have samples of them.
const MOST_UNLOADED: usize = 1024;

pub struct LoadedProgram {
    pub description: ProgramDescription,
    pub btf: Option<Arc<[u8]>>,
}

#[derive(Default)]
pub struct Bpf {
    programs: HashMap<u32, Arc<LoadedProgram>>,
    /// The ids of unloaded programs, oldest first.
    unloaded: VecDeque<u32>,
    /// The result of the last search for maps. `None` if none has succeeded.
    maps: Option<Vec<BpfMapRange>>,
    /// The time of the first program load since the last search for maps.
    maps_stale_since: Option<Time>,
    latest: Time,
    rests_until: Option<Instant>,
}

impl Bpf {
    /// Synthesizes `KSYMBOL` and `BPF_EVENT` records for what is loaded now.
    pub fn survey(&mut self, kallsyms: &str) -> Vec<PerfRecord> {
        let loaded: Vec<_> =
            bpf::program_ids_after(ProgramId(0)).filter_map(|id| self.learn(id)).collect();
        let programs = || loaded.iter().map(|it| &it.description.program);
        let code: Vec<_> = programs().flat_map(|program| program.code.clone()).collect();
        let listed: String =
            kallsyms.split_inclusive('\n').filter(|it| it.ends_with("[bpf]\n")).collect();
        let symbols =
            Kallsyms::read_code(listed.as_bytes()).unwrap_or_default().with_bpf_code(&code);
        let mut records: Vec<_> = symbols
            .functions()
            .map(|symbol| records::bpf_symbol(&symbol.range, symbol.name))
            .collect();
        for program in programs() {
            // `net.core.bpf_jit_kallsyms` can keep programs out of kallsyms.
            let name = format!("bpf_prog_{:016x}_{}", program.tag, program.name);
            let unlisted =
                program.code.iter().filter(|code| symbols.function_at(code.start).is_none());
            records.extend(unlisted.map(|code| records::bpf_symbol(code, &name)));
            records.push(records::bpf_program(program.id.0, program.tag));
        }
        records
    }

    /// Returns records for the maps that are new since the last search.
    pub fn search_maps(&mut self) -> Result<Vec<PerfRecord>> {
        let key = |piece: &BpfMapRange| (piece.id, piece.range.clone());
        let found = probe::map_ranges()?;
        let known: HashSet<_> = self.maps.iter().flatten().map(key).collect();
        let new = self.maps.insert(found).iter().filter(|piece| !known.contains(&key(piece)));
        Ok(new.map(|piece| records::bpf_map(&piece.range, &piece.name)).collect())
    }

    /// Tracks program loads and unloads. Must see each of the kernel's records.
    pub fn notice(&mut self, record: RecordView<'_>) {
        self.latest = self.latest.max(record.time());
        self.unloaded.extend(record.unloaded_program());
        for id in self.unloaded.drain(..self.unloaded.len().saturating_sub(MOST_UNLOADED)) {
            self.programs.remove(&id);
        }
        let program = record.loaded_program().and_then(|id| self.learn(ProgramId(id)));
        // A search loads a program itself, and two recorders must not keep each other searching.
        if program.is_some_and(|it| !it.description.program.name.starts_with(OWN_PREFIX)) {
            self.maps_stale_since.get_or_insert(record.time());
        }
    }

    /// Records for new maps, if a program has been loaded and the last search is long enough ago.
    pub fn new_maps(&mut self) -> Vec<PerfRecord> {
        let Some(since) = self.maps_stale_since.take().filter(|_| self.maps.is_some()) else {
            return Vec::new();
        };
        let start = Instant::now();
        if self.rests_until.is_some_and(|end| start < end) {
            // A record must not be much older than those that were written before it.
            self.maps_stale_since = Some(self.latest);
            return Vec::new();
        }
        let records = self.search_maps().unwrap_or_default();
        self.rests_until = Some(Instant::now() + REST * start.elapsed());
        records.into_iter().map(|record| record.at(since)).collect()
    }

    /// Reads and stores a program's description. `None` if it is unloaded, or access is denied.
    fn learn(&mut self, id: ProgramId) -> Option<Arc<LoadedProgram>> {
        let description = ProgramDescription::of(id).ok()?;
        let btf_id = description.btf_id;
        let sibling = self.programs.values().find(|other| other.description.btf_id == btf_id);
        let btf =
            sibling.map_or_else(|| bpf::raw_btf(btf_id).ok().map(Arc::from), |it| it.btf.clone());
        let program = Arc::new(LoadedProgram { description, btf });
        self.programs.insert(id.0, Arc::clone(&program));
        Some(program)
    }

    pub fn program(&self, id: u32) -> Option<&Arc<LoadedProgram>> {
        self.programs.get(&id)
    }

    /// Forgets the programs that the current file does not refer to. Call only after the whole
    /// history has been written to that file.
    pub fn forget_unused(&mut self) {
        self.programs.retain(|_, program| Arc::strong_count(program) > 1);
    }
}
