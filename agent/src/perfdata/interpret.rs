//! Handles each record according to its type.

use std::ops::Range;

use anyhow::Result;
use hashbrown::HashMap;
use perf_event_open_sys::bindings as abi;

use super::{
    Entry, Header, SampleEntry, SampleRecord, Sideband, Trouble,
    attr::Attr,
    aux::{Announcement, Cutter},
    deferred::DeferredChains,
    entry::OnEntry,
    fields::{Fields, RecordHeader},
    spe_setup::{self, Conversion},
};

/// The kinds of record that perf adds to the kernel's.
pub mod kind {
    pub const ATTR: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE_INFO: u32 = 70;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const TIME_CONV: u32 = 79;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

const TRACING_DATA_SIZE: usize = 16;
const UPDATE_OF_NAME: u64 = 2;
/// The names of the kinds of AUX data, indexed by the type in `AUXTRACE_INFO`.
const AUX_KINDS: [&str; 8] = [
    "unknown",
    "Intel PT",
    "Intel BTS",
    "CoreSight",
    "Arm SPE",
    "s390",
    "HiSilicon PTT",
    "PowerPC",
];
pub const AUX_OF_SPE: u32 = 4;

/// What the reader has to do after a record.
pub enum Sequel {
    Nothing,
    /// Consume the data that follows the record, which its size does not include.
    Data {
        announcement: Announcement,
        is_spe: bool,
    },
    /// Decompress this range of the record.
    Compressed(Range<usize>),
}

pub struct Interpreter {
    pub header: Header,
    pub cutter: Cutter,
    pub wants_sideband: bool,
    pub trouble: Trouble,
    aux_kind: u32,
    skipped_aux_bytes: u64,
    /// The last value of each counter that samples have read, by its id.
    readings: HashMap<u64, u64>,
    deferred: DeferredChains,
}

impl Interpreter {
    pub fn new(header: Header, trouble: Trouble) -> Self {
        Self {
            header,
            cutter: Cutter::default(),
            wants_sideband: true,
            trouble,
            aux_kind: 0,
            skipped_aux_bytes: 0,
            readings: HashMap::new(),
            deferred: DeferredChains::default(),
        }
    }

    pub fn finish(mut self, offset: u64, take: &mut impl OnEntry) -> Result<(Header, Trouble)> {
        let waiting = self.deferred.give_up();
        self.samples(&waiting, offset, take)?;
        if let samples @ 1.. = self.deferred.incomplete {
            self.trouble.notes.push(format!(
                "the deferred user frames of {samples} samples never came, so their callers in user space are missing"
            ));
        }
        if self.skipped_aux_bytes > 0 {
            let kind = AUX_KINDS.get(self.aux_kind as usize).unwrap_or(&AUX_KINDS[0]);
            let bytes = self.skipped_aux_bytes;
            self.trouble
                .notes
                .push(format!("skipped {bytes} bytes of {kind} AUX data, which is not SPE"));
        }
        self.trouble.conclude();
        Ok((self.header, self.trouble))
    }

    pub fn interpret(
        &mut self,
        header: RecordHeader,
        record: &[u8],
        offset: u64,
        take: &mut impl OnEntry,
    ) -> Result<Sequel> {
        let body = Fields(&record[RecordHeader::SIZE..], self.header.order);
        self.trouble.records.count(header.kind);
        let is_readable = match header.kind {
            abi::PERF_RECORD_SAMPLE => self.sample(record, true, offset, take)?,
            abi::PERF_RECORD_CALLCHAIN_DEFERRED => self.user_frames(body, offset, take)?,
            kind::FINISHED_ROUND => {
                self.deferred.end_round();
                take(Entry::Round, &self.header, offset).map(|()| true)?
            }
            kind if Sideband::is_one(kind) && self.wants_sideband => {
                let parsed = Sideband::parse(header, body, &self.header.events);
                let is_readable = parsed.is_some();
                if let Some((time, sideband)) = parsed.flatten() {
                    take(Entry::Sideband(time, sideband), &self.header, offset)?;
                }
                is_readable
            }
            _ => match self.note(header, body) {
                Some(sequel) => return Ok(sequel),
                None => false,
            },
        };
        if !is_readable {
            self.trouble.count_unreadable(offset);
        }
        Ok(Sequel::Nothing)
    }

    /// Completes the samples that wait for a record's frames, and returns whether it was readable.
    fn user_frames(
        &mut self,
        mut body: Fields<'_>,
        offset: u64,
        take: &mut impl OnEntry,
    ) -> Result<bool> {
        let cookie = body.u64();
        let Some((cookie, frames)) = cookie.zip(body.u64().and_then(|count| body.words(count)))
        else {
            return Ok(false);
        };
        let completed = self.deferred.add_frames(cookie, frames.0);
        self.samples(&completed, offset, take).map(|()| true)
    }

