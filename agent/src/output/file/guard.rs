//! The files that no output may go to.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File, Metadata},
    io::{self, Read},
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use object::elf::ELFMAG;

use crate::base::{FileId, PERF_DATA_MAGIC};

/// How much of a file is examined. Disk images and padded SPE buffers start with zeros.
const SAMPLE_SIZE: u64 = 4096;
const REMEDY: &str = "name another file with -o";

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FileContent {
    /// No bytes, or what may be the results of an earlier run.
    Results,
    Program,
    Recording,
    /// Such as a raw SPE buffer, an archive or a database.
    OtherBinary,
}

impl FileContent {
    fn of(path: &Path) -> io::Result<Self> {
        let mut start = Vec::new();
        // Opening a device or reading a file of `/proc` can have effects.
        if fs::metadata(path).is_ok_and(|found| found.is_file() && found.len() > 0) {
            File::open(path)?.take(SAMPLE_SIZE).read_to_end(&mut start)?;
        }
        Ok(if start.starts_with(&ELFMAG) || start.starts_with(b"#!") {
            Self::Program
        } else if start.starts_with(PERF_DATA_MAGIC) {
            Self::Recording
        } else if start.starts_with(b"PAR1") || is_own_pprof(&start) || !start.contains(&0) {
            Self::Results
        } else {
            Self::OtherBinary
        })
    }
}

/// The comment in the gzip header of a pprof file, which tells it from an archive.
pub const PPROF_COMMENT: &str = "pprof from spe-agent";

fn is_own_pprof(start: &[u8]) -> bool {
    let header = flate2::read::GzDecoder::new(start).header().cloned();
    header.is_some_and(|header| header.comment() == Some(PPROF_COMMENT.as_bytes()))
}

/// Refuses a file that is read by this run, under any of its names.
pub fn spare_inputs(output: &Metadata, inputs: &[Metadata]) -> Result<()> {
    let is_input = inputs.iter().any(|input| FileId::of(input) == FileId::of(output));
    ensure!(
        !(is_input && output.is_file() && output.len() > 0),
        "the output is the input of this run or of its command; {REMEDY}"
    );
    Ok(())
}

/// Refuses a file that holds anything but results.
pub fn spare_content(path: &Path) -> Result<()> {
    let shown = path.display();
    let content = FileContent::of(path)
        .with_context(|| format!("cannot tell what {shown} holds; {REMEDY}"))?;
    let what = match content {
        FileContent::Results => return Ok(()),
        FileContent::Program => "a program",
        FileContent::Recording => "a recording",
        FileContent::OtherBinary => "binary data",
    };
    bail!("{shown} holds {what}, which would be lost; {REMEDY}, or remove this one first")
}

/// Refuses a program or an input as the output of `record`, which renames an old file and so loses
/// no data, but would take such a file from its path.
pub fn spare_program(path: &Path, inputs: &[Metadata]) -> Result<()> {
    match (FileContent::of(path), fs::metadata(path)) {
        (Ok(FileContent::Program), _) => bail!("{} holds a program; {REMEDY}", path.display()),
        // A script may be told where the recording goes.
        (Ok(FileContent::Recording), _) | (_, Err(_)) => Ok(()),
        (_, Ok(found)) => spare_inputs(&found, inputs),
    }
}

/// What a command is known to read: its program, the files that its arguments name, and the standard
/// input.
pub fn inputs_of_command(command: &[OsString]) -> Vec<Metadata> {
    let Some((program, arguments)) = command.split_first() else { return Vec::new() };
    let is_path = program.as_bytes().contains(&b'/');
    let folders = env::var_os("PATH").filter(|_| !is_path).unwrap_or_default();
    let programs = env::split_paths(&folders).map(|folder| folder.join(program));
    let values = arguments.iter().flat_map(|word| word.as_bytes().splitn(2, |&byte| byte == b'='));
    let values = values.map(OsStr::from_bytes).chain(arguments.iter().map(OsString::as_os_str));
    let named = programs.chain(values.map(Into::into)).map(fs::metadata);
    named.chain([metadata_of(io::stdin())]).flatten().collect()
}

/// Asks the descriptor, because a small container or initramfs has no `/dev/stdin`.
pub fn metadata_of(stream: impl AsFd) -> io::Result<Metadata> {
    File::from(stream.as_fd().try_clone_to_owned()?).metadata()
}
