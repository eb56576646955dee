//! Builds the stand-in for SPE's hardware, together with the SPE driver of a guest's kernel.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;

use super::{
    Kernel,
    extras::contents,
    headers::{headers, package_version},
};
use crate::{arch::Arch, cache, debian, host, run::Run, workspace};

const DRIVER: &str = "arm_spe_pmu.c";

/// The modules that a guest with SPE loads.
pub const MODULES: [&str; 2] = ["spe_standin.ko", "spe_spin.ko"];

/// Returns the directory that holds [`MODULES`].
pub fn build(kernel: &Kernel) -> Result<PathBuf> {
    let files = contents(&workspace().join("tests/standin"))?;
    let name = format!("standin-{}", kernel.release(Arch::Arm64));
    cache::entry_for(&name, &files, |directory| {
        files.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text))?;
        fs::copy(driver(kernel)?, directory.join(DRIVER))?;
        Command::new("make")
            .arg("-C")
            .arg(headers(kernel)?)
            .arg(format!("M={}", directory.display()))
            .args(["ARCH=arm64", "CROSS_COMPILE=aarch64-linux-gnu-"])
            // The kernel may have been built with a newer GCC than the host's.
            .args(["CC=aarch64-linux-gnu-gcc", "CONFIG_CC_HAS_MIN_FUNCTION_ALIGNMENT="])
            .args(["CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])
            .read()
            .map(drop)
    })
}

/// The driver's source, from the package that the kernel was built from.
fn driver(kernel: &Kernel) -> Result<PathBuf> {
    let version = package_version(&headers(kernel)?)?;
    let entry = cache::entry(&format!("spe-driver-{version}"), |directory| {
        host::install(&["xz-utils"])?;
        let (package, source) =
            (tempfile::tempdir_in(directory)?, format!("linux-source-{}", kernel.series()));
        debian::unpack(Arch::Arm64, &[&format!("{source}={version}")], package.path())?;
        Command::new("tar")
            .current_dir(directory)
            .args(["--extract", "--occurrence", "--strip-components=3", "--file"])
            .arg(package.path().join(format!("usr/src/{source}.tar.xz")))
            .arg(format!("{source}/drivers/perf/{DRIVER}"))
            .read()
            .map(drop)
    })?;
    Ok(entry.join(DRIVER))
}
