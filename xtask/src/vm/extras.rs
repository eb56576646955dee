//! Files that only some guests need. Each extra is a tree that is laid over the guest's root.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::Guest;
use crate::{arch::Arch, cache, debian, host, run::Run, workspace};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Extra {
    /// The programs of tests/workloads, and spe-panics
    Workloads,
    /// Debian's redis-server, redis-cli and redis-benchmark
    Redis,
    /// Debian's python3.11, nginx and bash
    Shipped,
    /// Debian's /dummy.ko and /overlay.ko (6.1 and 6.12)
    Module,
    /// Debian 13's perf, which is that of Linux 6.12
    Perf,
    /// The perf of Debian 13's backports, which is as new as the latest kernel
    NewestPerf,
    /// Debian's systemd, which then is the first process
    Systemd,
    /// Debian's sqlite3, pigz, jq, protoc and gofmt, with their inputs in /jobs
    Judged,
}

/// The workloads in Go are built with Debian 12's, and again with this one.
const NEWEST_GO: &str = "1.27";

const CPP_RUNTIME: [&str; 2] = ["libgcc-s1", "libstdc++6"];

/// Beyond the C++ runtime and what every guest has.
const REDIS: [&str; 12] = [
    "redis-server",
    "redis-tools",
    "libatomic1",
    "libgcrypt20",
    "libgpg-error0",
    "libjemalloc2",
    "liblz4-1",
    "liblzf1",
    "liblzma5",
    "libssl3",
    "libsystemd0",
    "libzstd1",
];

const SHIPPED: [&str; 10] = [
    "bash",
    "libtinfo6",
    "python3.11-minimal",
    "libpython3.11-minimal",
    "libexpat1",
    "nginx",
    "libcrypt1",
    "libpcre2-8-0",
    "libssl3",
    "zlib1g",
];

impl Extra {
    pub fn trees(self, guest: &Guest) -> Result<Vec<PathBuf>> {
        let arch = guest.arch;
        let cpp_runtime = || bookworm("cpp-runtime", arch, &CPP_RUNTIME);
        Ok(match self {
            Self::Workloads => vec![cpp_runtime()?, workloads(arch)?],
            Self::Redis => vec![cpp_runtime()?, bookworm("redis", arch, &REDIS)?],
            Self::Shipped => vec![bookworm("shipped", arch, &SHIPPED)?],
            Self::Module => vec![modules(guest, &["drivers/net/dummy", "fs/overlayfs/overlay"])?],
            Self::Systemd => vec![cache::entry(&format!("systemd-{arch}"), |tree| {
                debian::unpack_with_dependencies(arch, "systemd", "bookworm", tree)
            })?],
            Self::Perf => vec![perf(arch)?],
            Self::NewestPerf => vec![perf_of(arch, "trixie-backports", "newest")?],
            Self::Judged => vec![judged(arch)?, workspace().join("tests/judge")],
        })
    }
}

fn bookworm(name: &str, arch: Arch, packages: &[&str]) -> Result<PathBuf> {
    cache::entry_for(&format!("{name}-{arch}"), &packages, |tree| {
        let packages: Vec<_> = packages.iter().map(|name| format!("{name}/bookworm")).collect();
        debian::unpack(arch, &packages.iter().map(String::as_str).collect::<Vec<_>>(), tree)
    })
}

/// With its own C library, so that the tree also runs outside a guest.
pub fn judged(arch: Arch) -> Result<PathBuf> {
    const PACKAGES: &str = "libc6 libgcc-s1 libstdc++6 zlib1g pigz sqlite3 libsqlite3-0 libreadline8 \
        libtinfo6 jq libjq1 libonig5 protobuf-compiler libprotoc32 libprotobuf32";
    cache::entry_for(&format!("judged-{arch}"), &PACKAGES, |tree| {
        let packages: Vec<_> = PACKAGES.split(' ').map(|name| format!("{name}/bookworm")).collect();
        debian::unpack(arch, &packages.iter().map(String::as_str).collect::<Vec<_>>(), tree)?;
        let go = tempfile::tempdir_in(tree)?;
        debian::unpack(arch, &["golang-1.19-go/bookworm"], go.path())?;
        fs::rename(go.path().join("usr/lib/go-1.19/bin/gofmt"), tree.join("usr/bin/gofmt"))?;
        let unused = ["usr/share".to_owned(), format!("usr/lib/{}/gconv", arch.gnu_triplet())];
        Ok(unused.iter().try_for_each(|folder| fs::remove_dir_all(tree.join(folder)))?)
    })
}

