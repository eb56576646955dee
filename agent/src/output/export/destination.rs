//! Where an export goes. A file is replaced whole, or not at all.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, IsTerminal},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

use crate::output::{inert, write_whole};

pub struct Destination {
    file: File,
    /// The name of `file`, and the one that it takes at the end.
    staged: Option<(TempPath, PathBuf)>,
}

impl Destination {
    /// Standard output, if there is no `path`. `input` describes the file that is being read.
    pub fn open(path: Option<&Path>, input: &Metadata) -> Result<Self> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let existing = path.map_or_else(|| stdout.metadata(), fs::metadata).ok();
        let is = |other: &Metadata| {
            existing
                .as_ref()
                .is_some_and(|ours| (ours.dev(), ours.ino()) == (other.dev(), other.ino()))
        };
        ensure!(
            !(input.is_file() && is(input)),
            "the output is the input file; name another with -o"
        );
        match path {
            // A new file in place of /dev/stdout would undo the shell's `>>`.
            Some(path) if !is(&stdout.metadata()?) => Self::at(path)
                .with_context(|| format!("cannot write to {}; check -o", path.display())),
            _ => Ok(Self { file: stdout, staged: None }),
        }
    }

    fn at(path: &Path) -> io::Result<Self> {
        let (path, old) = match File::options().write(true).open(path) {
            Ok(file) if !file.metadata()?.is_file() => return Ok(Self { file, staged: None }),
            Ok(file) => (path.canonicalize()?, Some(file.metadata()?.permissions())),
            Err(error) if error.kind() == ErrorKind::NotFound => (path::absolute(path)?, None),
            Err(error) => return Err(error),
        };
        let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
        let (file, name) = tempfile::Builder::new()
            .prefix("spe-agent-")
            .suffix(".partial")
            .permissions(old.clone().unwrap_or(Permissions::from_mode(0o666)))
            .tempfile_in(folder)?
            .into_parts();
        // The umask is for new files only.
        old.map_or(Ok(()), |old| file.set_permissions(old))?;
        Ok(Self { file, staged: Some((name, path)) })
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    pub fn file(&mut self) -> &mut File {
        &mut self.file
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        write_whole(&mut self.file, bytes)
    }

    pub fn write_json(&mut self, json: &[u8]) -> Result<()> {
        self.write(inert::json(str::from_utf8(json)?).as_bytes())
    }

    /// Without this, what was written to a file is thrown away.
    pub fn keep(self) -> Result<()> {
        let Some((name, path)) = self.staged else { return Ok(()) };
        let kept = self.file.sync_data().and_then(|()| Ok(name.persist(&path)?));
        kept.with_context(|| format!("cannot write to {}; check -o", path.display()))
    }
}
