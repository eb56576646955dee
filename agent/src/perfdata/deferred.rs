//! Completes the call chains of `--call-graph fp,defer`.
//!
//! Such a sample ends its chain with a cookie. The kernel writes the user frames in a record of their
//! own, when the thread returns to user space.

use std::mem;

use hashbrown::HashMap;
use perf_event_open_sys::bindings::PERF_CONTEXT_USER;

use super::sample_record::Deferral;

/// With this many bytes of samples waiting, they go on without their user frames.
const MOST_WAITING_BYTES: usize = 16 << 20;
/// Bounds a round's frames, in a recording that has no rounds.
const MOST_CHAINS: usize = 1 << 14;

#[derive(Default)]
pub struct DeferredChains {
    /// The records of the samples that lack their frames, by cookie.
    waiting: HashMap<u64, Vec<(Deferral, Vec<u8>)>>,
    waiting_bytes: usize,
    /// The frames of this round and of the last. A thread that changes its CPU can have them written
    /// before its sample.
    recent: [HashMap<u64, Vec<u8>>; 2],
    /// How many samples have gone on without their frames.
    pub incomplete: u64,
}

impl DeferredChains {
    /// Takes a sample's record, and returns those that can go on.
    pub fn add_sample(&mut self, record: &[u8], deferral: Deferral) -> Vec<Vec<u8>> {
        if let Some(frames) = self.recent.iter().find_map(|round| round.get(&deferral.cookie)) {
            return vec![completed(record, deferral, frames)];
        }
        self.waiting.entry(deferral.cookie).or_default().push((deferral, record.to_vec()));
        self.waiting_bytes += record.len();
        if self.waiting_bytes > MOST_WAITING_BYTES { self.give_up() } else { Vec::new() }
    }

    /// Returns the records of the samples that `frames` complete.
    pub fn add_frames(&mut self, cookie: u64, frames: &[u8]) -> Vec<Vec<u8>> {
        if self.recent[0].len() >= MOST_CHAINS {
            self.end_round();
        }
        self.recent[0].insert(cookie, frames.to_vec());
        let waiting = self.waiting.remove(&cookie).unwrap_or_default();
        self.waiting_bytes -= waiting.iter().map(|(_, record)| record.len()).sum::<usize>();
        waiting.iter().map(|(deferral, record)| completed(record, *deferral, frames)).collect()
    }

    pub fn end_round(&mut self) {
        self.recent[1] = mem::take(&mut self.recent[0]);
    }

    /// Returns the records of all samples that still wait, with the kernel's frames alone.
    pub fn give_up(&mut self) -> Vec<Vec<u8>> {
        let mut waiting: Vec<_> = self.waiting.drain().collect();
        waiting.sort_by_key(|&(cookie, _)| cookie);
        let records = waiting.iter().flat_map(|(_, samples)| samples);
        let records: Vec<_> = records.map(|(it, record)| completed(record, *it, &[])).collect();
        (self.waiting_bytes, self.incomplete) = (0, self.incomplete + records.len() as u64);
        records
    }
}

/// The record with `frames` in place of its cookie, as far as a record's size has room for them.
fn completed(
    record: &[u8],
    Deferral { length_at, end, order, .. }: Deferral,
    frames: &[u8],
) -> Vec<u8> {
    let room = (usize::from(u16::MAX) - record.len()) / 8 * 8;
    let (frames, marker) =
        (&frames[..frames.len().min(room)], order.arrange(PERF_CONTEXT_USER.to_le_bytes()));
    let mut whole = [&record[..end], &marker, frames, &record[end + 16..]].concat();
    let (size, length) = (whole.len() as u16, ((end - length_at + frames.len()) / 8) as u64);
    whole[6..8].copy_from_slice(&order.arrange(size.to_le_bytes()));
    whole[length_at..][..8].copy_from_slice(&order.arrange(length.to_le_bytes()));
    whole
}
