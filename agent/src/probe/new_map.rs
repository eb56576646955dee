//! Creates a map outside any BPF object.

use anyhow::Result;
use libbpf_rs::{MapHandle, MapType, libbpf_sys::bpf_map_create_opts};

/// Creates a map whose keys are `u32` indices.
pub(super) fn create_map(
    kind: MapType,
    name: &str,
    value_bytes: u32,
    entries: u32,
    map_flags: u32,
) -> Result<MapHandle> {
    let options = bpf_map_create_opts {
        sz: size_of::<bpf_map_create_opts>() as u64,
        map_flags,
        ..Default::default()
    };
    Ok(MapHandle::create(
        kind,
        Some(name),
        size_of::<u32>() as u32,
        value_bytes,
        entries,
        &options,
    )?)
}
