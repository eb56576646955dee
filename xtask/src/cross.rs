//! Builds static programs for either architecture.

use std::{env, path::PathBuf, process::Stdio};

use anyhow::{Context, Result};

use crate::{arch::Arch, cache, debian, host, run::Run, toolchain::Toolchain};

/// What every guest has.
pub struct Programs {
    pub agent: PathBuf,
    pub workload: PathBuf,
    pub panics: PathBuf,
}

pub struct Tests {
    pub programs: Programs,
    pub bench: PathBuf,
    pub guest: PathBuf,
}

/// Installs a C compiler for `arch`, and returns a tree that has its libelf and zlib.
pub fn c_libraries(arch: Arch) -> Result<PathBuf> {
    host::install(&host::BUILD_PACKAGES)?;
    if arch != Arch::HOST {
        let compiler = format!("gcc-{}", arch.gnu_triplet().replace('_', "-"));
        host::install(&[&compiler, &libc_package(arch)])?;
    }
    cache::entry(&format!("libraries-{arch}"), |directory| {
        debian::unpack(arch, &["libelf-dev/bookworm", "zlib1g-dev/bookworm"], directory)
    })
}

/// The host's package that has the C library for `arch`.
pub fn libc_package(arch: Arch) -> String {
    if arch == Arch::HOST { "libc6-dev".into() } else { format!("libc6-dev-{arch}-cross") }
}

/// The directories that a panic's message would name, and what it says in their place. Cargo names
/// the checkout's own files by relative paths.
pub fn build_paths() -> Result<[(PathBuf, &'static str); 3]> {
    let cargo_home = env::var_os("CARGO_HOME").context("start this task with `cargo xtask`")?;
    Ok([
        (cargo_home.into(), "cargo"),
        (Toolchain::CURRENT.sysroot()?, "rust"),
        (cache::root()?, "cache"),
    ])
}

/// The agent is the one that `dist` ships. Building it without the tests would compile it once more,
/// because those turn on more features of its dependencies.
pub fn build(arch: Arch) -> Result<Programs> {
    build_tests(arch).map(|tests| tests.programs)
}

/// Less optimized, and so ready in a fraction of the time.
pub fn build_for_demo(arch: Arch) -> Result<Programs> {
    compile(arch, &["--profile=demo", "--bin=spe-agent", "--bin=spe-workload", "--bin=spe-panics"])?
        .programs()
}

pub fn build_tests(arch: Arch) -> Result<Tests> {
    let built = compile(arch, &["--release", "--bins", "--test=guest"])?;
    Ok(Tests {
        programs: built.programs()?,
        bench: built.executable("spe-bench")?,
        guest: built.executable("guest")?,
    })
}

fn compile(arch: Arch, targets: &[&str]) -> Result<Built> {
    let libraries = c_libraries(arch)?;
    let triplet = arch.gnu_triplet();
    let toolchain = Toolchain::CURRENT;
    let target = arch.rust_target();
    let archives = libraries.join("usr/lib").join(&triplet);
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned()];
    flags.extend(
        build_paths()?.map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())),
    );
    let mut command = toolchain.cargo();
    command
        .args(["build", "--quiet", "--locked", "--target", &target])
        .args(["--package=spe-agent", "--package=vm-tests"])
        .args(targets)
        .args(["--features=vm-tests/guest,libbpf-rs/static"])
        // Tests probe a workload's functions by name.
        .arg("--config=profile.release.package.vm-tests.strip='debuginfo'")
        .arg("--message-format=json-render-diagnostics")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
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
    command.read().map(Built)
}

/// Cargo's messages, as lines of JSON.
struct Built(String);

impl Built {
    fn programs(&self) -> Result<Programs> {
        Ok(Programs {
            agent: self.executable("spe-agent")?,
            workload: self.executable("spe-workload")?,
            panics: self.executable("spe-panics")?,
        })
    }

    fn executable(&self, name: &str) -> Result<PathBuf> {
        let messages = self.0.lines();
        messages
            .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
            .filter(|message| message["target"]["name"] == name)
            .find_map(|message| message["executable"].as_str().map(PathBuf::from))
            .with_context(|| format!("cargo did not build {name}"))
    }
}
