//! Debian packages on the machine that runs the tasks.

use std::{
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::{cache, run::Run};

/// What libbpf's build needs.
pub const BUILD_PACKAGES: [&str; 5] = ["gcc", "make", "pkg-config", "libelf-dev", "zlib1g-dev"];

/// How long to wait for another apt, such as that of unattended upgrades.
const LOCK_TIMEOUT: Duration = Duration::from_mins(30);

/// Installs those that are missing. Nothing is ever removed to make room.
pub fn install(packages: &[&str]) -> Result<()> {
    let _lock = cache::lock("host")?;
    let missing: Vec<_> = packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    eprintln!("xtask: installing {names}");
    update()?;
    apt_get()
        .args(["install", "--yes", "--no-install-recommends", "--no-remove"])
        .args(missing)
        .read()
        .with_context(|| format!("install these packages yourself: {names}"))?;
    Ok(())
}

pub fn update() -> Result<()> {
    // apt can wait for dpkg's lock, but not for that of its lists.
    let started = Instant::now();
    loop {
        match apt_get().arg("update").read() {
            Err(error) if is_locked(&error) && started.elapsed() < LOCK_TIMEOUT => {
                thread::sleep(Duration::from_secs(2));
            }
            result => return result.context("cannot update the package lists").map(drop),
        }
    }
}

fn is_locked(error: &anyhow::Error) -> bool {
    error.to_string().contains("Could not get lock")
}

fn is_installed(package: &str) -> bool {
    Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status}\n", package])
        .read()
        .is_ok_and(|states| states.lines().any(|state| state == "installed"))
}

/// `apt-get`, as root.
fn apt_get() -> Command {
    let mut command = Command::new(if nix::unistd::geteuid().is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "LC_ALL=C", "apt-get"]);
    command.arg(format!("-oDPkg::Lock::Timeout={}", LOCK_TIMEOUT.as_secs()));
    command
}
