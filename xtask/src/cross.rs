//! Builds static programs for either architecture.

use std::{path::PathBuf, process::Stdio};

use anyhow::{Context, Result};

use crate::{arch::Arch, cache, debian, host, run::Run, toolchain::Toolchain};

pub struct Programs {
    pub agent: PathBuf,
    pub workload: PathBuf,
    pub panics: PathBuf,
    pub bench: PathBuf,
    pub guest_tests: PathBuf,
}

/// Installs a C compiler for `arch`, and returns a tree that has its libelf and zlib.
pub fn c_libraries(arch: Arch) -> Result<PathBuf> {
    host::install(&host::BUILD_PACKAGES)?;
    if arch != Arch::HOST {
        let compiler = format!("gcc-{}", arch.gnu_triplet().replace('_', "-"));
        host::install(&[&compiler, &format!("libc6-dev-{arch}-cross")])?;
    }
    cache::entry(&format!("libraries-{arch}"), |directory| {
        debian::unpack(arch, &["libelf-dev/bookworm", "zlib1g-dev/bookworm"], directory)
    })
}

pub fn build(arch: Arch) -> Result<Programs> {
    let libraries = c_libraries(arch)?;
    let triplet = arch.gnu_triplet();
    let toolchain = Toolchain::CURRENT;
    let target = arch.rust_target();
    let archives = libraries.join("usr/lib").join(&triplet);
    let mut command = toolchain.cargo();
    command
        .args(["build", "--quiet", "--locked", "--release", "--target", &target])
        .args(["--package=spe-agent", "--package=vm-tests", "--bins", "--test=guest"])
        .args(["--features=vm-tests/guest,libbpf-rs/static"])
        // Tests probe a workload's functions by name.
        .arg("--config=profile.release.package.vm-tests.strip='debuginfo'")
        .arg("--message-format=json-render-diagnostics")
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env("LIBBPF_SYS_EXTRA_CFLAGS", format!("-I{}", libraries.join("usr/include").display()))
        .env("LIBBPF_SYS_LIBRARY_PATH", archives)
        .stderr(Stdio::inherit());
    // Naming the host's linker too would rebuild all macros at each change of architecture.
    if arch != Arch::HOST {
        let key = target.to_uppercase().replace('-', "_");
        command.env(format!("CARGO_TARGET_{key}_LINKER"), format!("{triplet}-gcc"));
    }
    if !toolchain.add_target(&target)? {
        toolchain.build_std(&mut command, "std,test")?;
    }

    let messages = command.read()?;
    let executable = |name: &str| {
        messages
            .lines()
            .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
            .filter(|message| message["target"]["name"] == name)
            .find_map(|message| message["executable"].as_str().map(PathBuf::from))
            .with_context(|| format!("cargo did not build {name}"))
    };
    Ok(Programs {
        agent: executable("spe-agent")?,
        workload: executable("spe-workload")?,
        panics: executable("spe-panics")?,
        bench: executable("spe-bench")?,
        guest_tests: executable("guest")?,
    })
}
