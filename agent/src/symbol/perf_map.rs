//! The `/tmp/perf-PID.map` in which a runtime lists the code that it has compiled.

use std::{
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
    path::Path,
};

use super::{Unknown, elf::file::FileId, open, table::Table};

const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Default)]
pub struct PerfMap {
    pub table: Table,
    file: FileId,
    /// The size of the file when it was last read.
    pub size: u64,
    /// Where the last whole line that was read ends.
    parsed: u64,
}

impl PerfMap {
    /// Reads what the runtime has added since the last call, up to `limit` bytes of the file.
    pub fn update(&mut self, path: &Path, limit: u64) -> Result<(), Unknown> {
        let (mut file, size) = open::regular(path, 0).map_err(|it| it.max(Unknown::NoJitMap))?;
        let id = FileId::of(&file.metadata().or(Err(Unknown::Unreadable))?);
        if id != self.file || size < self.size {
            *self = Self { file: id, ..Self::default() };
        }
        if size > self.size {
            file.seek(SeekFrom::Start(self.parsed)).or(Err(Unknown::Unreadable))?;
            let mut rest = BufReader::new(file.take(size.min(limit).saturating_sub(self.parsed)));
            let mut line = Vec::new();
            while rest.read_until(b'\n', &mut line).or(Err(Unknown::Unreadable))? > 0 {
                self.add(&line);
                line.clear();
            }
            self.size = size;
        }
        Ok(())
    }

    /// A line without its newline is used as it is, and read again once the file has grown.
    fn add(&mut self, line: &[u8]) {
        let text = String::from_utf8_lossy(line);
        if let Some((start, size, name)) = parse_line(text.trim_start_matches(BYTE_ORDER_MARK)) {
            self.table.overwrite(start, size, name.as_bytes());
        }
        if line.ends_with(b"\n") {
            self.parsed += line.len() as u64;
        }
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
