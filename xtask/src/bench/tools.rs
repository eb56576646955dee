//! Builds what the agent is compared with. Debian's own bpftool and perf lack the commands.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::Result;

use crate::{
    arch::Arch,
    cache, cross, debian, host,
    run::Run,
    vm::{self, Kernel},
    workspace,
};

const CLANG: &str = "clang-22";
const SOURCE: &str = "linux-source-6.12";
const SOURCE_PARTS: [&str; 7] =
    ["Makefile", "arch/arm64", "arch/x86", "include/uapi", "kernel/bpf", "scripts", "tools"];

/// Only their BPF programs are measured, and those are always optimised.
const QUICK_BUILD: &str = "-O0 -g0";

/// The empty and the minimal pairs.
pub fn pairs() -> Result<PathBuf> {
    let source = workspace().join("tests/bench/pairs.bpf.c");
    let entry = cache::entry_for("bench-pairs", &(CLANG, fs::read(&source)?), |directory| {
        host::install(&[CLANG, "libbpf-dev", "linux-libc-dev"])?;
        Command::new(CLANG)
            .args(["--target=bpf", "-O2", "-g", "-Wall", "-Werror", "-c"])
            .arg(format!("-I/usr/include/{}", Arch::HOST.gnu_triplet()))
            .arg(&source)
            .arg("-o")
            .arg(directory.join("pairs.bpf.o"))
            .run()
    })?;
    Ok(entry.join("pairs.bpf.o"))
}

/// For arm64 only, because all of its metrics need a PMU.
pub fn bpftool() -> Result<PathBuf> {
    build("bpftool", Arch::Arm64, |make, output, link_flags| {
        let headers = vm::headers(&Kernel::from(Kernel::DEFAULT).with_headers())?;
        make.arg("--directory=tools/bpf/bpftool")
            .arg(format!("OUTPUT={}/", output.display()))
            .arg(format!("VMLINUX_BTF={}", headers.join("vmlinux").display()))
            .arg(format!("EXTRA_LDFLAGS={link_flags}"))
            .args(["feature-llvm=0", "feature-clang-bpf-co-re=1"]);
        Ok(())
    })
}

pub fn perf(arch: Arch) -> Result<PathBuf> {
    build("perf", arch, |make, output, link_flags| {
        let left_out =
            ["JEVENTS", "LIBLLVM", "LIBPERL", "LIBPYTHON", "LIBTRACEEVENT", "SHELLCHECK"];
        make.args(["--directory=tools/perf", "--file=Makefile.perf"])
            .arg(format!("O={}", output.display()))
            .arg(format!("LDFLAGS={link_flags}"))
            .args(["BUILD_BPF_SKEL=1", "DEBUG=1", "WERROR=0"])
            .args(left_out.map(|feature| format!("NO_{feature}=1")))
            .arg(output.join("perf"));
        Ok(())
    })
}

/// Debian's perf 6.1 and 6.12, which `report` is timed against. Unlike `perf`, they are optimised.
pub fn packaged_perfs() -> Result<[PathBuf; 2]> {
    host::install(&["linux-perf"])?;
    Ok(["/usr/bin/perf".into(), vm::debian_perf(Arch::HOST)?.join("usr/local/bin/perf")])
}

/// A static build. `configure` gets the directory to build in, and the linker's flags.
fn build(
    name: &str,
    arch: Arch,
    configure: impl FnOnce(&mut Command, &Path, &str) -> Result<()>,
) -> Result<PathBuf> {
    let entry = cache::entry(&format!("{name}-of-{SOURCE}-{arch}"), |directory| {
        host::install(&[CLANG, "llvm-22", "bison", "flex", "python3"])?;
        let libraries = cross::c_libraries(arch)?.join("usr");
        let triplet = arch.gnu_triplet();
        let output = tempfile::tempdir_in(directory)?;
        let mut make = Command::new("make");
        make.current_dir(source()?)
            .arg(format!("--jobs={}", thread::available_parallelism()?))
            .arg(format!("ARCH={}", if arch == Arch::Arm64 { "arm64" } else { "x86" }))
            .arg(format!("CROSS_COMPILE={triplet}-"))
            .args([&format!("CLANG={CLANG}"), "LLVM_STRIP=llvm-strip-22"])
            .arg(format!("EXTRA_CFLAGS={QUICK_BUILD} -I{}", libraries.join("include").display()));
        let link_flags = format!("-static -L{}", libraries.join("lib").join(triplet).display());
        configure(&mut make, output.path(), &link_flags)?;
        make.read()?;
        Ok(fs::rename(output.path().join(name), directory.join(name))?)
    })?;
    Ok(entry.join(name))
}

fn source() -> Result<PathBuf> {
    cache::entry(SOURCE, |tree| {
        host::install(&["xz-utils"])?;
        let package = tempfile::tempdir_in(tree)?;
        debian::unpack(Arch::HOST, &[&format!("{SOURCE}/bookworm-security")], package.path())?;
        Command::new("tar")
            .current_dir(tree)
            .args(["--extract", "--strip-components=1", "--file"])
            .arg(package.path().join(format!("usr/src/{SOURCE}.tar.xz")))
            .args(SOURCE_PARTS.map(|part| format!("{SOURCE}/{part}")))
            .run()
    })
}
