//! `cargo install`, on a machine that has stable Rust and nothing for BPF.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    arch::Arch,
    cache, host,
    run::{Run, cargo},
    toolchain::Toolchain,
    workspace,
};

/// Installs the agent under `scratch`, with the command of docs/reference/install.md, and returns it.
pub fn install(scratch: &Path) -> Result<PathBuf> {
    host::install(&host::BUILD_PACKAGES)?;
    let version = Toolchain::CURRENT.version()?;
    ensure!(!version.contains('-'), "this check is about stable Rust, and {version} is not");
    let _lock = cache::lock("from-source")?;
    let state = cache::root()?.join("from-source");
    let repository = snapshot(&state.join("spe-agent.git"))?;

    // Dependencies that an earlier check built in this same way are kept, and our crates are not.
    let builds = state.join("target");
    cargo()
        .args(["clean", "--quiet", "--release", "-pspe-agent", "-pagent-common", "--target-dir"])
        .arg(&builds)
        .run()?;

    let toolchain = Toolchain::CURRENT.sysroot()?;
    let path = [toolchain.join("bin"), "/usr/bin".into(), "/bin".into()];
    let linker = path.iter().map(|directory| directory.join("bpf-linker")).find(|it| it.exists());
    ensure!(linker.is_none(), "this check needs a PATH without {linker:?}");
    let sysroot = bare_sysroot(&toolchain, &state.join("sysroot"))?;
    let mut command = Command::new(toolchain.join("bin/cargo"));
    let settings = ["RUSTC", "RUSTFLAGS", "CARGO_PROFILE", "CARGO_BUILD", "LIBBPF", "LD_LIBRARY"];
    for (name, _) in env::vars_os() {
        if settings.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    command
        .current_dir(scratch)
        .args(["install", "--locked", "--git", &repository, "spe-agent"])
        .env("PATH", env::join_paths(path)?)
        .env("CARGO_ENCODED_RUSTFLAGS", format!("--sysroot={}", sysroot.display()))
        .env("CARGO_INSTALL_ROOT", scratch)
        .env("CARGO_TARGET_DIR", builds)
        .read()?;
    Ok(scratch.join("bin/spe-agent"))
}

/// Commits the checkout's files as they are now to `repository`, and returns its URL.
///
/// The checkout's own URL would leave out uncommitted work, and cargo cannot fetch a shallow clone.
fn snapshot(repository: &Path) -> Result<String> {
    Command::new("git").args(["init", "--bare"]).arg(repository).read()?;
    let git = |args: &[&str]| {
        Command::new("git")
            .current_dir(workspace())
            .envs([("GIT_DIR", repository), ("GIT_WORK_TREE", workspace())])
            .args(["-c", "user.name=spe-agent", "-c", "user.email=", "-c", "commit.gpgsign=false"])
            .args(args)
            .read()
    };
    git(&["add", "--all"])?;
    git(&["commit", "--allow-empty", "--no-verify", "--message=Snapshot"])?;
    Ok(format!("file://{}", repository.display()))
}

/// Makes `bare` a sysroot with the host's standard library alone: no source, and no other target.
fn bare_sysroot(toolchain: &Path, bare: &Path) -> Result<PathBuf> {
    if bare.exists() {
        fs::remove_dir_all(bare)?;
    }
    fs::create_dir_all(bare.join("lib/rustlib"))?;
    let host = Path::new("lib/rustlib").join(Arch::HOST.rust_target());
    symlink(toolchain.join(&host), bare.join(host))?;
    Ok(bare.to_owned())
}
