//! Tarballs and Debian packages of the static agent.

mod check;
mod contents;
mod crates;
mod deb;
mod from_source;
mod notices;
mod tree;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use self::{contents::Layout, tree::Tree};
use crate::{arch::Arch, cross, run::Run, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// Build for this architecture only
    #[arg(long, value_enum)]
    arch: Option<Arch>,
    /// Then install and run each in a guest
    #[arg(long)]
    check: bool,
    /// Check `cargo install` too, which builds everything once more
    #[arg(long, requires = "check")]
    from_source: bool,
}

/// What one architecture ships.
struct Release {
    arch: Arch,
    programs: cross::Programs,
    /// The tarball's contents.
    tree: PathBuf,
    tarball: PathBuf,
    deb: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let directory = workspace().join("target/dist");
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir_all(&directory)?;
    let time = commit_time()?;
    let host_agent = cross::build(Arch::HOST)?.agent;
    let releases = Arch::ALL
        .into_iter()
        .filter(|&arch| args.arch.is_none_or(|wanted| wanted == arch))
        .map(|arch| release(arch, &host_agent, &time, &directory))
        .collect::<Result<Vec<_>>>()?;

    let files = releases.iter().flat_map(|release| [&release.tarball, &release.deb]);
    let names = files.clone().filter_map(|file| file.file_name());
    let sums = Command::new("sha256sum").current_dir(&directory).args(names).read()?;
    fs::write(directory.join("SHA256SUMS"), sums + "\n")?;
    files.for_each(|file| println!("{}", file.display()));
    releases.iter().filter(|_| args.check).try_for_each(|it| check::run(it, args.from_source))
}

/// `host_agent` writes the man pages and completions, which are the same for all architectures.
fn release(arch: Arch, host_agent: &Path, time: &str, directory: &Path) -> Result<Release> {
    let programs = cross::build(arch)?;
    let notices = notices::text(arch)?;
    let fill =
        |tree: &Tree, layout| contents::fill(tree, layout, &programs.agent, host_agent, &notices);

    let tree = Tree(directory.join(arch.to_string()));
    fill(&tree, Layout::Tarball)?;
    let name = format!("spe-agent-{VERSION}-linux-{arch}");
    let tarball = directory.join(format!("{name}.tar.gz"));
    tree.archive(&name, time, &tarball)?;

    let scratch = tempfile::tempdir()?;
    let root = Tree(scratch.path().join("root"));
    fill(&Tree(root.0.join("usr")), Layout::Debian)?;
    let deb = directory.join(format!("spe-agent_{VERSION}_{arch}.deb"));
    deb::build(&root, arch, time, &deb)?;
    Ok(Release { arch, programs, tree: tree.0, tarball, deb })
}

/// In seconds since 1970. Every archived file has this time, so equal files give equal archives.
fn commit_time() -> Result<String> {
    env::var("SOURCE_DATE_EPOCH").or_else(|_| {
        Command::new("git")
            .current_dir(workspace())
            .args(["log", "-1", "--format=%ct"])
            .read()
            .context("outside a git checkout, set SOURCE_DATE_EPOCH to the files' time")
    })
}
