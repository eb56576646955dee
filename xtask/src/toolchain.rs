//! The parts of Rust beyond a plain toolchain.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result};

use crate::{
    cache,
    run::{Run, cargo},
};

/// A rustup toolchain by name, or the one that runs this task.
#[derive(Clone, Copy)]
pub struct Toolchain(Option<&'static str>);

impl Toolchain {
    pub const CURRENT: Self = Self(None);

    /// Exactly this release, which rustup installs if it is not the current one.
    pub fn release(version: &'static str) -> Result<Self> {
        if Self::CURRENT.version()? == version {
            return Ok(Self::CURRENT);
        }
        let pinned = Self(Some(version));
        if pinned.version().is_err() {
            Command::new("rustup")
                .args(["toolchain", "install", version, "--profile=minimal", "--component=clippy"])
                .read()
                .with_context(|| format!("this task needs Rust {version}"))?;
        }
        Ok(pinned)
    }

    pub fn cargo(self) -> Command {
        self.select(cargo())
    }

    /// Whether a prebuilt standard library for `target` is there, or could be added.
    pub fn add_target(self, target: &str) -> Result<bool> {
        Ok(self.rustlib()?.join(target).exists() || self.rustup(["target", "add", target]))
    }

    /// The standard library's source: rustup's, or else conda-forge's of the same version.
    pub fn library_source(self) -> Result<PathBuf> {
        let own = self.rustlib()?.join("src/rust/library");
        if own.exists() || self.rustup(["component", "add", "rust-src"]) {
            return Ok(own);
        }
        let version = self.version()?;
        let entry = cache::entry(&format!("rust-src-{version}"), |directory| {
            Command::new("micromamba")
                .args(["create", "--yes", "--no-deps", "--channel=conda-forge", "--prefix"])
                .arg(directory.join("env"))
                .arg(format!("rust-src={version}"))
                .read()
                .context("rustup cannot add rust-src: install it, or install micromamba")
                .map(drop)
        })?;
        Ok(entry.join("env/lib/rustlib/src/rust/library"))
    }

    /// Makes a cargo command build these standard crates from source.
    pub fn build_std(self, command: &mut Command, crates: &str) -> Result<()> {
        command
            .arg(format!("-Zbuild-std={crates}"))
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", self.library_source()?);
        Ok(())
    }

    pub fn version(self) -> Result<String> {
        let line = self.select(Command::new("rustc")).arg("--version").read()?;
        Ok(line.split(' ').nth(1).context("rustc gave no version")?.to_owned())
    }

    pub fn sysroot(self) -> Result<PathBuf> {
        self.select(Command::new("rustc")).arg("--print=sysroot").read().map(PathBuf::from)
    }

    fn rustlib(self) -> Result<PathBuf> {
        Ok(self.sysroot()?.join("lib/rustlib"))
    }

    fn rustup(self, args: [&str; 3]) -> bool {
        self.select(Command::new("rustup")).args(args).read().is_ok()
    }

    fn select(self, mut command: Command) -> Command {
        if let Some(name) = self.0 {
            command.env("RUSTUP_TOOLCHAIN", name);
        }
        command
    }
}
