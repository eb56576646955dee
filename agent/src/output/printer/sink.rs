//! Where the reports of a live run go.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::output::write_whole;

pub enum Sink {
    Stdout,
    Stderr,
    File(File, PathBuf),
}

impl Sink {
    pub fn open(path: &Path, append: bool) -> Result<Self> {
        let file =
            File::options().create(true).write(true).append(append).truncate(!append).open(path);
        let file = file.with_context(|| format!("cannot write to {}; check -o", path.display()))?;
        Ok(Self::File(file, path.to_owned()))
    }

    /// What a file holds already.
    pub fn length(&self) -> io::Result<u64> {
        if let Self::File(file, _) = self { Ok(file.metadata()?.len()) } else { Ok(0) }
    }

    /// Whether notes end up in the same place, as on a terminal.
    pub fn is_shared_with_stderr(&self) -> bool {
        let identity = |sink: &Self| sink.metadata().ok().map(|it| (it.dev(), it.ino()));
        identity(self) == identity(&Self::Stderr)
    }

    /// A file takes a report whole. Pieces show that a slow reader has not stalled.
    pub fn most_at_once(&self) -> usize {
        if self.metadata().is_ok_and(|it| it.is_file()) { usize::MAX } else { 16 << 10 }
    }

    fn metadata(&self) -> io::Result<fs::Metadata> {
        match self {
            Self::Stdout => fs::metadata("/proc/self/fd/1"),
            Self::Stderr => fs::metadata("/proc/self/fd/2"),
            Self::File(file, _) => file.metadata(),
        }
    }

    pub fn write(&self, text: &[u8]) -> Result<()> {
        let (mut file, path) = match self {
            Self::Stdout => return write_whole(&mut io::stdout(), text),
            Self::Stderr => return write_whole(&mut io::stderr(), text),
            Self::File(file, path) => (file, path.display()),
        };
        let before = self.length()?;
        write_whole(&mut file, text).map_err(|error| {
            // Half a row could pass for a whole one with a smaller count.
            if file.set_len(before).is_ok() {
                error.context(format!(
                    "{path} ends with the last report that fitted; free some space, or change -o"
                ))
            } else {
                error
            }
        })
    }
}
