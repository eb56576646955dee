//! What comes before a recording's records, and in file mode after them.
//!
//! ```text
//! file:  header  ids  attrs  records...  table of features  features
//! pipe:  header  a record for each attr and feature  records...
//! ```

use super::{
    PerfRecord,
    bytes::ByteWriter,
    features::{self, Feature, event_id},
    records,
};
use crate::{
    base::PERF_DATA_MAGIC,
    perf::Described,
    perfdata::format::{FILE_HEADER_SIZE, PIPE_HEADER_SIZE, SECTION_SIZE, feature, kind},
};

/// The attrs, features and first records that all files of a run share.
pub struct Preamble {
    events: Vec<Described>,
    pub features: Vec<Feature>,
    /// The records that start each file: `TIME_CONV` and `AUXTRACE_INFO`.
    setup: Vec<PerfRecord>,
}

/// The header's fields that are known only once the file is finished.
#[derive(Default)]
pub struct FinalSizes<'a> {
    pub data_size: u64,
    pub features: &'a [Feature],
}

impl Preamble {
    pub fn new(
        mut events: Vec<Described>,
        mut features: Vec<Feature>,
        setup: Vec<PerfRecord>,
    ) -> Self {
        let size = events.iter().map(|event| event.attr.len()).max().unwrap_or(0);
        for Described { attr, .. } in &mut events {
            attr.resize(size, 0);
            attr[4..8].copy_from_slice(&(size as u32).to_le_bytes());
        }
        features.push(features::events(&events));
        Self { events, features, setup }
    }

    pub fn of_pipe(&self) -> Vec<u8> {
        let attrs = self.events.iter().enumerate().map(|(index, event)| {
            PerfRecord::new(
                kind::ATTR,
                0,
                &ByteWriter::default().raw(&event.attr).u64(event_id(index)),
            )
        });
        let features = self.features.iter().filter_map(records::feature);
        let header = ByteWriter::default().raw(PERF_DATA_MAGIC).u64(PIPE_HEADER_SIZE as u64);
        self.with_setup(header, attrs.chain(features))
    }

    pub fn of_file(&self) -> Vec<u8> {
        let header = ByteWriter(self.file_header(&FinalSizes::default()));
        let ids = (0..self.events.len()).map(event_id).fold(header, ByteWriter::u64);
        let attrs = self.events.iter().enumerate().fold(ids, |bytes, (index, event)| {
            bytes.raw(&event.attr).words(&[(FILE_HEADER_SIZE + 8 * index) as u64, 8])
        });
        // A killed recorder writes no features, and memory levels need the CPU model.
        let model = self.features.iter().filter(|it| it.id == feature::CPU_ID);
        self.with_setup(attrs, model.filter_map(records::feature))
    }

    fn with_setup(&self, start: ByteWriter, first: impl Iterator<Item = PerfRecord>) -> Vec<u8> {
        first.chain(self.setup.clone()).fold(start, |bytes, record| bytes.raw(record.bytes())).0
    }

    pub fn file_header(&self, extent: &FinalSizes<'_>) -> Vec<u8> {
        let mut bits = [0; 4];
        for feature in extent.features {
            bits[feature.id as usize / 64] |= 1 << (feature.id % 64);
        }
        let (count, attr_size) = (self.events.len() as u64, self.attr_size());
        let attrs = [FILE_HEADER_SIZE as u64 + 8 * count, count * attr_size];
        let sizes =
            ByteWriter::default().raw(PERF_DATA_MAGIC).words(&[FILE_HEADER_SIZE as u64, attr_size]);
        let (data, event_types) = ([self.data_offset(), extent.data_size], [0, 0]);
        sizes.words([attrs, data, event_types].as_flattened()).words(&bits).0
    }

    /// The size of an entry in the attrs section: the attr, and the file section of its ids.
    fn attr_size(&self) -> u64 {
        (self.events[0].attr.len() + SECTION_SIZE) as u64
    }

    pub fn data_offset(&self) -> u64 {
        FILE_HEADER_SIZE as u64 + self.events.len() as u64 * (8 + self.attr_size())
    }
}

/// The feature table and then the features, to be written at `offset`. Sorts `features` by id, as
/// the table requires.
pub fn feature_table(features: &mut [Feature], offset: u64) -> Vec<u8> {
    features.sort_by_key(|feature| feature.id);
    let mut next = offset + (features.len() * SECTION_SIZE) as u64;
    let mut table = ByteWriter::default();
    for feature in &*features {
        table = table.words(&[next, feature.bytes.len() as u64]);
        next += feature.bytes.len() as u64;
    }
    features.iter().fold(table, |bytes, feature| bytes.raw(&feature.bytes)).0
}