pub fn perf(arch: Arch) -> Result<PathBuf> {
    perf_of(arch, "trixie", "debian")
}

/// It needs a newer C library than the guest's, so it keeps its own loader and libraries. The tree
/// also runs where it lies, as `usr/local/bin/perf`.
fn perf_of(arch: Arch, release: &str, name: &str) -> Result<PathBuf> {
    const LAUNCHER: &str = r#"#!/bin/sh
home=${0%/*}/../../../opt/perf
exec "$home"/ld-linux-* --library-path "$home" "$home/perf" "$@"
"#;
    cache::entry_for(&format!("{name}-perf-{arch}"), &LAUNCHER, |tree| {
        let packages = tempfile::tempdir_in(tree)?;
        debian::unpack_with_dependencies(arch, "linux-perf", release, packages.path())?;
        let (home, bin) = (tree.join("opt/perf"), tree.join("usr/local/bin"));
        [&home, &bin].into_iter().try_for_each(fs::create_dir_all)?;
        fs::rename(packages.path().join("usr/bin/perf"), home.join("perf"))?;
        for library in fs::read_dir(packages.path().join("usr/lib").join(arch.gnu_triplet()))? {
            let library = library?;
            if !library.file_type()?.is_dir() {
                fs::rename(library.path(), home.join(library.file_name()))?;
            }
        }
        fs::write(bin.join("perf"), LAUNCHER)?;
        Ok(fs::set_permissions(bin.join("perf"), fs::Permissions::from_mode(0o755))?)
    })
}

fn workloads(arch: Arch) -> Result<PathBuf> {
    let directory = workspace().join("tests/workloads");
    let triplet = arch.gnu_triplet();
    cache::entry_for(&format!("workloads-{arch}"), &(contents(&directory)?, NEWEST_GO), |tree| {
        let cross = format!("g++-{}", triplet.replace('_', "-"));
        host::install(&[
            if arch == Arch::HOST { "g++" } else { &cross },
            "golang-go",
            "systemtap-sdt-dev",
        ])?;
        Command::new("make")
            .current_dir(&directory)
            .arg(format!("ROOT={}", tree.display()))
            .args([format!("TRIPLET={triplet}"), format!("GOARCH={arch}")])
            .arg(format!("NEWEST_GO={}", newest_go()?.display()))
            .env("GOCACHE", cache::root()?.join("go-build"))
            .env("GOPATH", cache::root()?.join("go"))
            .read()
            .map(drop)
    })
}

/// Gives its `GOROOT`.
fn newest_go() -> Result<PathBuf> {
    let tree = cache::entry(&format!("go-{NEWEST_GO}"), |tree| {
        let [go, source] =
            ["go", "src"].map(|it| format!("golang-{NEWEST_GO}-{it}/trixie-backports"));
        debian::unpack(Arch::HOST, &[&go, &source], tree)
    })?;
    Ok(tree.join(format!("usr/lib/go-{NEWEST_GO}")))
}

/// The files of a directory, by name.
pub fn contents(directory: &Path) -> Result<BTreeMap<std::ffi::OsString, Vec<u8>>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        files.insert(entry.file_name(), fs::read(entry.path())?);
    }
    Ok(files)
}

/// Debian's modules that depend on no other, in the root.
pub fn modules(guest: &Guest, paths: &[&str]) -> Result<PathBuf> {
    let (arch, release) = (guest.arch, guest.kernel().release(guest.arch));
    cache::entry_for(&format!("modules-{release}"), &paths, |tree| {
        let package = tempfile::tempdir_in(tree)?;
        debian::unpack(arch, &[&format!("linux-image-{release}")], package.path())?;
        for path in paths {
            let mut module = ["lib", "usr/lib"]
                .into_iter()
                .flat_map(|lib| {
                    ["ko", "ko.xz"]
                        .map(|kind| format!("{lib}/modules/{release}/kernel/{path}.{kind}"))
                })
                .map(|path| package.path().join(path))
                .find(|path| path.exists())
                .with_context(|| format!("linux-image-{release} has no module {path}"))?;
            if module.extension().is_some_and(|extension| extension == "xz") {
                host::install(&["xz-utils"])?;
                Command::new("unxz").arg(&module).read()?;
                module.set_extension("");
            }
            fs::rename(&module, tree.join(module.file_name().unwrap_or_default()))?;
        }
        Ok(())
    })
}
