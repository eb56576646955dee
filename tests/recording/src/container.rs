//! The ways in which perf writes a recording.

use std::{collections::BTreeMap, io::Write, mem, ops::Range};

use crate::{
    Feature, Recording,
    event::id,
    feature,
    recording::Entry,
    wire::{Kind, record, words},
};

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const FILE_HEADER_BYTES: usize = 104;
/// How much goes into one compressed record. Records straddle these pieces.
const PIECE_BYTES: usize = 1001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    File,
    /// A file whose recorder was killed: it has no data size and no features.
    Unfinished,
    Pipe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Zstd,
    /// The newer record, which is padded to a whole word.
    AlignedZstd,
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub mode: Mode,
    pub compression: Compression,
    pub attr_bytes: usize,
}

impl Layout {
    pub const FILE: Self =
        Self { mode: Mode::File, compression: Compression::None, attr_bytes: 128 };
    pub const PIPE: Self = Self { mode: Mode::Pipe, ..Self::FILE };
}

#[derive(Clone, Debug, Default)]
pub struct Encoded {
    pub bytes: Vec<u8>,
    /// Where each of the recording's records lies, with its payload.
    pub records: Vec<Range<usize>>,
    /// Where each AUX payload lies, without its header.
    pub payloads: Vec<Range<usize>>,
}

impl Encoded {
    fn add(&mut self, record: &[u8], payload: Option<&[u8]>) {
        let start = self.bytes.len();
        self.bytes.extend(record);
        if let Some(payload) = payload {
            self.bytes.extend(payload);
            self.payloads.push(start + record.len()..self.bytes.len());
        }
        self.records.push(start..self.bytes.len());
    }
}

impl Recording {
    pub fn encode(&self, layout: Layout) -> Encoded {
        if layout.mode == Mode::Pipe { self.pipe(layout) } else { self.file(layout) }
    }

    fn pipe(&self, layout: Layout) -> Encoded {
        let mut bytes = words(&[MAGIC, 16]);
        for (index, event) in self.events.iter().enumerate() {
            let body = [event.attr(layout.attr_bytes), self.ids(index)].concat();
            bytes.extend(record(Kind::Attr, 0, &body));
        }
        for (feature, data) in self.all_features(layout) {
            bytes.extend(record(Kind::Feature, 0, &[words(&[feature as u64]), data].concat()));
        }
        bytes.extend(self.build_id_records());
        self.data_after(bytes, layout.compression)
    }

    fn file(&self, layout: Layout) -> Encoded {
        let (mut bytes, mut attrs) = (vec![0; FILE_HEADER_BYTES], Vec::new());
        for (index, event) in self.events.iter().enumerate() {
            let ids = self.ids(index);
            attrs.extend(event.attr(layout.attr_bytes));
            attrs.extend(words(&[bytes.len() as u64, ids.len() as u64]));
            bytes.extend(ids);
        }
        let attrs_start = bytes.len();
        bytes.extend(&attrs);
        let data_start = bytes.len();
        let mut file = self.data_after(bytes, layout.compression);

        let mut features = self.all_features(layout);
        if !self.build_ids.is_empty() {
            features.insert(Feature::BuildIds, self.build_id_records());
        }
        if !file.payloads.is_empty() {
            let places = file.payloads.iter().flat_map(|payload| [payload.start as u64 - 48, 48]);
            let index: Vec<_> = [file.payloads.len() as u64].into_iter().chain(places).collect();
            features.insert(Feature::AuxIndex, words(&index));
        }
        // perf announces the features before it records, and writes them at the end.
        let present = features.keys().map(|&feature| 1 << feature as u32).sum();
        let mut data_bytes = 0;
        if layout.mode == Mode::File {
            data_bytes = file.bytes.len() - data_start;
            append_features(&mut file.bytes, features);
        }
        let sizes = [FILE_HEADER_BYTES, layout.attr_bytes + 16];
        let sections = [attrs_start, attrs.len(), data_start, data_bytes, 0, 0];
        let places = sizes.into_iter().chain(sections).map(|value| value as u64);
        let header: Vec<_> = [MAGIC].into_iter().chain(places).chain([present, 0, 0, 0]).collect();
        file.bytes[..FILE_HEADER_BYTES].copy_from_slice(&words(&header));
        file
    }

    fn data_after(&self, bytes: Vec<u8>, compression: Compression) -> Encoded {
        let mut encoded = Encoded { bytes, ..Encoded::default() };
        // One frame runs through all of the compressed records, and never ends.
        let mut zstd = zstd::Encoder::new(Vec::new(), 1).unwrap();
        let mut waiting = Vec::new();
        for (index, entry) in self.entries.iter().enumerate() {
            match entry {
                Entry::Kernel(bytes) if compression != Compression::None => waiting.extend(bytes),
                Entry::Kernel(bytes) | Entry::Tool(bytes) => encoded.add(bytes, None),
                Entry::Payload { header, bytes } => encoded.add(header, Some(bytes)),
            }
            if !matches!(self.entries.get(index + 1), Some(Entry::Kernel(_))) {
                for piece in mem::take(&mut waiting).chunks(PIECE_BYTES) {
                    zstd.write_all(piece).and_then(|()| zstd.flush()).unwrap();
                    encoded.add(&compression.record(&mem::take(zstd.get_mut())), None);
                }
            }
        }
        encoded
    }

    fn all_features(&self, layout: Layout) -> BTreeMap<Feature, Vec<u8>> {
        let mut names =
            [self.events.len(), layout.attr_bytes].map(|n| (n as u32).to_le_bytes()).concat();
        for (index, event) in self.events.iter().enumerate() {
            names.extend(event.attr(layout.attr_bytes));
            names.extend(self.cpus.to_le_bytes());
            names.extend(feature::text(&event.name));
            names.extend(self.ids(index));
        }
        let mut features = self.features.clone();
        features.entry(Feature::EventNames).or_insert(names);
        if layout.compression != Compression::None {
            features.insert(Feature::Compression, feature::compression());
        }
        features
    }

    fn build_id_records(&self) -> Vec<u8> {
        self.build_ids.iter().flat_map(|(path, id)| feature::build_id(path, *id)).collect()
    }

    fn ids(&self, event: usize) -> Vec<u8> {
        (0..self.cpus).flat_map(|cpu| id(event, cpu).to_le_bytes()).collect()
    }
}

impl Compression {
    /// The record that holds a part of a zstd stream.
    pub fn record(self, stream: &[u8]) -> Vec<u8> {
        if self != Self::AlignedZstd {
            return record(Kind::Compressed, 0, stream);
        }
        let mut body = [&words(&[stream.len() as u64]), stream].concat();
        body.resize(body.len().next_multiple_of(8), 0);
        record(Kind::Compressed2, 0, &body)
    }
}

fn append_features(file: &mut Vec<u8>, features: BTreeMap<Feature, Vec<u8>>) {
    let mut start = file.len() + 16 * features.len();
    for data in features.values() {
        file.extend(words(&[start as u64, data.len() as u64]));
        start += data.len();
    }
    file.extend(features.into_values().flatten());
}
