//! What makes a tree a Debian package.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use super::{
    VERSION,
    tree::{self, Tree},
};
use crate::{arch::Arch, run::Run, workspace};

const SETTINGS: &str = "etc/spe-agent/serve.toml";
const SCRIPTS: [(&str, &str); 3] = [
    ("DEBIAN/postinst", include_str!("debian/postinst")),
    ("DEBIAN/prerm", include_str!("debian/prerm")),
    ("DEBIAN/postrm", include_str!("debian/postrm")),
];

/// `root` has its `usr` already.
pub fn build(root: &Tree, arch: Arch, time: &str, deb: &Path) -> Result<()> {
    let deploy = workspace().join("deploy");
    root.copy(&deploy.join("spe-agent.service"), "usr/lib/systemd/system/spe-agent.service")?;
    root.copy(&deploy.join("serve.toml"), SETTINGS)?;
    root.write("usr/share/lintian/overrides/spe-agent", include_str!("debian/lintian-overrides"))?;

    let files = tree::files(&root.0)?;
    let mut kibibytes = 0;
    for file in &files {
        kibibytes += fs::metadata(file)?.len().div_ceil(1024);
    }
    // dpkg keeps the sums of configuration files apart.
    let names = files.iter().filter_map(|file| file.strip_prefix(&root.0).ok());
    let names = names.filter(|name| *name != SETTINGS);
    let sums = Command::new("md5sum").current_dir(&root.0).args(names).read()?;
    root.write("DEBIAN/md5sums", sums + "\n")?;
    let control = format!(
        include_str!("debian/control"),
        version = VERSION,
        arch = arch,
        kibibytes = kibibytes
    );
    root.write("DEBIAN/control", control)?;
    root.write("DEBIAN/conffiles", format!("/{SETTINGS}\n"))?;
    SCRIPTS.into_iter().try_for_each(|(name, script)| root.write_program(name, script))?;

    root.settle_modes()?;
    Command::new("dpkg-deb")
        .args(["--build", "--root-owner-group", "-Zxz"])
        .args([&root.0, deb])
        .env("SOURCE_DATE_EPOCH", time)
        .read()
        .map(drop)
}
