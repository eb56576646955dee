//! The sections in which a recording describes itself and its host.

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use perf_event_open_sys::bindings as abi;

use super::{PerfRecord, bytes::ByteWriter};
use crate::{
    event::Pmus,
    perf::Described,
    perfdata::format::{BUILD_ID_HAS_SIZE, feature, kind},
    spe::Midr,
    symbol::BuildId,
    sys::{Topology, bpf::ProgramDescription},
};

#[derive(Clone)]
pub struct Feature {
    pub id: u64,
    pub bytes: Vec<u8>,
}

impl Feature {
    fn new(id: u64, bytes: ByteWriter) -> Self {
        Self { id, bytes: bytes.0 }
    }
}

pub fn text(id: u64, text: impl AsRef<[u8]>) -> Feature {
    Feature::new(id, ByteWriter::default().text(text))
}

pub fn cpus(topology: &Topology) -> Feature {
    let counts =
        ByteWriter::default().u32(topology.possible.end()).u32(topology.online.len() as u32);
    Feature::new(feature::CPUS, counts)
}

pub fn model(model: Midr) -> Feature {
    text(feature::CPU_ID, format!("{:#018x}", model.0))
}

pub fn memory(kibibytes: u64) -> Feature {
    Feature::new(feature::MEMORY, ByteWriter::default().u64(kibibytes))
}

pub fn command_line(words: &[OsString]) -> Feature {
    let words = ByteWriter::default().list(words, |bytes, word| bytes.text(word.as_bytes()));
    Feature::new(feature::COMMAND_LINE, words)
}

/// An event's id, only because perf wants one: all events have the same `sample_id` layout.
pub fn event_id(index: usize) -> u64 {
    index as u64 + 1
}

/// The `EVENT_DESC` feature. All attrs must have the same size.
pub fn events(events: &[Described]) -> Feature {
    let start = ByteWriter::default().u32(events.len() as u32).u32(events[0].attr.len() as u32);
    let bytes = events.iter().enumerate().fold(start, |bytes, (index, event)| {
        bytes.raw(&event.attr).u32(1).text(&event.name).u64(event_id(index))
    });
    Feature::new(feature::EVENTS, bytes)
}

pub fn pmus(pmus: &Pmus) -> Feature {
    let pmus: Vec<_> = pmus.iter().collect();
    let bytes = ByteWriter::default().list(pmus, |bytes, pmu| bytes.u32(pmu.kind).text(&pmu.name));
    Feature::new(feature::PMUS, bytes)
}

pub struct Node {
    pub id: u32,
    pub total_kib: u64,
    pub free_kib: u64,
    pub cpus: String,
}

pub fn nodes(nodes: &[Node]) -> Feature {
    let bytes = ByteWriter::default().list(nodes, |bytes, node| {
        bytes.u32(node.id).words(&[node.total_kib, node.free_kib]).text(&node.cpus)
    });
    Feature::new(feature::NODES, bytes)
}

/// The `BUILD_ID` feature. Each item is a DSO's name, whether it is kernel code, and its build id.
pub fn build_ids<'a>(ids: impl Iterator<Item = (&'a [u8], bool, &'a BuildId)>) -> Feature {
    let bytes = ids.fold(ByteWriter::default(), |bytes, (name, is_kernel, id)| {
        let mode =
            if is_kernel { abi::PERF_RECORD_MISC_KERNEL } else { abi::PERF_RECORD_MISC_USER };
        let entry = ByteWriter::default().u32(u32::MAX).fixed(id.bytes(), 20);
        let entry = entry.u32(id.bytes().len().min(20) as u32).name(name);
        bytes.raw(PerfRecord::new(kind::BUILD_ID, mode | BUILD_ID_HAS_SIZE, &entry).bytes())
    });
    Feature::new(feature::BUILD_ID, bytes)
}

/// The `AUXTRACE` feature: the file offset and size of each `AUXTRACE` record.
pub fn aux_index(entries: &[[u64; 2]]) -> Feature {
    let bytes = ByteWriter::default().u64(entries.len() as u64).words(entries.as_flattened());
    Feature::new(feature::AUX_INDEX, bytes)
}

pub fn bpf_programs<'a>(
    programs: impl ExactSizeIterator<Item = &'a ProgramDescription>,
) -> Feature {
    let bytes = ByteWriter::default().list(
        programs,
        |bytes, ProgramDescription { info, arrays, data, .. }| {
            bytes.u32(info.len() as u32).u32(data.len() as u32).u64(*arrays).raw(info).raw(data)
        },
    );
    Feature::new(feature::BPF_PROGRAMS, bytes)
}

pub fn bpf_btf<'a>(objects: impl ExactSizeIterator<Item = (u32, &'a [u8])>) -> Feature {
    let bytes = ByteWriter::default()
        .list(objects, |bytes, (id, btf)| bytes.u32(id).u32(btf.len() as u32).raw(btf));
    Feature::new(feature::BPF_BTF, bytes)
}
