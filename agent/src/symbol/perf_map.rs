//! The `/tmp/perf-PID.map` in which a runtime lists the code that it has compiled.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::Path,
    time::SystemTime,
};

use nix::libc::{O_NOCTTY, O_NOFOLLOW, O_NONBLOCK};

use super::{
    Unknown,
    elf::{confined_to, file::read_at},
    open,
    table::SymbolTable,
};
use crate::{base::Process, sys::proc};

/// Reads the map of a process that has ended.
pub fn read(path: &Path) -> Result<SymbolTable, Unknown> {
    let text = open::text(path, open::MOST_BYTES).map_err(|it| it.max(Unknown::NoJitMap))?;
    let mut table = SymbolTable::default();
    add_lines(&mut table, &text);
    Ok(table)
}

/// The map of a process that may still be writing it.
#[derive(Default)]
pub struct GrowingMap {
    pub table: SymbolTable,
    /// How many bytes of the file are in the table. They are whole lines.
    pub length: u64,
    /// The last of those lines. If the file no longer has it there, it has been written anew.
    last_line: Vec<u8>,
    /// The file's size and time of change when it was last read.
    version: Option<(u64, SystemTime)>,
}

impl GrowingMap {
    /// Reads what has changed. A file of over `limit` bytes leaves the table empty, because its
    /// later lines may replace the earlier ones.
    pub fn update(&mut self, file: &File, limit: u64) -> io::Result<()> {
        let metadata = file.metadata()?;
        let (size, version) = (metadata.len(), Some((metadata.len(), metadata.modified()?)));
        if version == self.version {
            return Ok(());
        }
        let mut line = vec![0; self.last_line.len()];
        let start = self.length - line.len() as u64;
        if size > limit || file.read_exact_at(&mut line, start).is_err() || line != self.last_line {
            *self = Self::default();
        }
        self.version = version;
        if size <= limit {
            let bytes = read_at(file, self.length, size.saturating_sub(self.length))?;
            let whole = &bytes[..memchr::memrchr(b'\n', &bytes).map_or(0, |end| end + 1)];
            if let Some(last) = whole.split_inclusive(|&byte| byte == b'\n').next_back() {
                self.last_line = last.to_vec();
            }
            self.length += whole.len() as u64;
            add_lines(&mut self.table, &String::from_utf8_lossy(whole));
        }
        Ok(())
    }
}

fn add_lines(table: &mut SymbolTable, text: &str) {
    for (start, size, name) in text.lines().filter_map(parse_line) {
        table.overwrite(start, size, name.as_bytes());
    }
}

/// Reads `START SIZE NAME`.
fn parse_line(line: &str) -> Option<(u64, u64, &str)> {
    let (start, rest) = number(line.trim_ascii())?;
    let (size, name) = number(rest)?;
    Some((start, size, name))
}

fn number(text: &str) -> Option<(u64, &str)> {
    let (word, rest) = text.split_once([' ', '\t'])?;
    let digits = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")).unwrap_or(word);
    Some((u64::from_str_radix(digits, 16).ok()?, rest.trim_ascii_start()))
}

/// A process in a container writes to its own `/tmp`, under the id that it has there. Anybody can
/// put anything in `/tmp`, so only a plain file of the process's user or of root counts.
pub fn open_of(process: Process) -> Option<File> {
    let folder = confined_to(Path::new(&format!("/proc/{process}/root")), Path::new("/tmp"))?;
    let path = folder.join(format!("perf-{}.map", proc::innermost_id(process)?));
    fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file)?;
    let file = File::options()
        .read(true)
        .custom_flags(O_NOFOLLOW | O_NONBLOCK | O_NOCTTY)
        .open(path)
        .ok()?;
    let metadata = file.metadata().ok()?;
    let is_trusted = metadata.uid() == 0 || proc::user_of(process) == Some(metadata.uid());
    (metadata.is_file() && is_trusted).then_some(file)
}
