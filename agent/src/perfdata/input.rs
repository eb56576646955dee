//! The bytes of a recording: a mapped file, or a stream that is read once.

use std::{
    env,
    fs::File,
    io::{self, IsTerminal, Read, Seek, Write},
    ops::{Deref, Range},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};

use super::mapped::MmapInput;
use crate::base::compression::{MAGIC_SIZE, Packer};

/// A pipe gives no more than 64 KiB at a time.
const READ_SIZE: usize = 64 << 10;
/// Releasing pages takes a system call, and interrupts the other threads.
const WORTH_RELEASING: usize = 64 << 10;

pub struct Input {
    /// The input's name for messages.
    pub name: String,
    source: ByteSource,
    offset: u64,
    end: u64,
    /// The files that `perf record --threads` has written beside this one.
    parts: Vec<PathBuf>,
}

enum ByteSource {
    Mapped(Arc<MmapInput>),
    Stream(Buffered<Box<dyn Read + Send>>),
}

impl Input {
    /// `-` is the standard input. A directory is one of `perf record --kcore` or `--threads`.
    pub fn open(path: &Path) -> Result<Self> {
        if path == "-" || !path.is_dir() {
            return Self::open_file(path);
        }
        let (name, main) = (path.display().to_string(), path.join("data"));
        ensure!(
            main.is_file(),
            "{name} is a directory, and none that perf has recorded; name a file"
        );
        let is_part = |part: &PathBuf| {
            let number = part.extension().and_then(|it| it.to_str()?.parse::<u32>().ok());
            part.file_stem() == main.file_name() && number.is_some()
        };
        let entries = path.read_dir().with_context(|| format!("cannot read {name}"))?;
        let mut parts: Vec<_> =
            entries.flatten().map(|entry| entry.path()).filter(is_part).collect();
        parts.sort();
        Ok(Self { name, parts, ..Self::open_file(&main)? })
    }

    /// The same input, unpacked if gzip, xz or zstd has packed it. It must be unread.
    pub fn unpacked(mut self) -> Result<Self> {
        let Some(packer) = Packer::of(self.peek(MAGIC_SIZE)?) else { return Ok(self) };
        let (name, parts) = (self.name.clone(), std::mem::take(&mut self.parts));
        Ok(Self { parts, ..Self::stream(name, Unpacked(packer, packer.unpack(self)?)) })
    }

    pub(super) fn has_parts(&self) -> bool {
        !self.parts.is_empty()
    }

    pub(super) fn parts(&self) -> Result<Vec<Self>> {
        self.parts.iter().map(|path| Self::open_file(path)).collect()
    }

    fn open_file(path: &Path) -> Result<Self> {
        let (name, mut file) = if path == Path::new("-") {
            ensure!(
                !io::stdin().is_terminal(),
                "the standard input is a terminal; pipe a recording in, or name one with -i"
            );
            ("the standard input".into(), File::from(io::stdin().as_fd().try_clone_to_owned()?))
        } else {
            let name = path.display().to_string();
            let file = File::open(path).map_err(|error| {
                let remedy = match error.kind() {
                    io::ErrorKind::PermissionDenied => "run as its owner, or chown it",
                    _ => "name a recording with -i",
                };
                anyhow::anyhow!("cannot open {name}: {error}; {remedy}")
            })?;
            (name, file)
        };
        let metadata = file.metadata()?;
        let is_whole_file =
            metadata.is_file() && metadata.len() > 0 && file.stream_position()? == 0;
        Ok(match is_whole_file.then(|| MmapInput::of_shared(&file)) {
            Some(Ok(map)) => Self::new(name, ByteSource::Mapped(map.into())),
            _ => Self::stream(name, file),
        })
    }

    pub fn stream(name: String, reader: impl Read + Send + 'static) -> Self {
        Self::new(name, ByteSource::Stream(Buffered::new(Box::new(reader))))
    }

    fn new(name: String, source: ByteSource) -> Self {
        Self { name, source, offset: 0, end: u64::MAX, parts: Vec::new() }
    }

    /// Another input with the same bytes. A stream, which must be unread, goes to a temporary file.
    pub fn duplicate(&mut self) -> Result<Self> {
        let map = self.map()?;
        Ok(Self {
            parts: self.parts.clone(),
            ..Self::new(self.name.clone(), ByteSource::Mapped(map))
        })
    }

    pub(super) fn map(&mut self) -> Result<Arc<MmapInput>> {
        let map = match &mut self.source {
            ByteSource::Mapped(map) => Arc::clone(map),
            ByteSource::Stream(stream) => spool(|file| {
                file.write_all(stream.peek(0)?)?;
                io::copy(&mut stream.reader, file).map(drop)
            })?,
        };
        self.source = ByteSource::Mapped(Arc::clone(&map));
        Ok(map)
    }

