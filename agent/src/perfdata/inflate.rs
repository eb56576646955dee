//! The one zstd stream that spans all compressed records. An inner record may straddle two of them.

use std::io::{self, Read};

use zstd::stream::raw::{DParameter, Decoder, Operation};

/// What `perf record -z22` needs.
const LARGEST_WINDOW_LOG: u32 = 27;
/// perf compresses at most one ring's contents into a record, and rings are far smaller.
const LARGEST_EXPANSION: usize = 256 << 20;

/// A decompressor whose `read` returns 0 whenever it needs another `feed`.
pub struct Inflater {
    decoder: Decoder<'static>,
    compressed: Vec<u8>,
    consumed: usize,
    produced: usize,
}

impl Inflater {
    pub fn new() -> io::Result<Self> {
        let mut decoder = Decoder::new()?;
        decoder.set_parameter(DParameter::WindowLogMax(LARGEST_WINDOW_LOG))?;
        Ok(Self { decoder, compressed: Vec::new(), consumed: 0, produced: 0 })
    }

    pub fn feed(&mut self, compressed: &[u8]) {
        compressed.clone_into(&mut self.compressed);
        (self.consumed, self.produced) = (0, 0);
    }
}

impl Read for Inflater {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let step = self.decoder.run_on_buffers(&self.compressed[self.consumed..], buffer)?;
            self.consumed += step.bytes_read;
            self.produced += step.bytes_written;
            if self.produced > LARGEST_EXPANSION {
                let limit = LARGEST_EXPANSION >> 20;
                return Err(io::Error::other(format!("it expands past the limit of {limit} MiB")));
            }
            if step.bytes_written > 0 || self.consumed == self.compressed.len() {
                return Ok(step.bytes_written);
            }
        }
    }
}
