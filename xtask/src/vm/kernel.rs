//! The Debian kernels that guests boot.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use crate::{arch::Arch, cache, debian};

const PINNED: [(&str, &str); 4] = [
    ("6.1", "6.1.0-59"),
    ("6.12", "6.12.121+deb12"),
    // Rejects programs that call bpf_perf_event_read_value.
    ("no-read-value", "6.12.122+deb12"),
    ("latest", "7.3.4+deb13"),
];

/// After a kernel's name, this asks for Debian's arm64 build with 16 KiB pages.
const LARGE_PAGES: &str = "-16k";

#[derive(Clone, PartialEq, Eq)]
pub struct Kernel {
    pub version: String,
    has_large_pages: bool,
}

impl From<&str> for Kernel {
    fn from(name: &str) -> Self {
        let (name, has_large_pages) =
            name.strip_suffix(LARGE_PAGES).map_or((name, false), |name| (name, true));
        let pinned = PINNED.iter().find(|(alias, _)| *alias == name);
        Self { version: pinned.map_or(name, |(_, version)| version).to_owned(), has_large_pages }
    }
}

impl Kernel {
    pub const DEFAULT: &str = "6.12";

    pub fn aliases() -> impl Iterator<Item = &'static str> {
        PINNED.iter().map(|(alias, _)| *alias)
    }

    /// Mirrors keep headers for the newest kernel of a series only, and a module needs them.
    pub fn with_headers(&self) -> Self {
        let lacks_them = self.version == Self::from("6.12").version;
        let version = if lacks_them { &Self::from("no-read-value").version } else { &self.version };
        Self { version: version.clone(), ..*self }
    }

    /// The first two numbers of the version, such as `6.12`.
    pub fn series(&self) -> String {
        self.version.split('.').take(2).collect::<Vec<_>>().join(".")
    }

    /// What `uname -r` prints.
    pub fn release(&self, arch: Arch) -> String {
        format!("{}-{arch}{}", self.version, if self.has_large_pages { LARGE_PAGES } else { "" })
    }

    pub fn image(&self, arch: Arch) -> Result<PathBuf> {
        let release = self.release(arch);
        // From Linux 7 on, Debian packages the kernel apart from its modules.
        let (package, path) = if self.version.starts_with(['5', '6']) {
            (format!("linux-image-{release}"), format!("boot/vmlinuz-{release}"))
        } else {
            (format!("linux-binary-{release}"), format!("usr/lib/modules/{release}/vmlinuz"))
        };
        let entry = cache::entry(&format!("kernel-{release}"), |directory| {
            let tree = tempfile::tempdir_in(directory)?;
            debian::unpack(arch, &[&package], tree.path()).with_context(|| {
                format!(
                    "cannot fetch {package}. Mirrors drop old kernels: name another version with \
                     --kernel, or change the pins in xtask/src/vm/kernel.rs"
                )
            })?;
            Ok(fs::rename(tree.path().join(path), directory.join("vmlinuz"))?)
        })?;
        Ok(entry.join("vmlinuz"))
    }
}
