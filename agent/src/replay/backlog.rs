//! Holds records and samples back until all that explains them has been read.
//!
//! The recorder empties its rings one after another, and calls that a round. A record of round R is
//! older than all that round R + 2 holds. So when R + 2 ends, whatever happened before the record has
//! been read, and so has whatever happened before that:
//!
//! ```text
//! round R        round R + 1                  round R + 2
//! the record     its mapping, at the latest   that process's exec, at the latest
//! ```

use std::{collections::VecDeque, mem};

use super::{
    Machine,
    piece::{WorkContent, WorkItem, pack_sample},
};
use crate::{
    base::Time,
    perfdata::{Chunk, Entry, Header, Sideband},
};

/// The size of a batch for each thread. Threads wait for one another after a batch.
const BATCH_BYTES: usize = 16 << 20;
const SAMPLES_PIECE_BYTES: usize = 128 << 10;
/// Pieces that hold more heap than this are spilled to a temporary file.
const MOST_HEAP_BYTES: usize = 8 << 20;
const BATCH_SIDEBAND: usize = 1 << 14;
/// With this many sideband records waiting, the recording seems to have no rounds, so the oldest
/// are applied anyway.
const MOST_SIDEBAND: usize = 1 << 18;

struct PendingPayload {
    piece: WorkItem,
    round: u64,
    offset: u64,
}

#[derive(Default)]
pub struct Backlog {
    /// Whether pieces wait for their sideband. If not, each is ripe (ready to walk) at once.
    waits: bool,
    pieces: VecDeque<PendingPayload>,
    /// How many of `pieces` are ripe, and their size.
    ripe: usize,
    ripe_bytes: usize,
    heap_bytes: usize,
    cannot_spill: bool,
    samples: Vec<u8>,
    sideband: Vec<(Time, Sideband)>,
    /// The length of `sideband` when the last round ended, or 0 if some has been taken since.
    fresh_sideband: usize,
    round: u64,
    offset: u64,
    latest: Time,
    latest_of_last_round: Time,
    /// All sideband up to this time has been read.
    complete_until: Time,
}

impl Backlog {
    pub fn new(waits: bool) -> Self {
        Self { waits, ..Self::default() }
    }

    pub fn add(&mut self, entry: Entry<'_>, header: &Header, offset: u64, machine: &mut Machine) {
        self.offset = offset;
        match entry {
            Entry::Spe(payload) => {
                self.push(
                    payload.bytes,
                    WorkContent::Spe { ring: payload.ring, written: self.latest },
                );
            }
            Entry::Sample(sampled) => {
                self.latest = self.latest.max(sampled.time.unwrap_or_default());
                pack_sample(&mut self.samples, &sampled, self.latest);
                if self.samples.len() >= SAMPLES_PIECE_BYTES {
                    self.push_samples();
                }
            }
            Entry::Sideband(time, sideband) => {
                // Without times, the order of the file is all there is.
                let time = time.unwrap_or(Time(self.latest.0.saturating_add(1)));
                self.latest = self.latest.max(time);
                match sideband {
                    // Switches are the bulk, and each CPU's come in order. Only SPE needs them.
                    Sideband::Switch(cpu, switch) if header.has_spe => {
                        // A command that keeps its CPU to the end leaves only the start of SPE.
                        let running = &mut machine.running;
                        running.has_switches =
                            running.has_switches || header.events.have_switches();
                        machine.switch(time, cpu, switch);
                    }
                    Sideband::Switch(..) => {}
                    _ => self.sideband.push((time, sideband)),
                }
            }
            Entry::Round => self.end_round(),
        }
        if self.heap_bytes > MOST_HEAP_BYTES && !self.is_due() && !self.cannot_spill {
            self.spill();
        }
    }

    fn push(&mut self, bytes: Chunk, content: WorkContent) {
        self.heap_bytes += bytes.heap_size();
        let piece = WorkItem { bytes, content };
        self.pieces.push_back(PendingPayload { piece, round: self.round, offset: self.offset });
        if !self.waits {
            self.ripen(u64::MAX);
        }
    }

    fn push_samples(&mut self) {
        if !self.samples.is_empty() {
            let bytes = self.samples.clone().into();
            self.samples.clear();
            self.push(bytes, WorkContent::Samples);
        }
    }

    fn end_round(&mut self) {
        self.complete_until = mem::replace(&mut self.latest_of_last_round, self.latest);
        self.fresh_sideband = self.sideband.len();
        self.ripen(self.round.saturating_sub(1));
        self.round += 1;
    }

    fn ripen(&mut self, before_round: u64) {
        while let Some(next) = self.pieces.get(self.ripe).filter(|next| next.round < before_round) {
            self.ripe_bytes += next.piece.bytes.len();
            self.ripe += 1;
        }
    }

    /// Nothing more will come, so everything is ripe.
    pub fn close(&mut self) {
        self.push_samples();
        self.ripen(u64::MAX);
        self.complete_until = Time::MAX;
    }

    /// Without room for a temporary file, the pieces stay where they are.
    fn spill(&mut self) {
        let chunks = self.pieces.iter_mut().map(|waiting| &mut waiting.piece.bytes);
        match Chunk::spill(&mut chunks.filter(|chunk| chunk.heap_size() > 0).collect::<Vec<_>>()) {
            Ok(()) => self.heap_bytes = 0,
            Err(_) => self.cannot_spill = true,
        }
    }

    pub fn is_due(&self) -> bool {
        self.ripe_bytes >= batch_bytes()
            || self.ripe > 0 && self.heap_bytes > MOST_HEAP_BYTES
            || self.fresh_sideband >= BATCH_SIDEBAND
            || self.sideband.len() >= MOST_SIDEBAND
    }

    /// Takes the sideband records that can be applied now, in order of time.
    pub fn take_ripe_sideband(&mut self) -> impl Iterator<Item = (Time, Sideband)> {
        self.fresh_sideband = 0;
        self.sideband.sort_by_key(|(time, _)| *time);
        let ripe = self.sideband.partition_point(|(time, _)| *time <= self.complete_until);
        let overdue = self.sideband.len().saturating_sub(MOST_SIDEBAND / 2);
        self.sideband.drain(..ripe.max(overdue))
    }

    /// Some ripe pieces, and the offset at which the last was read.
    pub fn take_batch(&mut self) -> Option<(Vec<WorkItem>, u64)> {
        let (mut batch, mut bytes, mut offset) = (Vec::new(), 0, None);
        while self.ripe > 0 && bytes < 2 * batch_bytes() {
            let waiting = self.pieces.pop_front()?;
            self.ripe -= 1;
            self.heap_bytes -= waiting.piece.bytes.heap_size();
            bytes += waiting.piece.bytes.len();
            offset = Some(waiting.offset);
            batch.push(waiting.piece);
        }
        self.ripe_bytes -= bytes;
        Some((batch, offset?))
    }
}

fn batch_bytes() -> usize {
    BATCH_BYTES * rayon::current_num_threads()
}
