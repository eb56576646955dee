//! Unpacks Debian packages of any architecture and release, without installing them.

use std::{
    env,
    fmt::Write as _,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{arch::Arch, cache, host, run::Run};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Unpacks `packages` into `into`. A name may end in `/RELEASE`.
pub fn unpack(arch: Arch, packages: &[&str], into: &Path) -> Result<()> {
    fetch(arch, into, |apt, debs| apt.current_dir(debs).arg("download").args(packages).read())
}

/// Unpacks a package of `release`, and all that it depends on.
pub fn unpack_with_dependencies(
    arch: Arch,
    package: &str,
    release: &str,
    into: &Path,
) -> Result<()> {
    fetch(arch, into, |apt, debs| download_missing(apt.args(["-t", release]), &[package], debs))
}

fn fetch(
    arch: Arch,
    into: &Path,
    download: impl Fn(&mut Command, &Path) -> Result<String>,
) -> Result<()> {
    let name = format!("apt-{arch}");
    let _lock = cache::lock(&name)?;
    let apt = PrivateApt { arch, state: cache::root()?.join(name) };
    let debs = tempfile::tempdir_in(cache::root()?)?;
    let download = || download(&mut apt.command(), debs.path());
    if download().is_err() {
        // The lists are missing, or older than the mirror.
        apt.update()?;
        download()?;
    }
    extract_all(debs.path(), into)
}

/// Unpacks host packages, with those of their dependencies that the host lacks.
pub fn unpack_for_host(packages: &[&str], into: &Path) -> Result<()> {
    host::update()?;
    let debs = tempfile::tempdir_in(cache::root()?)?;
    download_missing(&mut Command::new("apt-get"), packages, debs.path())?;
    extract_all(debs.path(), into)
}

fn download_missing(apt: &mut Command, packages: &[&str], debs: &Path) -> Result<String> {
    fs::create_dir_all(debs.join("partial"))?;
    apt.args(["install", "--download-only", "--reinstall", "--yes", "--no-install-recommends"])
        .arg("-oDebug::NoLocking=true")
        .arg(format!("-oDir::Cache::archives={}", debs.display()))
        .args(packages)
        .read()
}

fn extract_all(debs: &Path, into: &Path) -> Result<()> {
    for entry in fs::read_dir(debs)? {
        let deb = entry?.path();
        if deb.extension().is_some_and(|extension| extension == "deb") {
            Command::new("dpkg-deb").arg("--extract").args([&deb, into]).read()?;
        }
    }
    Ok(())
}

/// An apt with its own sources and lists, which leaves the host's alone.
struct PrivateApt {
    arch: Arch,
    state: PathBuf,
}

impl PrivateApt {
    fn command(&self) -> Command {
        let mut command = Command::new("apt-get");
        for (option, path) in [
            ("State::Lists", "lists"),
            ("State::status", "status"),
            ("Cache", "cache"),
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "empty"),
        ] {
            command.arg(format!("-oDir::{option}={}", self.state.join(path).display()));
        }
        command.arg(format!("-oAPT::Architecture={}", self.arch));
        command.arg(format!("-oAPT::Architectures={}", self.arch));
        command
    }

    fn update(&self) -> Result<()> {
        for directory in ["lists/partial", "cache/archives/partial", "empty"] {
            fs::create_dir_all(self.state.join(directory))?;
        }
        let main = mirror("SPE_AGENT_DEBIAN_MIRROR", "Debian")?;
        let security = mirror("SPE_AGENT_DEBIAN_SECURITY_MIRROR", "Debian-Security")?;
        let mut sources = String::new();
        for (mirror, release) in [
            (&main, "bookworm"),
            (&security, "bookworm-security"),
            (&main, "trixie"),
            (&main, "trixie-backports"),
        ] {
            writeln!(sources, "deb [signed-by={KEYRING} target=Packages] {mirror} {release} main")?;
        }
        fs::write(self.state.join("sources.list"), sources)?;
        fs::write(self.state.join("status"), "")?;
        self.command().args(["update", "--error-on=any"]).read().map(drop)
    }
}

/// The mirror named by `variable`, or else the one that the host uses for the archive `label`.
fn mirror(variable: &str, label: &str) -> Result<String> {
    if let Ok(mirror) = env::var(variable) {
        return Ok(mirror);
    }
    let configured = || {
        let uris = Command::new("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI)", &format!("Label: {label}")])
            .read();
        uris.ok()?.lines().next().map(str::to_owned)
    };
    // apt learns a source's label from its lists, which a new machine has yet to fetch.
    configured()
        .or_else(|| host::update().ok().and_then(|()| configured()))
        .with_context(|| format!("apt has no source for {label}: set {variable} to a mirror's URL"))
}
