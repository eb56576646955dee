//! The names of a table's functions: in memory, or left in their file once there are too many.

use std::{
    borrow::Cow,
    ffi::CStr,
    fs::Metadata,
    io::{BufRead, BufReader, Seek, SeekFrom},
    ops::Range,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
    time::SystemTime,
};

use crate::{
    base::FileId,
    symbol::{elf::file::ElfFile, open},
};

/// A report shows few of the names in its files. Past this many bytes, each is read when wanted.
pub const MOST_HELD_BYTES: usize = 16 << 20;
const USUAL_NAME_BYTES: usize = 256;

/// Where a name starts in [`NameTable`].
#[derive(Clone, Copy)]
pub struct NameOffset(pub u32);

/// NUL-terminated strings, so that an ELF string table serves as it is.
#[derive(Default)]
pub struct NameTable {
    held: Vec<u8>,
    /// The file of the first string table, and the range of names that it holds.
    source: Option<(NameTableSource, Range<usize>)>,
    /// Whether that table was cut out of `held`.
    is_released: bool,
}

/// Where a string table can be read again.
pub struct NameTableSource {
    path: PathBuf,
    version: (FileId, Option<SystemTime>),
    offset: u64,
}

impl NameTableSource {
    pub fn of(file: &ElfFile, offset: u64) -> Self {
        Self { path: file.path.clone(), version: (file.identity, file.modified), offset }
    }

    fn read(&self, start: usize) -> Option<Vec<u8>> {
        let is_same = |now: Metadata| (FileId::of(&now), now.modified().ok()) == self.version;
        let mut file =
            open::filled(&self.path).ok().filter(|it| it.metadata().is_ok_and(is_same))?;
        file.seek(SeekFrom::Start(self.offset + start as u64)).ok()?;
        let mut name = Vec::new();
        BufReader::with_capacity(USUAL_NAME_BYTES, file).read_until(0, &mut name).ok()?;
        name.pop_if(|last| *last == 0).map(|_| name)
    }
}

impl NameTable {
    pub fn add(&mut self, name: &[u8]) -> NameOffset {
        let start = self.end();
        self.held.extend_from_slice(name);
        self.held.push(0);
        start
    }

    /// Appends an ELF string table, and returns where it starts.
    pub fn add_table(&mut self, strings: Vec<u8>, source: NameTableSource) -> NameOffset {
        let (start, length) = (self.end(), self.held.len());
        // A file that was unpacked cannot be opened again.
        if self.source.is_none() && !source.path.as_os_str().is_empty() {
            self.source = Some((source, length..length + strings.len()));
        }
        if length == 0 {
            self.held = strings;
        } else {
            self.held.extend(strings);
        }
        start
    }

    /// Keeps the string table only if `room`, which all files share, has that many bytes left.
    pub fn fit(&mut self, room: &AtomicUsize) {
        let Some((_, table)) = &self.source else { return };
        let take = |left: usize| left.checked_sub(table.len());
        if room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err() {
            self.held = [&self.held[..table.start], &self.held[table.end..]].concat();
            self.is_released = true;
        }
    }

    pub fn shrink(&mut self) {
        self.held.shrink_to_fit();
    }

    /// A name that is still in memory, as all are until [`Self::fit`].
    pub fn held(&self, name: NameOffset) -> &[u8] {
        string_at(&self.held, name.0 as usize)
    }

    /// `None` if the name was left in a file that has changed since.
    pub fn get(&self, name: NameOffset) -> Option<Cow<'_, [u8]>> {
        let start = name.0 as usize;
        let held = |start| Some(string_at(&self.held, start).into());
        match self.source.as_ref().filter(|_| self.is_released) {
            Some((_, table)) if start >= table.end => held(start - table.len()),
            Some((source, table)) if start >= table.start => {
                source.read(start - table.start).map(Cow::Owned)
            }
            _ => held(start),
        }
    }

    fn end(&self) -> NameOffset {
        NameOffset(self.held.len().try_into().unwrap_or(u32::MAX))
    }
}

/// The NUL-terminated string at `start`, or an empty one if there is none.
pub fn string_at(strings: &[u8], start: usize) -> &[u8] {
    let rest = strings.get(start..).unwrap_or_default();
    CStr::from_bytes_until_nul(rest).map(CStr::to_bytes).unwrap_or_default()
}
