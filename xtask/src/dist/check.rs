//! Installs and uses a release as its user would: with no checkout, and in a guest if as root.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use super::{
    Release, VERSION,
    contents::{BASH_COMPLETION, PAGES},
    from_source, tree,
};
use crate::{
    arch::Arch,
    cache, cross, debian, host,
    run::Run,
    vm::{Guest, Kernel},
};

/// dpkg, what the package's scripts call, and the libraries of both that a guest lacks.
const PACKAGE_TOOLS: [&str; 14] = [
    "dpkg/bookworm",
    "init-system-helpers/bookworm",
    "libacl1/bookworm",
    "libbz2-1.0/bookworm",
    "libc-bin/bookworm",
    "libcrypt1/bookworm",
    "libgcc-s1/bookworm",
    "liblzma5/bookworm",
    "libmd0/bookworm",
    "libpcre2-8-0/bookworm",
    "libselinux1/bookworm",
    "libzstd1/bookworm",
    "perl-base/bookworm",
    "tar/bookworm",
];

pub fn run(release: &Release, from_source: bool) -> Result<()> {
    let arch = release.arch;
    has_no_build_paths(&release.tree.join("bin/spe-agent"))?;
    pages_render(&release.tree.join(PAGES))?;
    bash_completes(&release.tree.join(BASH_COMPLETION))?;
    println!("=== {arch}: no build paths, the man pages render, and bash completes");

    let scratch = tempfile::tempdir()?;
    let sums = release.deb.with_file_name("SHA256SUMS");
    let mut files = vec![package_tools(arch)?, release.tarball.clone(), release.deb.clone(), sums];
    let mut steps = vec!["tarball", "package"];
    if from_source && arch == Arch::HOST {
        let started = Instant::now();
        files.push(from_source::install(scratch.path())?);
        println!("=== {arch}: cargo install took {} s", started.elapsed().as_secs());
        steps.push("from_source");
    }
    let guest = Guest { spe: arch == Arch::Arm64, ..Guest::new(arch, Kernel::DEFAULT) };
    let script = format!("version={VERSION}\n{}\n{}", include_str!("check.sh"), steps.join("\n"));
    let (started, mut output) = (Instant::now(), Vec::new());
    let status = guest.run(&release.programs, &files, &script, &mut output);
    let output = String::from_utf8_lossy(&output);
    println!("=== {arch} guest ({} s, emulated)\n{output}", started.elapsed().as_secs());
    ensure!(status? == 0, "the release for {arch} failed in its guest");
    Ok(())
}

fn has_no_build_paths(agent: &Path) -> Result<()> {
    let bytes = fs::read(agent)?;
    let text = String::from_utf8_lossy(&bytes);
    let remapped = cross::build_paths()?.map(|(path, _)| path);
    for path in remapped.into_iter().chain([crate::workspace().to_owned()]) {
        let path = format!("{}/", path.display());
        ensure!(!text.contains(&path), "{} names {path}", agent.display());
    }
    Ok(())
}

fn pages_render(directory: &Path) -> Result<()> {
    host::install(&["man-db"])?;
    let render = |page: &Path| -> Result<String> {
        let output = Command::new("man")
            .args(["--warnings=w", "--local-file"])
            .arg(page)
            .envs([("MANWIDTH", "80"), ("LC_ALL", "C.UTF-8")])
            .output()?;
        let warnings = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success() && warnings.is_empty(), "{}: {warnings}", page.display());
        Ok(String::from_utf8(output.stdout)?)
    };
    let overview = render(&directory.join("spe-agent.1.gz"))?;
    for page in tree::files(directory)? {
        let name = page.file_prefix().context("a page has a name")?.to_string_lossy();
        ensure!(render(&page)?.contains(&name.replacen("agent-", "agent ", 1)), "{name} is empty");
        ensure!(overview.contains(&*name), "the first page does not lead to {name}");
    }
    ensure!(render(&directory.join("spe-agent-stat.1.gz"))?.contains("--bpf-prog"));
    Ok(())
}

fn bash_completes(script: &Path) -> Result<()> {
    const TAB: &str = r#"source "$0"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        $(complete -p spe-agent | sed 's/.*-F \([^ ]*\).*/\1/') "$1" "${@: -1}" "${@: -2:1}"
        echo "${COMPREPLY[*]}""#;
    for (typed, expected) in [
        ("spe-agent rep", "report"),
        ("spe-agent stat --bpf", "--bpf-prog"),
        ("spe-agent export --format pa", "parquet"),
        ("spe-agent man", ""),
    ] {
        let offered =
            Command::new("bash").args(["-c", TAB]).arg(script).args(typed.split(' ')).read()?;
        ensure!(offered == expected, "after `{typed}`, bash offers `{offered}`");
    }
    Ok(())
}

/// A tarball to unpack over a guest's root.
fn package_tools(arch: Arch) -> Result<PathBuf> {
    const NAME: &str = "package-tools.tar";
    let entry = cache::entry_for(&format!("package-tools-{arch}"), &PACKAGE_TOOLS, |entry| {
        let root = tempfile::tempdir_in(entry)?;
        debian::unpack(arch, &PACKAGE_TOOLS, root.path())?;
        Command::new("tar")
            .current_dir(root.path())
            .args(["--create", "--exclude=doc", "--exclude=locale", "--exclude=man", "--file"])
            .args([&entry.join(NAME), Path::new(".")])
            .run()
    })?;
    Ok(entry.join(NAME))
}
