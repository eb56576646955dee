//! Whether probes on a subprogram can make tail calls loop forever.
//!
//! On x86 the count of tail calls reaches a subprogram in a register, which the trampoline
//! overwrote until commit 2b5dcb31a19a, "bpf, x64: Fix tailcall infinite loop".

use nix::sys::utsname::uname;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    series: (u32, u32),
    patch: u32,
}

const FIXED_SERIES: (u32, u32) = (6, 7);
const BACKPORTS: [Version; 3] = [
    Version { series: (6, 1), patch: 72 },
    Version { series: (6, 5), patch: 12 },
    Version { series: (6, 6), patch: 2 },
];

impl Version {
    fn parse(text: &str) -> Option<Self> {
        let numeric = text.split(|c: char| c != '.' && !c.is_ascii_digit()).next()?;
        let mut numbers = numeric.split('.').map_while(|number| number.parse().ok());
        let series = (numbers.next()?, numbers.next()?);
        Some(Self { series, patch: numbers.next().unwrap_or(0) })
    }
}

/// The first two numbers of the running kernel's version.
pub fn kernel_series() -> Option<(u32, u32)> {
    Some(Version::parse(uname().ok()?.release().to_str()?)?.series)
}

pub fn host_lacks_fix() -> bool {
    uname().map_or(cfg!(target_arch = "x86_64"), |host| {
        let [architecture, release, build] =
            [host.machine(), host.release(), host.version()].map(|text| text.to_string_lossy());
        lacks_fix(&architecture, &release, &build)
    })
}

/// Takes what `uname` prints for `-m`, `-r` and `-v`. An unparsable version counts as unfixed.
fn lacks_fix(architecture: &str, release: &str, build: &str) -> bool {
    // Debian's release says 6.1.0 throughout, and its build has the true version.
    let debian = build.split_once("Debian ").and_then(|(_, rest)| Version::parse(rest));
    let is_fixed = debian.or_else(|| Version::parse(release)).is_some_and(|version| {
        version.series >= FIXED_SERIES
            || BACKPORTS.iter().any(|fixed| version.series == fixed.series && version >= *fixed)
    });
    architecture == "x86_64" && !is_fixed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_old_x86_kernels_lack_the_fix() {
        for (architecture, release, build, expected) in [
            ("aarch64", "6.1.0", "#1", false),
            ("x86_64", "5.15.190", "#1", true),
            ("x86_64", "6.1.71", "#1", true),
            ("x86_64", "6.1.72-99.amzn2023", "#1", false),
            ("x86_64", "6.1.0-17-amd64", "#1 SMP Debian 6.1.69-1 (2023-12-30)", true),
            ("x86_64", "6.1.0-37-amd64", "#1 SMP Debian 6.1.140-1 (2025-05-22)", false),
            ("x86_64", "6.4.16", "#1", true),
            ("x86_64", "6.6.1", "#1", true),
            ("x86_64", "6.6.2", "#1", false),
            ("x86_64", "6.12.0+", "#1", false),
            ("x86_64", "7.0-rc1", "#1", false),
            ("x86_64", "custom", "", true),
        ] {
            assert_eq!(lacks_fix(architecture, release, build), expected, "{release}");
        }
    }
}
