//! The metadata that follows a file's records, and precedes a pipe's.

use bytes::BufMut;

use crate::{
    BuildId,
    wire::{Kind, MISC_KERNEL, MISC_USER, pair, record, terminated, words},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    BuildIds = 2,
    Hostname = 3,
    OsRelease = 4,
    PerfVersion = 5,
    Architecture = 6,
    CpuCount = 7,
    CpuId = 9,
    CommandLine = 11,
    EventNames = 12,
    NumaTopology = 14,
    Groups = 17,
    AuxIndex = 18,
    Directory = 24,
    BpfPrograms = 25,
    BpfBtf = 26,
    Compression = 27,
}

pub fn text(text: &str) -> Vec<u8> {
    let size = (text.len() + 1).next_multiple_of(64);
    let mut bytes = (size as u32).to_le_bytes().to_vec();
    bytes.put_slice(text.as_bytes());
    bytes.resize(4 + size, 0);
    bytes
}

pub fn list(items: impl ExactSizeIterator<Item = Vec<u8>>) -> Vec<u8> {
    (items.len() as u32).to_le_bytes().into_iter().chain(items.flatten()).collect()
}

pub fn build_id(path: &str, BuildId(id): BuildId) -> Vec<u8> {
    const MISC_HAS_SIZE: u16 = 1 << 15;
    const HOST: i32 = -1;
    let mut body = HOST.to_le_bytes().to_vec();
    body.put_slice(&id);
    body.put_u32_le(id.len() as u32);
    body.extend(terminated(path.as_bytes()));
    let mode = if path == "[kernel.kallsyms]" { MISC_KERNEL } else { MISC_USER };
    record(Kind::BuildId, mode | MISC_HAS_SIZE, &body)
}

pub fn compression() -> Vec<u8> {
    let (version, zstd, level, ratio, ring_bytes) = (0, 1, 1, 4, 528_384_u32);
    let mut bytes = words(&[pair(version, zstd), pair(level, ratio)]);
    bytes.put_u32_le(ring_bytes);
    bytes
}
