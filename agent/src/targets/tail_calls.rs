//! Finds the programs that can be reached by a tail call, which no probe sees.

use aya::maps::{MapType, loaded_maps};
use hashbrown::HashSet;
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::base::ProgramId;

/// The programs in any program array. Maps that vanish during the search are passed over.
pub fn tail_called_programs() -> HashSet<ProgramId> {
    let arrays = loaded_maps()
        .flatten()
        .filter(|map| matches!(map.map_type(), Ok(MapType::ProgramArray)))
        .filter_map(|map| MapHandle::from_map_id(map.id()).ok());
    let mut programs = HashSet::new();
    for array in arrays {
        programs.extend((0..array.max_entries()).filter_map(|index| {
            let id = array.lookup(&index.to_ne_bytes(), MapFlags::ANY).ok()??;
            Some(ProgramId(u32::from_ne_bytes(id.try_into().ok()?)))
        }));
    }
    programs
}
