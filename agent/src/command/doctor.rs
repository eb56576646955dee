//! `spe-agent doctor`

use std::{io, path::PathBuf};

use anyhow::Result;

use crate::{
    doctor::{Examination, print, self_test},
    output::{
        Closed,
        file::{self, Destination},
        write_whole,
    },
    sys::bpf,
};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if stat can count every kind of target, 3 if only some, \
                        4 if none, and 5 if the self-test fails.")]
pub struct DoctorArgs {
    /// Also count workloads whose calls, instructions and memory levels are known, and compare
    #[arg(long)]
    self_test: bool,
    /// Also write the verdicts, the CPU's description and a recording of the self-test's own work to this JSON file
    #[arg(long, value_name = "FILE", requires = "self_test")]
    bundle: Option<PathBuf>,
    /// Text for people, or one JSON object
    #[arg(long, value_enum, default_value_t = DoctorFormat::Text, ignore_case = true)]
    format: DoctorFormat,
    /// Show the verifier's log of a refused probe
    #[arg(short, long)]
    verbose: bool,
    /// Be the command that the self-test counts, with a pointer chase of this size
    #[arg(long, value_name = "BYTES", hide = true, exclusive = true)]
    workload: Option<usize>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DoctorFormat {
    Text,
    Json,
}

#[derive(Clone)]
struct BundleFormat;

impl file::Extensions for BundleFormat {
    fn extensions(&self) -> &'static [&'static str] {
        &["json"]
    }
}

pub fn run(args: &DoctorArgs) -> Result<u8> {
    if let Some(bytes) = args.workload {
        return self_test::work(bytes).map(|()| 0);
    }
    bpf::show_log(args.verbose);
    // A mistake in the file's name shows before the long work.
    let open = |path: &PathBuf| {
        file::format_for(Some(path), None, &[BundleFormat])?;
        Destination::open(Some(path), &[])
    };
    let bundle = args.bundle.as_ref().map(open).transpose()?;
    let (examination, version) = (Examination::of_host(args.self_test)?, env!("CARGO_PKG_VERSION"));
    let text = match args.format {
        DoctorFormat::Text => print::text(&examination, version)?,
        DoctorFormat::Json => print::json(&examination, version)?,
    };
    match write_whole(&mut io::stdout(), &text) {
        // The status holds however much of the report was read.
        Err(error) if !error.is::<Closed>() => return Err(error),
        _ => {}
    }
    if let Some(mut file) = bundle {
        let bundle = self_test::Bundle::of(&examination, &print::json(&examination, version)?)?;
        file.write_json(format!("{}\n", serde_json::to_string_pretty(&bundle)?).as_bytes())?;
        file.keep()?;
    }
    Ok(examination.exit_status())
}
