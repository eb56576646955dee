//! Reads a file's code past its cache, which would otherwise keep all of it.

use std::ops::Range;

use crate::{base::Address, symbol::Binary};

const CHUNK: u64 = 1 << 20;
/// An instruction that starts in a chunk may end this far into the next.
const OVERLAP: u64 = 16;

pub fn read(binary: &Binary, Range { start, end }: Range<Address>) -> Option<Vec<u8>> {
    let offset = binary.offset_of(start)?;
    binary.read(offset..offset + (end.0 - start.0)).ok()
}

/// Gives all that `search` finds in the file's code, in the order of their addresses.
pub fn scan<T>(
    binary: &Binary,
    search: impl Fn((Address, &[u8])) -> Vec<T>,
    address_of: impl Fn(&T) -> Address,
) -> impl Iterator<Item = T> {
    let chunks = binary.code().flat_map(|code| {
        (code.start.0..code.end.0).step_by(CHUNK as usize).map(|start| (start, code.end.0))
    });
    chunks.flat_map(move |(start, end)| {
        let chunk = Address(start)..Address(end.min(start + CHUNK + OVERLAP));
        let mut found = search((chunk.start, &read(binary, chunk).unwrap_or_default()));
        found.retain(|it| address_of(it).0 < start + CHUNK);
        found
    })
}
