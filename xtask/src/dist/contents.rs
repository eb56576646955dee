//! What goes under a prefix such as `/usr`, in the tarball and in the package alike.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use anyhow::Result;

use super::tree::{self, Tree};
use crate::{run::Run, workspace};

pub const DOCS: &str = "share/doc/spe-agent";
pub const PAGES: &str = "share/man/man1";
pub const BASH_COMPLETION: &str = "share/bash-completion/completions/spe-agent";

#[derive(Clone, Copy)]
pub enum Layout {
    Tarball,
    Debian,
}

pub fn fill(
    prefix: &Tree,
    layout: Layout,
    agent: &Path,
    host_agent: &Path,
    notices: &str,
) -> Result<()> {
    prefix.write_program("bin/spe-agent", fs::read(agent)?)?;

    let pages = prefix.0.join(PAGES);
    Command::new(host_agent).arg("manual").arg(&pages).run()?;
    Command::new("gzip").arg("-9n").args(tree::files(&pages)?).run()?;

    let zsh = match layout {
        Layout::Tarball => "share/zsh/site-functions/_spe-agent",
        Layout::Debian => "share/zsh/vendor-completions/_spe-agent",
    };
    let fish = "share/fish/vendor_completions.d/spe-agent.fish";
    for (shell, name) in [("bash", BASH_COMPLETION), ("zsh", zsh), ("fish", fish)] {
        prefix.write(name, Command::new(host_agent).args(["completions", shell]).read()? + "\n")?;
    }

    let docs = Tree(prefix.0.join(DOCS));
    for name in
        ["README.md", "CHANGELOG.md", "docs", "LICENSE-APACHE", "LICENSE-GPL2", "LICENSE-MIT"]
    {
        docs.copy(&workspace().join(name), name)?;
    }
    let deploy = workspace().join("deploy");
    match layout {
        Layout::Tarball => docs.copy(&deploy, "deploy")?,
        Layout::Debian => {
            docs.copy(&deploy, "examples")?;
            // The manual's links lead there.
            symlink("examples", docs.0.join("deploy"))?;
        }
    }
    docs.write("copyright", include_str!("copyright"))?;
    docs.write("THIRD-PARTY", notices).map(drop)
}
