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
        let of = |descriptor: u8| fs::metadata(format!("/proc/self/fd/{descriptor}"));
        let own = match self {
            Self::Stdout => of(1),
            Self::Stderr => return true,
            Self::File(file, _) => file.metadata(),
        };
        let [own, stderr] = [own, of(2)].map(|file| file.ok().map(|it| (it.dev(), it.ino())));
        own == stderr
    }

    pub fn write(&self, text: &str) -> Result<()> {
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
