//! The licence notices of everything that is linked into the agent, read from its own files.

use std::{
    fmt::Write as _,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::{crates, tree};
use crate::{arch::Arch, cross, run::Run};

/// libbpf-sys carries these too, but Debian's builds are linked in their place.
const UNUSED_COPIES: [&str; 2] = ["elfutils", "zlib"];
/// Debian's copyright files only refer to these.
const COMMON_LICENCES: [&str; 3] = ["LGPL-2.1", "LGPL-3", "GPL-3"];

/// Each distinct text, with those that it is for.
#[derive(Default)]
struct Notices(Vec<(String, Vec<String>)>);

pub fn text(arch: Arch) -> Result<String> {
    let mut text = format!("What spe-agent for {arch} is linked with, and under which terms\n\n");
    let mut notices = Notices::default();
    for (name, copyright) in c_libraries(arch)? {
        writeln!(text, "{name}")?;
        notices.add(name, &copyright)?;
    }
    for name in COMMON_LICENCES {
        let owner = format!("{name}, to which the notices above refer");
        notices.add(owner, &Path::new("/usr/share/common-licenses").join(name))?;
    }
    text.push('\n');
    for package in crates::linked(arch)? {
        let name = format!("{} {}", package.name, package.version);
        let licence = package.license.with_context(|| format!("{name} states no licence"))?;
        writeln!(text, "{name}: {licence}")?;
        let root = package.manifest_path.parent().context("a manifest is in a directory")?;
        let files = licence_files(root)?;
        if files.is_empty() {
            writeln!(text, "    It comes without a licence file.")?;
            package.authors.iter().try_for_each(|author| writeln!(text, "    By {author}"))?;
        }
        for file in files {
            notices.add(format!("{name}: {}", file.display()), &root.join(file))?;
        }
    }
    for (notice, owners) in notices.0 {
        write!(text, "\n{0}\n{1}\n{0}\n\n{notice}\n", "=".repeat(80), owners.join("\n"))?;
    }
    Ok(text)
}

impl Notices {
    fn add(&mut self, owner: String, file: &Path) -> Result<()> {
        let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let text = String::from_utf8_lossy(&bytes).trim_end().replace('\r', "");
        let is_same = |known: &str| known.split_whitespace().eq(text.split_whitespace());
        match self.0.iter_mut().find(|(known, _)| is_same(known)) {
            Some((_, owners)) => owners.push(owner),
            None => self.0.push((text, vec![owner])),
        }
        Ok(())
    }
}

/// Each with its version, and its copyright file.
fn c_libraries(arch: Arch) -> Result<Vec<(String, PathBuf)>> {
    let libc = cross::libc_package(arch);
    let version = Command::new("dpkg-query").args(["-W", "-f${Version}", &libc]).read()?;
    let copyright = Path::new("/usr/share/doc").join(&libc).join("copyright");
    let mut libraries = vec![(format!("Debian's {libc} ({version})"), copyright)];
    let unpacked = cross::c_libraries(arch)?;
    for package in ["libelf-dev", "zlib1g-dev"] {
        let docs = unpacked.join("usr/share/doc").join(package);
        // It begins `SOURCE (VERSION)`.
        let changes = Command::new("zcat").arg(docs.join("changelog.Debian.gz")).read()?;
        let version = changes.split(' ').nth(1).context("a changelog without a version")?;
        libraries.push((format!("Debian's {package} {version}"), docs.join("copyright")));
    }
    Ok(libraries)
}

/// Those of a crate and of the C library that it bundles, relative to the crate's `root`.
fn licence_files(root: &Path) -> Result<Vec<PathBuf>> {
    let is_licence = |file: &&Path| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        ["LICEN", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    Ok(tree::files(root)?
        .iter()
        .filter_map(|file| file.strip_prefix(root).ok())
        .filter(|file| file.iter().count() <= 2)
        .filter(|file| !UNUSED_COPIES.iter().any(|copy| file.starts_with(copy)))
        .filter(is_licence)
        .map(Path::to_owned)
        .collect())
}
