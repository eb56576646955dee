//! Finds the programs that can be reached by a tail call, which no probe sees.

use hashbrown::HashSet;

use crate::{
    base::ProgramId,
    sys::bpf::{Map, MapType},
};

/// The programs in any program array. Maps that vanish during the search are passed over.
pub fn tail_called_programs() -> HashSet<ProgramId> {
    let maps = Map::ids().unwrap_or_default().into_iter().flat_map(Map::from_id);
    let mut programs = HashSet::new();
    for array in maps.filter(|map| map.kind() == MapType::ProgArray) {
        programs
            .extend((0..array.max_entries()).flat_map(|index| array.get(&index)).map(ProgramId));
    }
    programs
}