    /// Returns a check that the file has not changed under the reader. It can outlive the input.
    pub(super) fn checker(&self) -> impl Fn() -> Result<()> + use<> {
        let name = self.name.clone();
        let map =
            if let ByteSource::Mapped(map) = &self.source { Some(Arc::clone(map)) } else { None };
        move || map.as_ref().map_or(Ok(()), |map| map.check(&name))
    }

    pub fn size(&self) -> Option<u64> {
        match &self.source {
            ByteSource::Mapped(map) => Some(map.len() as u64),
            ByteSource::Stream(_) => None,
        }
    }

    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    /// Restricts reading to `part`. The input must be mapped.
    pub(super) fn narrow_to(&mut self, part: Range<u64>) {
        (self.offset, self.end) = (part.start, part.end);
    }

    /// The next bytes: at least `count`, unless the input ends first.
    pub(super) fn peek(&mut self, count: usize) -> Result<&[u8]> {
        match &mut self.source {
            ByteSource::Mapped(map) => {
                let end = self.end.min(map.len() as u64);
                Ok(map.get(self.offset as usize..end as usize).unwrap_or_default())
            }
            ByteSource::Stream(stream) => {
                stream.peek(count).with_context(|| format!("cannot read {}", self.name))
            }
        }
    }

    /// Skips `count` bytes, which `peek` must have returned.
    pub(super) fn skip(&mut self, count: usize) {
        self.offset += count as u64;
        if let ByteSource::Stream(stream) = &mut self.source {
            stream.skip(count);
        }
    }

    /// Takes `count` bytes, which `peek` must have returned.
    pub(super) fn take(&mut self, count: usize) -> Chunk {
        let start = self.offset as usize;
        let chunk = match &self.source {
            ByteSource::Mapped(map) => {
                Chunk(InputPath::Mapped(Arc::clone(map), start..start + count))
            }
            ByteSource::Stream(stream) => stream.buffer[stream.start..][..count].to_vec().into(),
        };
        self.skip(count);
        chunk
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.peek(1).map_err(io::Error::other)?.read(buffer)?;
        self.skip(count);
        Ok(count)
    }
}

/// Ends where its packed input was cut short, which the reader of records then reports.
struct Unpacked(Packer, Box<dyn Read + Send>);

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.1.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            result => result.map_err(|error| {
                let message = format!("its {} data is damaged ({error}); copy it again", self.0);
                io::Error::new(io::ErrorKind::InvalidData, message)
            }),
        }
    }
}

/// A buffered reader that, unlike `BufReader`, can look any distance ahead.
pub(super) struct Buffered<R> {
    pub reader: R,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl<R: Read> Buffered<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, buffer: Vec::new(), start: 0, end: 0 }
    }

    pub fn peek(&mut self, count: usize) -> io::Result<&[u8]> {
        if self.end - self.start < count {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            self.buffer.resize(self.buffer.len().max(count + READ_SIZE), 0);
        }
        while self.end - self.start < count {
            match self.reader.read(&mut self.buffer[self.end..])? {
                0 => break,
                read => self.end += read,
            }
        }
        Ok(&self.buffer[self.start..self.end])
    }

    pub fn skip(&mut self, count: usize) {
        self.start += count;
    }
}

/// Bytes of the input that stay valid after the reader has moved on.
pub struct Chunk(InputPath);

enum InputPath {
    Mapped(Arc<MmapInput>, Range<usize>),
    Heap(Vec<u8>),
}

impl Chunk {
    pub fn heap_size(&self) -> usize {
        match &self.0 {
            InputPath::Mapped(..) => 0,
            InputPath::Heap(bytes) => bytes.capacity(),
        }
    }

    /// Moves chunks from the heap to a temporary file.
    pub fn spill(chunks: &mut [&mut Self]) -> Result<()> {
        let map = spool(|file| chunks.iter().try_for_each(|chunk| file.write_all(chunk)))?;
        let mut start = 0;
        for chunk in chunks {
            let range = start..start + chunk.len();
            start = range.end;
            **chunk = Self(InputPath::Mapped(Arc::clone(&map), range));
        }
        Ok(())
    }
}

impl From<Vec<u8>> for Chunk {
    fn from(bytes: Vec<u8>) -> Self {
        Self(InputPath::Heap(bytes))
    }
}

impl Deref for Chunk {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            InputPath::Mapped(map, range) => &map[range.clone()],
            InputPath::Heap(bytes) => bytes,
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let InputPath::Mapped(map, range) = &self.0
            && range.len() >= WORTH_RELEASING
        {
            map.release(range);
        }
    }
}

fn spool(fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<Arc<MmapInput>> {
    let mapped = tempfile::tempfile()
        .and_then(|mut file| fill(&mut file).and_then(|()| MmapInput::of_temporary(&file)));
    mapped.map(Arc::new).map_err(|error| {
        if error.kind() == io::ErrorKind::InvalidData {
            return anyhow::anyhow!("cannot read the input: {error}");
        }
        anyhow::anyhow!(
            "cannot keep the input in {}: {error}; set TMPDIR to a directory with room, or save \
             the recording and name it with -i",
            env::temp_dir().display()
        )
    })
}
