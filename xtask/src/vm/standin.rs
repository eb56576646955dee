//! Builds the stand-in SPE driver for a guest's kernel.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, bail};

use super::Kernel;
use crate::{arch::Arch, cache, debian, run::Run, workspace};

pub fn module(kernel: &Kernel) -> Result<PathBuf> {
    let version = &kernel.version;
    let source = fs::read(workspace().join("tests/standin/spe_standin.c"))?;
    let entry = cache::entry_for(&format!("standin-{version}"), &source, |directory| {
        fs::write(directory.join("spe_standin.c"), &source)?;
        fs::write(directory.join("Kbuild"), "obj-m := spe_standin.o\nccflags-y := -Werror\n")?;
        Command::new("make")
            .arg("-C")
            .arg(headers(kernel)?)
            .arg(format!("M={}", directory.display()))
            .args(["ARCH=arm64", "CROSS_COMPILE=aarch64-linux-gnu-"])
            .args(["CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])
            .read()
            .map(drop)
    })?;
    Ok(entry.join("spe_standin.ko"))
}

/// The directory in which to run kbuild for arm64. From 6.12 on, its `vmlinux` has the BTF.
pub fn headers(kernel: &Kernel) -> Result<PathBuf> {
    let version = &kernel.version;
    let kbuild = if version.starts_with("6.1.") {
        "linux-kbuild-6.1".to_owned()
    } else if version.starts_with("6.12.") {
        format!("linux-kbuild-{version}")
    } else {
        bail!("the stand-in SPE driver builds for 6.1 and 6.12 only: choose one with --kernel");
    };
    let [own, common] = ["arm64", "common"].map(|part| format!("linux-headers-{version}-{part}"));
    let name = format!("headers-{version}");
    let sources = cache::root()?.join(&name).join("usr/src");
    cache::entry(&name, |tree| {
        debian::unpack(Arch::Arm64, &[&own, &common], tree)
            .and_then(|()| debian::unpack(Arch::HOST, &[&kbuild], tree))
            .with_context(|| {
                format!("cannot fetch {own}. Mirrors drop old headers: name another --kernel")
            })?;
        // The Makefile expects to be installed.
        let makefile = tree.join("usr/src").join(&own).join("Makefile");
        let moved = fs::read_to_string(&makefile)?.replace("/usr/src", &sources.to_string_lossy());
        Ok(fs::write(makefile, moved)?)
    })?;
    Ok(sources.join(own))
}
