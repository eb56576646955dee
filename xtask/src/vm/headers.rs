//! A guest kernel's headers, with which the host builds arm64 modules.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::Kernel;
use crate::{arch::Arch, cache, debian};

/// Debian 13's modpost needs a newer C library than Debian 12 has, so one lies beside it.
const MODPOST: &str = r#"#!/bin/sh
libraries=$(echo "${0%/*}"/libc/usr/lib/*-linux-gnu)
exec "$libraries"/ld-linux-* --library-path "$libraries" "$0.real-lsb-64" "$@"
"#;

/// The directory in which to run kbuild for arm64. From 6.12 on, its `vmlinux` has the BTF.
pub fn headers(kernel: &Kernel) -> Result<PathBuf> {
    let (version, release) = (&kernel.version, kernel.release(Arch::Arm64));
    let kbuild = format!("linux-kbuild-{}", if kernel.series() == "6.1" { "6.1" } else { version });
    let [own, common] =
        [&release, &format!("{version}-common")].map(|it| format!("linux-headers-{it}"));
    let name = format!("kbuild-{release}");
    let sources = cache::root()?.join(&name).join("usr/src");
    cache::entry(&name, |tree| {
        debian::unpack(Arch::Arm64, &[&own, &common], tree)
            .and_then(|()| debian::unpack(Arch::HOST, &[&kbuild], tree))
            .with_context(|| {
                format!("cannot fetch {own}. Mirrors drop old headers: name another --kernel")
            })?;
        let tools = tree.join("usr/lib").join(&kbuild).join("scripts/mod");
        debian::unpack(Arch::HOST, &["libc6/trixie"], &tools.join("libc"))?;
        fs::write(tools.join("modpost"), MODPOST)?;
        fs::set_permissions(tools.join("modpost"), fs::Permissions::from_mode(0o755))?;
        // The Makefile expects to be installed.
        let makefile = tree.join("usr/src").join(&own).join("Makefile");
        let moved = fs::read_to_string(&makefile)?.replace("/usr/src", &sources.to_string_lossy());
        Ok(fs::write(makefile, moved)?)
    })?;
    Ok(sources.join(own))
}

/// The version of the Debian packages that `headers` come from, such as `6.1.195-1`.
pub fn package_version(headers: &Path) -> Result<String> {
    let definition = fs::read_to_string(headers.join("include/generated/package.h"))?;
    let version = definition.split(['"', ' ']).skip_while(|&word| word != "Debian").nth(1);
    Ok(version.context("the headers do not name their package's version")?.to_owned())
}
