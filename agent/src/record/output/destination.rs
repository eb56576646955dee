//! Creates and names a run's files. It never replaces or removes one that another run made.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, ErrorKind, IsTerminal},
    iter,
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use crate::{base::FileId, output::file::names_descriptor};

/// The resolution of the timestamp in a file's name.
const NAME_STEP: SignedDuration = SignedDuration::from_millis(10);
const UNFINISHED: &str = "part";

pub struct RecordingDestination {
    path: PathBuf,
    kind: DestinationKind,
    /// The file that is being written, while it lacks its final name.
    draft: Option<PathBuf>,
    /// The earliest timestamp for the next name, so that names sort in the order of their files.
    next_time: Timestamp,
}

enum DestinationKind {
    Stream,
    Single,
    /// Rotated files. `finished` has those that count towards `most`, oldest first.
    Series {
        most: Option<usize>,
        finished: VecDeque<(PathBuf, (FileId, u64))>,
    },
}

impl RecordingDestination {
    /// A series has `most` finished files at a time, if that is given.
    pub fn new(path: &Path, is_series: bool, most: Option<usize>) -> Result<Self> {
        let shown = path.display();
        let found = fs::metadata(path).ok().map(|it| it.file_type());
        let names_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        ensure!(
            !names_directory && !found.is_some_and(|it| it.is_dir() || it.is_block_device()),
            "{shown} is a directory or a disk; name a file with -o"
        );
        let is_stream =
            path == "-" || names_descriptor(path) || found.is_some_and(|it| !it.is_file());
        let kind = match (is_stream, is_series) {
            (true, true) => bail!("--switch-output needs files; name one with -o"),
            (true, false) => DestinationKind::Stream,
            (false, true) => DestinationKind::Series { most, finished: VecDeque::new() },
            (false, false) => DestinationKind::Single,
        };
        Ok(Self { path: path.into(), kind, draft: None, next_time: Timestamp::MIN })
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.kind, DestinationKind::Stream)
    }

    /// The destination's name for messages.
    pub fn name(&self) -> String {
        if self.path == Path::new("-") {
            "the standard output".into()
        } else {
            self.path.display().to_string()
        }
    }

    pub fn create(&mut self) -> Result<File> {
        let file =
            self.open().with_context(|| format!("cannot write to {}; check -o", self.name()))?;
        ensure!(
            !file.is_terminal(),
            "{} is a terminal; pipe it on, or name a file with -o",
            self.name()
        );
        Ok(file)
    }

    fn open(&mut self) -> io::Result<File> {
        if self.path == Path::new("-") {
            return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
        } else if self.is_stream() {
            return File::options().append(true).open(&self.path);
        }
        self.next_time = self.next_time.max(Timestamp::now());
        let names = iter::repeat_with(|| {
            let time = self.next_time.to_zoned(TimeZone::system());
            self.next_time += NAME_STEP;
            let (seconds, hundredths) = (time.strftime("%Y%m%d%H%M%S"), time.millisecond() / 10);
            self.path.with_added_extension(format!("{seconds}{hundredths:02}"))
        });
        let free = names.filter(|name| !name.exists());
        let (draft, file) = create_first(free.map(|name| name.with_added_extension(UNFINISHED)))?;
        self.draft = Some(draft);
        Ok(file)
    }

    /// Gives a single file its final name once the run has begun. Returns where the old file went.
    pub fn install(&mut self) -> Result<Option<PathBuf>> {
        let (DestinationKind::Single, Some(draft)) = (&self.kind, &self.draft) else {
            return Ok(None);
        };
        let installed =
            make_way(&self.path).and_then(|old| Ok((old, move_to_free(draft, &self.path)?)));
        let (old, path) =
            installed.with_context(|| format!("cannot replace {}; check -o", self.name()))?;
        (self.path, self.draft) = (path, None);
        Ok(old)
    }

    /// Gives a finished file its final name. Returns that for messages, or `None` if it gets none.
    pub fn publish(&mut self) -> Result<Option<String>> {
        let DestinationKind::Series { most, finished } = &mut self.kind else {
            return Ok(self.draft.is_none().then(|| self.name()));
        };
        let Some(draft) = self.draft.take() else { return Ok(None) };
        let cannot = |what, path: &Path| format!("cannot {what} {}", path.display());
        let path = move_to_free(&draft, &draft.with_extension(""))
            .with_context(|| cannot("rename", &draft))?;
        if let Some(most) = *most {
            finished.extend(identity(&path).map(|id| (path.clone(), id)));
            for (oldest, id) in finished.drain(..finished.len().saturating_sub(most)) {
                // Someone may have taken it away, or put another in its place.
                if identity(&oldest) == Some(id) {
                    fs::remove_file(&oldest).with_context(|| cannot("remove", &oldest))?;
                }
            }
        }
        Ok(Some(path.display().to_string()))
    }

    /// Removes a file that has yet to get its name, and tells whether there was one.
    pub fn discard(&mut self) -> bool {
        self.draft.take().is_some_and(|draft| fs::remove_file(draft).is_ok())
    }
}

/// A draft that is left over belongs to a run that could not start.
impl Drop for RecordingDestination {
    fn drop(&mut self) {
        self.discard();
    }
}

/// A file's id and size. The id is not enough, since a new file often reuses a removed one's inode.
fn identity(path: &Path) -> Option<(FileId, u64)> {
    fs::symlink_metadata(path).ok().map(|found| (FileId::of(&found), found.len()))
}

/// Renames `path` to `path.old`, as perf does, and an existing `path.old` to `path.old.N`.
fn make_way(path: &Path) -> io::Result<Option<PathBuf>> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(None) };
    // An empty file, as `mktemp` makes, is not worth keeping.
    if found.is_file() && found.len() == 0 {
        return fs::remove_file(path).map(|()| None);
    }
    let old = path.with_added_extension("old");
    if fs::symlink_metadata(&old).is_ok_and(|it| !it.is_dir()) {
        move_to_free(&old, &old)?;
    }
    move_to_free(path, &old).map(Some)
}

/// Renames `from` to `wanted`, or else to the first free one of `wanted.1`, `wanted.2` and so on.
fn move_to_free(from: &Path, wanted: &Path) -> io::Result<PathBuf> {
    let numbered = (1..u32::MAX).map(|number| wanted.with_added_extension(number.to_string()));
    // Not every file system can rename without replacing, but all can claim a name.
    let (claimed, _) = create_first([wanted.to_owned()].into_iter().chain(numbered))?;
    fs::rename(from, &claimed).inspect_err(|_| _ = fs::remove_file(&claimed))?;
    Ok(claimed)
}

/// Creates the first of `paths` that is free. The mode is 0600, since a recording shows kernel
/// addresses and what other users run.
fn create_first(paths: impl Iterator<Item = PathBuf>) -> io::Result<(PathBuf, File)> {
    for path in paths {
        match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return Ok((path, created?)),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}
