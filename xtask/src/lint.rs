//! Formatting, layers and lints, for the host's crates, the fuzz targets and the BPF crates.

use std::fs;

use anyhow::Result;

use crate::{
    arch::Arch,
    bpf, host, layers,
    run::{Run, cargo},
    workspace,
};

const DENY_WARNINGS: [&str; 2] = ["--", "--deny=warnings"];

pub fn run() -> Result<()> {
    host::install(&host::BUILD_PACKAGES)?;
    cargo().args(["fmt", "--all", "--check"]).run()?;
    layers::check()?;
    cargo()
        .args(["clippy", "--quiet", "--locked", "--workspace", "--all-targets"])
        .arg("--features=vm-tests/guest")
        .args(DENY_WARNINGS)
        .run()?;
    fuzz_targets()?;
    bpf::command("clippy", Arch::HOST)?.args(DENY_WARNINGS).run()?;
    bpf::VARIANTS.into_iter().try_for_each(|variant| {
        bpf::command("clippy", Arch::HOST)?.args(bpf::flags_of(variant)).args(DENY_WARNINGS).run()
    })
}

/// With the same versions and target directory, most of the work has been done already.
fn fuzz_targets() -> Result<()> {
    const MANIFEST: &str = "--manifest-path=fuzz/Cargo.toml";
    fs::copy(workspace().join("Cargo.lock"), workspace().join("fuzz/Cargo.lock"))?;
    cargo().args(["fmt", MANIFEST, "--all", "--check"]).run()?;
    cargo()
        .args(["clippy", MANIFEST, "--quiet", "--workspace", "--no-default-features"])
        .arg("--target-dir=target")
        .args(DENY_WARNINGS)
        .run()
}
