//! Builds the committed BPF objects, byte for byte the same in any checkout.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    arch::Arch,
    cache, host,
    run::{Run, cargo},
    toolchain::Toolchain,
    workspace,
};

/// Other versions give other bytes.
const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
const LLVM: &str = "/usr/lib/llvm-22";

const TARGET: &str = "bpfel-unknown-none";

/// Each object, and the directory that holds one copy of it for each architecture.
const OBJECTS: [(&str, &str); 6] = [
    ("probes", "agent/bpf"),
    ("threads", "agent/bpf"),
    ("moves", "agent/bpf"),
    ("calibration", "agent/bpf"),
    ("workloads", "tests/bpf/objects"),
    ("two_maps", "tests/bpf/objects"),
];

/// `threads` is built again with each of these features, as the object of that name.
pub const VARIANTS: [&str; 2] = ["details", "spans"];

pub fn flags_of(variant: &str) -> [String; 2] {
    ["--bin=threads".to_owned(), format!("--features=agent-ebpf/{variant}")]
}

pub fn run(check: bool) -> Result<()> {
    host::install(&["gcc", "g++", "llvm-22-dev"])?;
    let linker = linker()?;
    for arch in Arch::ALL {
        let build = |flags: &[String]| {
            let mut command = command("build", arch)?;
            command.args(flags).env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &linker).run()
        };
        let place = |directory: &str| workspace().join(directory).join(arch.machine());
        build(&[])?;
        for (name, directory) in OBJECTS {
            commit(name, &place(directory), name, check)?;
        }
        for variant in VARIANTS {
            build(&flags_of(variant))?;
            commit("threads", &place("agent/bpf"), variant, check)?;
        }
    }
    Ok(())
}

/// Puts the `program` that was just built in its place, or checks that it is there.
fn commit(program: &str, directory: &Path, name: &str, check: bool) -> Result<()> {
    let built = stripped(&target_directory().join(TARGET).join("bpf").join(program))?;
    let committed = directory.join(format!("{name}.o"));
    if check {
        ensure!(
            fs::read(&committed).is_ok_and(|bytes| bytes == built),
            "{} is stale: run `cargo xtask bpf` and commit the result",
            committed.display()
        );
        return Ok(());
    }
    fs::create_dir_all(directory)?;
    Ok(fs::write(committed, built)?)
}

/// A cargo `subcommand` for all BPF crates.
pub fn command(subcommand: &str, arch: Arch) -> Result<Command> {
    let toolchain = Toolchain::release(RUST)?;
    let mut command = toolchain.cargo();
    command
        .args([subcommand, "--quiet", "--locked", "--profile=bpf", "--target", TARGET])
        .args(["--package=agent-ebpf", "--package=workloads-ebpf", "--features=bpf"])
        .env("CARGO_TARGET_DIR", target_directory())
        // An incremental build inlines differently.
        .env("CARGO_INCREMENTAL", "0")
        .env("AYA_BPF_TARGET_ARCH", arch.machine());
    toolchain.build_std(&mut command, "core")?;

    // BTF names every source file, so keep the builder's directories out of it.
    let mut flags = vec!["-Clink-arg=--btf".to_owned()];
    for (from, to) in [
        (workspace().to_owned(), "."),
        (toolchain.library_source()?, "library"),
        (registry_source()?, "crates"),
    ] {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    }
    command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}

fn target_directory() -> PathBuf {
    workspace().join("target/ebpf")
}

/// The directory in which cargo unpacks dependencies.
fn registry_source() -> Result<PathBuf> {
    let metadata = cargo()
        .args(["metadata", "--format-version=1", "--locked", "--all-features"])
        .args(["--filter-platform", &Arch::HOST.rust_target()])
        .read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    packages
        .find(|package| package["name"] == "aya-ebpf")
        .and_then(|package| Path::new(package["manifest_path"].as_str()?).ancestors().nth(2))
        .map(Path::to_owned)
        .context("cargo does not list aya-ebpf")
}

fn linker() -> Result<PathBuf> {
    let root = cache::entry(&format!("bpf-linker-{LINKER}"), |directory| {
        cargo()
            .args(["install", "bpf-linker", "--locked", "--version", LINKER])
            .args(["--no-default-features", "--features=llvm-22", "--root"])
            .arg(directory)
            .env("LLVM_PREFIX", LLVM)
            .read()
            .map(drop)
    })?;
    Ok(root.join("bin/bpf-linker"))
}

/// The object without DWARF. Its BTF stays.
fn stripped(object: &Path) -> Result<Vec<u8>> {
    let output = object.with_extension("o");
    Command::new(Path::new(LLVM).join("bin/llvm-strip"))
        // The names of constants hold a hash of where the standard library was built.
        .args(["--strip-debug", "--wildcard", "--strip-symbol=anon.*", "-o"])
        .args([&output, object])
        .run()?;
    Ok(fs::read(output)?)
}
