//! Guests under QEMU's software emulation. Whatever attaches a probe is tested in one.

mod extras;
mod headers;
mod initramfs;
mod kernel;
mod network;
mod qemu;
mod standin;

use std::{
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, ensure};
pub use extras::{Extra, judged, perf as debian_perf};
pub use headers::headers;
pub use kernel::Kernel;
pub use network::{Forward, free_address};

use crate::{
    arch::Arch,
    cross::{self, Programs},
};

#[derive(clap::Args)]
pub struct ShArgs {
    #[command(flatten)]
    guest: Guest,
    /// Put this file in the script's working directory
    #[arg(long, value_name = "FILE")]
    copy: Vec<PathBuf>,
    /// Shell commands; their standard output and error both come out on standard output
    script: String,
}

#[derive(Clone, clap::Args)]
pub struct Guest {
    #[arg(long, value_enum, default_value_t = Arch::Arm64)]
    pub arch: Arch,
    /// 6.1, 6.12, no-read-value, latest, or a Debian kernel version such as 6.12.117+deb12. On
    /// arm64, add -16k for 16 KiB pages
    #[arg(long, default_value = Kernel::DEFAULT)]
    pub kernel: Kernel,
    /// Number of CPUs [default: 2]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=8))]
    pub cpus: Option<u8>,
    /// Run one CPU under -icount, where one instruction takes one nanosecond
    #[arg(long)]
    pub exact: bool,
    /// Load the kernel's SPE driver on a stand-in for its hardware (arm64; 6.12 then means
    /// no-read-value, which has headers)
    #[arg(long)]
    pub spe: bool,
    /// Run the kernel at EL2, on a CPU with pointer authentication and BTI (arm64)
    #[arg(long)]
    pub server: bool,
    /// The model that an arm64 CPU passes for.
    #[arg(skip)]
    pub midr: Option<u32>,
    /// Add these files to the guest
    #[arg(long = "with", value_enum, value_delimiter = ',', default_value = "workloads")]
    pub extras: Vec<Extra>,
    /// Add to the kernel's command line
    #[arg(long, value_name = "WORDS", default_value = "", hide_default_value = true)]
    pub append: String,
    /// Fail if the guest runs for longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = Guest::TIMEOUT)]
    pub timeout: u64,
    /// Fail sooner if the script prints nothing for this long
    #[arg(skip)]
    pub longest_silence: Option<Duration>,
    #[arg(skip)]
    pub forwards: Vec<Forward>,
}

pub fn sh(args: &ShArgs) -> Result<u8> {
    args.guest.check()?;
    let programs = cross::build(args.guest.arch)?;
    args.guest.run(&programs, &args.copy, &args.script, &mut io::stdout())
}

impl Guest {
    const TIMEOUT: u64 = 300;

    pub fn new(arch: Arch, kernel: &str) -> Self {
        Self {
            arch,
            kernel: kernel.into(),
            cpus: None,
            exact: false,
            spe: false,
            server: false,
            midr: None,
            extras: Vec::new(),
            append: String::new(),
            timeout: Self::TIMEOUT,
            longest_silence: None,
            forwards: Vec::new(),
        }
    }

    /// Boots, runs `script` with its output copied to `output`, and returns its exit status.
    pub fn run(
        &self,
        programs: &Programs,
        files: &[PathBuf],
        script: &str,
        output: &mut (dyn Write + Send),
    ) -> Result<u8> {
        let image = self.kernel().image(self.arch)?;
        let scratch = tempfile::tempdir()?;
        let initramfs = scratch.path().join("initramfs");
        initramfs::write(self, programs, files, script, &initramfs)?;
        qemu::boot(self, &image, &initramfs, Duration::from_secs(self.timeout), output)
    }

    /// Fetches and builds all that a boot needs but the project's Rust programs.
    pub fn prepare(&self) -> Result<()> {
        self.kernel().image(self.arch)?;
        qemu::emulator(self.arch)?;
        initramfs::trees(self)?;
        self.spe.then(|| standin::build(&self.kernel())).transpose().map(drop)
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.spe || self.arch == Arch::Arm64, "--spe needs --arch arm64");
        ensure!(!self.server || self.arch == Arch::Arm64, "--server needs --arch arm64");
        ensure!(
            !self.exact || self.cpus.is_none_or(|cpus| cpus == 1),
            "--exact runs one CPU, because emulated CPUs share their instruction count: drop --cpus"
        );
        Ok(())
    }

    fn kernel(&self) -> Kernel {
        if self.spe { self.kernel.with_headers() } else { self.kernel.clone() }
    }

    fn cpus(&self) -> u8 {
        self.cpus.unwrap_or(if self.exact { 1 } else { 2 })
    }
}
