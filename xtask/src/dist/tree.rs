//! A directory that becomes an archive.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::run::Run;

pub struct Tree(pub PathBuf);

impl Tree {
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
        fs::write(&path, content)?;
        Ok(path)
    }

    pub fn write_program(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::set_permissions(self.write(name, content)?, fs::Permissions::from_mode(0o755))?)
    }

    /// Copies a file, or a directory with all that it holds.
    pub fn copy(&self, source: &Path, name: impl AsRef<Path>) -> Result<()> {
        for file in files(source)? {
            let content =
                fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            let below = file.strip_prefix(source)?;
            self.write(name.as_ref().iter().chain(below).collect::<PathBuf>(), content)?;
        }
        Ok(())
    }

    /// Undoes the builder's umask.
    pub fn settle_modes(&self) -> Result<()> {
        Command::new("chmod").args(["-R", "u=rwX,go=rX,a-s"]).arg(&self.0).run()
    }

    /// Writes a tarball that unpacks into a directory `name`.
    pub fn archive(&self, name: &str, time: &str, tarball: &Path) -> Result<()> {
        self.settle_modes()?;
        Command::new("tar")
            .current_dir(&self.0)
            .args(["--create", "--format=ustar", "--use-compress-program=gzip -n"])
            .args(["--sort=name", "--owner=root:0", "--group=root:0"])
            .args([format!("--mtime=@{time}"), format!("--transform=s/^\\./{name}/S")])
            .arg("--file")
            .args([tarball, Path::new(".")])
            .run()
    }
}

/// The regular files at or below `path`, in order of their names.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(path).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}
