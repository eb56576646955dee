//! Why an address has no name. Pure.

/// Why a lookup failed. Where several attempts fail, the latest variant here is the most telling.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    bytemuck::Contiguous,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[repr(u8)]
pub enum Unknown {
    Unmapped,
    FileMissing,
    NoKernelSymbols,
    NoKernelImage,
    NoBtfLines,
    NoVdso,
    NoJitMap,
    OtherHost,
    Unreadable,
    Damaged,
    Unsupported,
    OtherArchitecture,
    OtherBuild,
    OtherBoot,
    KptrRestrict,
    NoDebugInfo,
    TooLarge,
    OnlyDebugFile,
    Stripped,
    NoSymbol,
    NoLine,
}

impl Unknown {
    /// The reason's stable name, for CSV and JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Unmapped => "unmapped",
            Self::FileMissing => "file-missing",
            Self::NoKernelSymbols => "no-kernel-symbols",
            Self::NoVdso => "no-vdso",
            Self::NoJitMap => "no-jit-map",
            Self::OtherHost => "other-host",
            Self::Unreadable => "unreadable",
            Self::Damaged => "damaged",
            Self::Unsupported => "unsupported",
            Self::OtherArchitecture => "other-architecture",
            Self::OtherBuild => "other-build",
            Self::OtherBoot => "other-boot",
            Self::KptrRestrict => "kptr-restrict",
            Self::OnlyDebugFile => "only-debug-file",
            Self::Stripped => "stripped",
            Self::NoSymbol => "no-symbol",
            Self::NoKernelImage => "no-kernel-image",
            Self::NoBtfLines => "no-btf-lines",
            Self::NoDebugInfo => "no-debug-info",
            Self::TooLarge => "too-large",
            Self::NoLine => "no-line",
        }
    }

    /// The cause and the remedy.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Unmapped => {
                "no recorded mapping holds the address; record as root, so that perf sees every process"
            }
            Self::FileMissing => {
                "the file is not here; copy it under --symfs, or unpack `perf archive` into ~/.debug"
            }
            Self::NoKernelSymbols => {
                "the recorded kernel's symbols are not here; copy /proc/kallsyms from that host, and give it with --kallsyms"
            }
            Self::NoVdso => {
                "the recorded kernel's vDSO is not here; report on the host that recorded, or unpack `perf archive` into ~/.debug"
            }
            Self::NoJitMap => {
                "the code is in no file; have its runtime write /tmp/perf-PID.map, and copy that here"
            }
            Self::OtherHost => {
                "it is another host's system file, with no recorded build id; copy it under --symfs"
            }
            Self::Unreadable => "the file cannot be read; check its permissions",
            Self::Damaged => "the file is damaged or of another kind; copy it again",
            Self::Unsupported => {
                "the file is 32-bit or big-endian; only 64-bit little-endian code is named"
            }
            Self::OtherArchitecture => {
                "the file here is for another architecture; copy the recorded one under --symfs"
            }
            Self::OtherBuild => {
                "the file here is another build; give the recorded one with --symfs, --buildid-dir or -k"
            }
            Self::OtherBoot => {
                "the symbols may be from another boot; give the recorded boot's /proc/kallsyms with --kallsyms"
            }
            Self::KptrRestrict => {
                "kernel.kptr_restrict hid the addresses; copy /proc/kallsyms as root in the recorded boot, and give it with --kallsyms"
            }
            Self::OnlyDebugFile => {
                "the debug file does not tell where the code lay; copy the file itself under --symfs"
            }
            Self::Stripped => {
                "the file is stripped; install its debug file, or copy that under --symfs"
            }
            Self::NoSymbol => "no symbol covers the address; `--sort pc` shows where it is",
            Self::NoKernelImage => {
                "the kernel's debug information is not here; install its debug package, or give its vmlinux with -k"
            }
            Self::NoBtfLines => {
                "the BPF program's lines were not recorded; build it with -g, and record as root into a file"
            }
            Self::NoDebugInfo => {
                "the file has no debug information; build it with -g, or install its debug file"
            }
            Self::TooLarge => {
                "the debug information is over 2 GiB; build with -g1, which keeps the lines"
            }
            Self::NoLine => "no source line covers the address; the `sym` key shows its function",
        }
    }
}

/// The first success, without trying the rest. Otherwise the most telling reason, or `absent`.
pub fn first_found<T>(
    attempts: impl IntoIterator<Item = Result<T, Unknown>>,
    absent: Unknown,
) -> Result<T, Unknown> {
    let mut reason = absent;
    for attempt in attempts {
        match attempt {
            Ok(found) => return Ok(found),
            Err(failure) => reason = reason.max(failure),
        }
    }
    Err(reason)
}