    fn samples(&mut self, records: &[Vec<u8>], offset: u64, take: &mut impl OnEntry) -> Result<()> {
        records.iter().try_for_each(|record| self.sample(record, false, offset, take).map(drop))
    }

    /// Passes a sample to `take`, and returns whether it was readable.
    fn sample(
        &mut self,
        record: &[u8],
        may_wait: bool,
        offset: u64,
        take: &mut impl OnEntry,
    ) -> Result<bool> {
        let events = &self.header.events;
        let Some(event) = events.of_sample(&record[RecordHeader::SIZE..]) else { return Ok(false) };
        let Some(sample) = SampleRecord::parse(events.attr(event), record) else {
            return Ok(false);
        };
        if let Some(deferral) = sample.deferral.filter(|_| may_wait) {
            // The counters of a group are read as differences, so such samples must keep their order.
            if !sample.has_counters() {
                let ready = self.deferred.add_sample(record, deferral);
                return self.samples(&ready, offset, take).map(|()| true);
            }
            self.deferred.incomplete += 1;
        }
        let mut give = |member, period| {
            let sampled = SampleEntry { event, member, period, time: sample.stamp.time, record };
            take(Entry::Sample(sampled), &self.header, offset)
        };
        if !sample.has_counters() {
            give(event, sample.period)?;
        }
        for (id, value) in sample.counters() {
            let Some(member) = events.with_id(id) else { continue };
            let last = self.readings.insert(id, value).unwrap_or(0);
            // A value that falls is that of another thread, which has inherited the event.
            if value != last {
                give(member, value.checked_sub(last))?;
            }
        }
        Ok(true)
    }

    /// Handles the records that are not passed to the caller. `None` for a damaged one.
    fn note(&mut self, header: RecordHeader, mut fields: Fields<'_>) -> Option<Sequel> {
        let add = |sum: &mut u64, more| *sum = sum.saturating_add(more);
        match header.kind {
            abi::PERF_RECORD_LOST => add(&mut self.trouble.lost, fields.all_words().nth(1)?),
            abi::PERF_RECORD_LOST_SAMPLES => add(&mut self.trouble.lost_samples, fields.u64()?),
            abi::PERF_RECORD_AUX if self.header.has_spe => self.note_aux(fields)?,
            kind::ATTR => {
                let attr = Attr::parse(fields.part(Attr::size_of(fields)?)?)?;
                self.header.events.add(attr, fields)?;
            }
            kind::BUILD_ID => self.header.read_build_id(header, fields)?,
            kind::FEATURE => self.header.read_feature(fields.u64()?, fields)?,
            kind::TIME_CONV => self.header.conversion = Conversion::parse(fields),
            kind::EVENT_UPDATE => {
                let (what, event) = (fields.u64()?, self.header.events.with_id(fields.u64()?));
                if let (UPDATE_OF_NAME, Some(event)) = (what, event) {
                    self.header.events.rename(event, String::from_utf8_lossy(fields.name()).into());
                }
            }
            kind::AUXTRACE_INFO => {
                self.aux_kind = fields.words(1)?.u32()?;
                self.header.has_spe = self.aux_kind == AUX_OF_SPE;
                if self.header.has_spe {
                    // A truncated file has lost its `ARCH` feature.
                    self.header.host.architecture.get_or_insert_with(|| "aarch64".into());
                    self.header.models = spe_setup::models(fields)?;
                }
            }
            kind::AUXTRACE => {
                let (announcement, is_spe) = (Announcement::parse(fields)?, self.header.has_spe);
                add(&mut self.skipped_aux_bytes, if is_spe { 0 } else { announcement.size? });
                return Some(Sequel::Data { announcement, is_spe });
            }
            // simpleperf has the data inside the record, and perf after it.
            kind::TRACING_DATA if header.size <= TRACING_DATA_SIZE => {
                let announcement = Announcement::of_size(Some(fields.u32()?.into()));
                return Some(Sequel::Data { announcement, is_spe: false });
            }
            kind::COMPRESSED | kind::COMPRESSED2 => {
                self.header.is_compressed = true;
                let is_padded = header.kind == kind::COMPRESSED2;
                let size = if is_padded { fields.u64()? } else { fields.0.len() as u64 };
                let start = header.size - fields.0.len();
                return Some(Sequel::Compressed(start..start + fields.bytes(size)?.len()));
            }
            _ => {}
        }
        Some(Sequel::Nothing)
    }

    fn note_aux(&mut self, mut fields: Fields<'_>) -> Option<()> {
        let (position, size, flags) = (fields.u64()?, fields.u64()?, fields.u64()? as u32);
        self.trouble.truncated += u64::from(flags & abi::PERF_AUX_FLAG_TRUNCATED != 0);
        self.trouble.collisions += u64::from(flags & abi::PERF_AUX_FLAG_COLLISION != 0);
        if flags & abi::PERF_AUX_FLAG_PARTIAL != 0 {
            self.cutter.note_break(self.header.events.stamp(fields.0), position.wrapping_add(size));
        }
        Some(())
    }
}
