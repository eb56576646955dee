//! Where the reports of a live run go. A file is written in place, so that `tail -f` can follow it.

use std::{
    fs::{self, File, Metadata},
    io, mem,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    base::FileId,
    output::{
        file::{OutputPath, cannot_write, clear_for, metadata_of, reserve},
        write_whole,
    },
};

pub enum Sink {
    Stdout,
    Stderr,
    /// A device, a FIFO or an open descriptor that `-o` names.
    Stream(File),
    File(Log),
}

/// A regular file, which stays as it was until the first report.
pub struct Log {
    file: File,
    path: PathBuf,
    state: SinkState,
    /// The header, which is written along with the first report.
    header: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SinkState {
    /// This run created the file, and removes it if it stays empty.
    Created,
    ToBeReplaced,
    Growing,
}

impl Sink {
    /// `inputs` are the files that the run reads.
    pub fn open(path: &Path, append: bool, inputs: &[Metadata]) -> Result<Self> {
        let (file, real_path, state) = match OutputPath::of(path, inputs)? {
            OutputPath::Stream(file) => return Ok(Self::Stream(file)),
            OutputPath::Existing(file, path) => {
                let is_kept = append || file.metadata()?.len() == 0;
                (file, path, if is_kept { SinkState::Growing } else { SinkState::ToBeReplaced })
            }
            OutputPath::New(new) => {
                let file = File::options().append(true).create(true).open(&new);
                (file.with_context(|| cannot_write(path))?, new, SinkState::Created)
            }
        };
        let log = Log { file, path: real_path, state, header: Vec::new() };
        // A disk that is full is better found before the run than after it.
        let size = if append { log.file.metadata()?.len() } else { 0 };
        reserve(&log.file, size + 1).with_context(|| cannot_write(path))?;
        Ok(Self::File(log))
    }

    pub fn is_named(&self) -> bool {
        matches!(self, Self::Stream(_) | Self::File(_))
    }

    /// The file that is added to, if it holds anything.
    pub fn continued(&self) -> Option<&Path> {
        let Self::File(Log { file, path, state: SinkState::Growing, .. }) = self else {
            return None;
        };
        file.metadata().is_ok_and(|it| it.len() > 0).then_some(path)
    }

    /// Whether notes end up in the same place, as on a terminal.
    pub fn is_shared_with_stderr(&self) -> bool {
        let identity = |sink: &Self| sink.metadata().ok().map(|it| FileId::of(&it));
        identity(self) == identity(&Self::Stderr)
    }

    /// The size of one write. A file takes a report whole; pieces show a slow reader's progress.
    pub fn most_at_once(&self) -> usize {
        if self.metadata().is_ok_and(|it| it.is_file()) { usize::MAX } else { 16 << 10 }
    }

    fn metadata(&self) -> io::Result<Metadata> {
        match self {
            Self::Stdout => metadata_of(io::stdout()),
            Self::Stderr => metadata_of(io::stderr()),
            Self::Stream(file) | Self::File(Log { file, .. }) => file.metadata(),
        }
    }

    pub fn begin(&mut self, header: String) -> Result<()> {
        let Self::File(log) = self else { return self.write(header.as_bytes()) };
        log.header = header.into();
        Ok(())
    }

    pub fn write(&mut self, text: &[u8]) -> Result<()> {
        match self {
            Self::Stdout => write_whole(&mut io::stdout(), text),
            Self::Stderr => write_whole(&mut io::stderr(), text),
            Self::Stream(file) => write_whole(file, text),
            Self::File(log) => log.write(text),
        }
    }
}

impl Log {
    fn write(&mut self, report: &[u8]) -> Result<()> {
        let mut text = mem::take(&mut self.header);
        text.extend_from_slice(report);
        let explain =
            |what| format!("{} {what}; free some space, or change -o", self.path.display());
        if self.state == SinkState::ToBeReplaced {
            clear_for(&self.file, text.len() as u64).with_context(|| explain("is as it was"))?;
            self.state = SinkState::Growing;
        }
        let before = self.file.metadata()?.len();
        write_whole(&mut &self.file, &text).map_err(|error| {
            // Half a row could pass for a whole one with a smaller count.
            if self.file.set_len(before).is_ok() {
                error.context(explain("ends with the last report that fitted"))
            } else {
                error
            }
        })
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if self.state == SinkState::Created
            && let (Ok(ours), Ok(named)) = (self.file.metadata(), fs::metadata(&self.path))
            && FileId::of(&ours) == FileId::of(&named)
            && ours.len() == 0
        {
            _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Read, os::unix::fs::symlink};

    use super::*;

    fn begin(path: &Path, append: bool) -> Sink {
        let mut sink = Sink::open(path, append, &[]).unwrap();
        sink.begin("head ".into()).unwrap();
        sink
    }

    #[test]
    fn a_run_without_results_leaves_no_trace() {
        let folder = tempfile::tempdir().unwrap();
        let [old, new, link] = ["old", "new", "link"].map(|name| folder.path().join(name));
        fs::write(&old, "kept").unwrap();
        symlink("new", &link).unwrap();
        for (path, append) in [(&old, false), (&old, true), (&new, false), (&link, true)] {
            drop(begin(path, append));
        }
        assert_eq!(fs::read(&old).unwrap(), b"kept");
        assert!(!new.exists() && link.is_symlink());
    }

    #[test]
    fn a_reader_that_came_first_sees_each_report() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "the results of a longer run").unwrap();
        let (mut reader, mut seen) = (File::open(&file).unwrap(), String::new());
        let mut sink = begin(file.path(), false);
        for (report, so_far) in [("one ", "head one "), ("two ", "head one two ")] {
            sink.write(report.as_bytes()).unwrap();
            reader.read_to_string(&mut seen).unwrap();
            assert_eq!(seen, so_far);
        }
        begin(file.path(), true).write(b"three").unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"head one two head three");
    }
}
