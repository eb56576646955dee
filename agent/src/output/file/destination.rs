//! The output for results that are of use only when whole. A file is replaced at the end.

use std::{
    fs::{File, Metadata, Permissions},
    io::{self, ErrorKind, IsTerminal, Seek},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::TempPath;

use super::{OutputPath, cannot_write, clear_for};
use crate::output::{inert, write_whole};

pub struct Destination {
    file: File,
    draft: Option<TemporaryFile>,
}

struct TemporaryFile {
    name: TempPath,
    /// The path that the draft takes at the end, and the file that is there until then.
    path: PathBuf,
    old: Option<File>,
}

impl Destination {
    /// Opens `path`, or else standard output. `inputs` are the files that are being read.
    pub fn open(path: Option<&Path>, inputs: &[Metadata]) -> Result<Self> {
        let place = match path {
            Some(path) => OutputPath::of(path, inputs)?,
            None => OutputPath::of_stream(io::stdout(), inputs)?,
        };
        let (old, path) = match place {
            OutputPath::Stream(file) => return Ok(Self { file, draft: None }),
            OutputPath::Existing(old, path) => (Some(old), path),
            OutputPath::New(path) => (None, path),
        };
        // A draft that replaces a private file must not be readable meanwhile.
        let mode = if old.is_some() { 0o600 } else { 0o666 };
        let folder = path.parent().ok_or(io::Error::from(ErrorKind::IsADirectory));
        let draft = folder.and_then(|folder| {
            let mut builder = tempfile::Builder::new();
            builder.prefix("spe-agent-").suffix(".partial");
            builder.permissions(Permissions::from_mode(mode)).tempfile_in(folder)
        });
        let (file, name) = draft.with_context(|| cannot_write(&path))?.into_parts();
        Ok(Self { file, draft: Some(TemporaryFile { name, path, old }) })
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

    /// Puts the file in place. Without this call, what was written to a file is thrown away.
    pub fn keep(self) -> Result<()> {
        let Some(draft) = self.draft else { return Ok(()) };
        let cannot = cannot_write(&draft.path);
        draft.install(self.file).context(cannot)
    }
}

impl TemporaryFile {
    fn install(self, mut file: File) -> io::Result<()> {
        file.sync_data()?;
        let Some(mut old) = self.old else { return Ok(self.name.persist(&self.path)?) };
        let was = old.metadata()?;
        let is_alike = fchown(&file, Some(was.uid()), Some(was.gid())).is_ok()
            && file.set_permissions(was.permissions()).is_ok();
        if is_alike && self.name.persist(&self.path).is_ok() {
            return Ok(());
        }
        // Copy instead: only root can change the owner, and a bind-mounted file cannot be replaced.
        clear_for(&old, file.metadata()?.len())?;
        file.rewind()?;
        io::copy(&mut file, &mut old)?;
        old.sync_data()
    }
}
