//! Writes one recording, so that at any moment all but its last round can be read.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

use super::contents::Contents;
use crate::{
    base::Cpu,
    perfdata::format::feature,
    record::{
        encode::{
            FinalSizes, Mmap2, Preamble, RecordView, feature_table,
            features::{Feature, event_id},
            records,
        },
        host::LoadedProgram,
    },
};

const BUFFER_BYTES: usize = 256 << 10;

pub struct Writer {
    file: File,
    is_pipe: bool,
    preamble: Arc<Preamble>,
    contents: Contents,
    has_counter_samples: bool,
    buffer: Vec<u8>,
    /// `size` counts all bytes, buffered ones too. `whole_size` ends at the last complete round.
    size: u64,
    whole_size: u64,
    /// Rings are drained through callbacks, so an error waits here for the end of the round.
    failure: Option<io::Error>,
}

impl Writer {
    pub fn start(file: File, is_pipe: bool, preamble: Arc<Preamble>) -> io::Result<Self> {
        let start = if is_pipe { preamble.of_pipe() } else { preamble.of_file() };
        (&file).write_all(&start)?;
        let (size, contents) = (start.len() as u64, Contents::default());
        let buffer = Vec::new();
        Ok(Self {
            file,
            is_pipe,
            preamble,
            contents,
            has_counter_samples: false,
            buffer,
            size,
            whole_size: size,
            failure: None,
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn has_samples(&self) -> bool {
        self.has_counter_samples || !self.contents.aux_index.is_empty()
    }

    /// Writes a counter's sample, under the id that the header has for the event at `position`.
    pub fn sample(&mut self, RecordView(words): RecordView<'_>, position: usize) {
        self.has_counter_samples = true;
        self.put(bytemuck::cast_slice(&[words[0], event_id(position)]));
        self.put(bytemuck::cast_slice(&words[2..]));
    }

    /// Writes a kernel record. `program` is the BPF program whose load it reports, if any.
    pub fn record(&mut self, record: RecordView<'_>, program: Option<&Arc<LoadedProgram>>) {
        if let Some(mapping) = Mmap2::parse(record).filter(|_| !self.is_pipe) {
            self.contents.add_mapping(mapping);
        }
        let features = program.map(|it| self.contents.add_program(it)).unwrap_or_default();
        if self.is_pipe {
            features.iter().filter_map(records::feature).for_each(|it| self.put(it.bytes()));
            self.contents.forget_many_programs();
        }
        // The header cannot list the kernel's id for each thread and CPU, so write 0: any event.
        let without_id = &record.0[..record.0.len() - 1];
        self.put(bytemuck::cast_slice(without_id));
        self.put(&[0; 8]);
    }

    pub fn aux(&mut self, cpu: Cpu, position: u64, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let size = bytes.len().next_multiple_of(8);
        let record = records::aux_data(cpu, position, size);
        // A pipe has no index, and may run for ever.
        if !self.is_pipe || !self.has_samples() {
            self.contents.aux_index.push([self.size, record.bytes().len() as u64]);
        }
        self.put(record.bytes());
        self.put(bytes);
        self.put(&[0; 8][..size - bytes.len()]);
    }

    fn put(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        if self.buffer.len() + bytes.len() <= BUFFER_BYTES {
            self.buffer.extend_from_slice(bytes);
        } else {
            self.write_through(bytes);
        }
    }

    fn write_through(&mut self, bytes: &[u8]) {
        if self.failure.is_none() {
            let written = self.file.write_all(&self.buffer);
            self.failure = written.and_then(|()| self.file.write_all(bytes)).err();
        }
        self.buffer.clear();
    }

    /// Ends the round and flushes it. After an error, nothing more is written.
    pub fn end_round(&mut self) -> io::Result<()> {
        if self.size > self.whole_size {
            self.put(records::round().bytes());
            self.write_through(&[]);
        }
        if let Some(failure) = &self.failure {
            return Err(io::Error::new(failure.kind(), failure.to_string()));
        }
        self.whole_size = self.size;
        Ok(())
    }

    /// Ends the file after its last complete round. If the features cannot be written, the file is
    /// finished without them and the error is returned.
    pub fn finish(&mut self) -> io::Result<()> {
        if self.is_pipe {
            return Ok(());
        }
        let end = self.whole_size;
        self.contents.aux_index.retain(|&[offset, _]| offset < end);
        let mut features = [&self.preamble.features[..], &self.contents.features()].concat();
        // With this feature, perf would look for AUX data.
        features.retain(|it| !self.has_counter_samples || it.id != feature::AUX_INDEX);
        let finished = self.end_with(&mut features);
        if finished.is_err() {
            self.end_with(&mut [])?;
        }
        finished
    }

    fn end_with(&mut self, features: &mut [Feature]) -> io::Result<()> {
        let (end, table) = (self.whole_size, feature_table(features, self.whole_size));
        self.file.set_len(end)?;
        self.file.write_all_at(&table, end)?;
        self.size = end + table.len() as u64;
        // The header comes last, so that it never promises what is not there.
        let extent = FinalSizes { data_size: end - self.preamble.data_offset(), features };
        self.file.write_all_at(&self.preamble.file_header(&extent), 0)
    }
}
