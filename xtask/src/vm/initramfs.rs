//! A guest's whole file system.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{BufWriter, Write},
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use cpio::{NewcBuilder, newc};
use walkdir::WalkDir;

use super::{Extra, Guest, extras, standin};
use crate::{cache, cross::Programs, debian};

const DIRECTORY: u32 = 0o040_755;
const EXECUTABLE: u32 = 0o100_755;

/// busybox, and bpftool with its libraries.
const USERLAND: [&str; 6] = [
    "busybox-static/bookworm",
    "bpftool/bookworm",
    "libc6/bookworm",
    "libcap2/bookworm",
    "libelf1/bookworm",
    "zlib1g/bookworm",
];

pub fn write(
    guest: &Guest,
    programs: &Programs,
    files: &[PathBuf],
    script: &str,
    path: &Path,
) -> Result<()> {
    let mut archive = Archive(BufWriter::new(File::create(path)?));
    trees(guest)?.iter().try_for_each(|tree| archive.add_tree(tree))?;
    for directory in ["dev", "proc", "root", "sys", "tmp", "usr/local", "usr/local/bin"] {
        archive.add(directory, DIRECTORY, &[])?;
    }
    archive.add("init", EXECUTABLE, include_bytes!("init.sh"))?;
    archive.add("script", EXECUTABLE, script.as_bytes())?;
    archive.add_file("usr/local/bin/spe-agent", &programs.agent)?;
    archive.add_file("usr/local/bin/spe-workload", &programs.workload)?;
    if guest.extras.contains(&Extra::Workloads) {
        archive.add_file("usr/local/bin/spe-panics", &programs.panics)?;
    }
    if guest.spe {
        let built = standin::build(&guest.kernel())?;
        standin::MODULES.iter().try_for_each(|name| archive.add_file(name, &built.join(name)))?;
    }
    let mut names = BTreeSet::new();
    for file in files {
        let name = file.file_name().unwrap_or_default().display().to_string();
        archive.add_file(&format!("root/{name}"), file)?;
        ensure!(names.insert(name), "two files to copy are named like {}", file.display());
    }
    Ok(newc::trailer(archive.0)?.flush()?)
}

/// What is laid over the guest's root, in order.
pub fn trees(guest: &Guest) -> Result<Vec<PathBuf>> {
    let userland = cache::entry(&format!("userland-{}", guest.arch), |directory| {
        debian::unpack(guest.arch, &USERLAND, directory)
    })?;
    let mut trees = BTreeSet::new();
    for extra in &guest.extras {
        trees.extend(extra.trees(guest)?);
    }
    if !guest.forwards.is_empty() {
        trees.insert(extras::modules(guest, &["drivers/net/ethernet/intel/e1000/e1000"])?);
    }
    Ok([userland].into_iter().chain(trees).collect())
}

struct Archive(BufWriter<File>);

impl Archive {
    fn add(&mut self, name: &str, mode: u32, content: &[u8]) -> Result<()> {
        let size = u32::try_from(content.len()).with_context(|| format!("{name} is too large"))?;
        let mut entry = NewcBuilder::new(name).mode(mode).write(&mut self.0, size);
        entry.write_all(content)?;
        entry.finish()?;
        Ok(())
    }

    fn add_file(&mut self, name: &str, source: &Path) -> Result<()> {
        let content =
            fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
        self.add(name, fs::metadata(source)?.mode(), &content)
    }

    fn add_tree(&mut self, root: &Path) -> Result<()> {
        // Documentation and character sets would only slow the boot.
        let needed = |entry: &walkdir::DirEntry| {
            !["share", "gconv"].iter().any(|name| entry.file_name() == *name)
        };
        for entry in WalkDir::new(root).min_depth(1).into_iter().filter_entry(needed) {
            let entry = entry?;
            let content = match entry.file_type() {
                kind if kind.is_dir() => Vec::new(),
                kind if kind.is_symlink() => {
                    fs::read_link(entry.path())?.into_os_string().into_vec()
                }
                _ => fs::read(entry.path())?,
            };
            let name = entry.path().strip_prefix(root)?.to_string_lossy();
            self.add(&name, entry.metadata()?.mode(), &content)?;
        }
        Ok(())
    }
}
