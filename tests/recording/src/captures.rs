//! Recordings from real hardware. They are other people's, and not in this repository.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::{Kind, skip};

/// Gives nothing, and says so, if there is no folder of captures.
pub fn path(name: &str) -> Option<PathBuf> {
    let beside_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/captures");
    let folder = env::var_os("SPE_AGENT_CAPTURES").map_or_else(beside_checkout, PathBuf::from);
    if !folder.is_dir() {
        skip(format_args!("{name}: no captures in {}", folder.display()));
        return None;
    }
    Some(folder.join(name))
}

pub fn read(name: &str) -> Option<Vec<u8>> {
    path(name).map(|path| std::fs::read(path).unwrap())
}

/// The payloads of a `perf.data` file's AUXTRACE records, each with its CPU.
pub fn aux_payloads(file: &[u8]) -> Vec<(u32, &[u8])> {
    let word = |at: usize| u64::from_le_bytes(file[at..at + 8].try_into().unwrap()) as usize;
    let (mut at, end) = (word(40), word(40) + word(48));
    let mut payloads = Vec::new();
    while at < end {
        let (kind, mut size) = (word(at) & 0xffff_ffff, word(at) >> 48);
        if kind == Kind::Auxtrace as usize {
            payloads.push((word(at + 40) as u32, &file[at + size..][..word(at + 8)]));
            size += word(at + 8);
        }
        at += size;
    }
    payloads
}
