//! Finds loaded BPF programs by id, name, tag or pin.

use std::{
    fmt,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Absent, MAX_TARGETS, Pattern, Program, loaded_programs, pattern::first_few};
use crate::{
    base::ProgramId,
    sys::bpf::{PinError, open_pinned},
};

pub const WHERE_TO_LOOK: &str = "`spe-agent list programs` shows those that are loaded";

#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    Id(ProgramId),
    Name(Pattern),
    Tag(u64),
    /// A pin's path, with any `:FUNCTION` still on it: only the file system can tell where it ends.
    Pinned(PathBuf),
}

impl Selector {
    /// Returns the main function of each matching program, up to `MAX_TARGETS + 1` of them.
    pub fn open(&self, takes_namesakes: bool) -> Result<Vec<Program>> {
        let missing = || format!("no BPF program has {self}; {WHERE_TO_LOOK}");
        let find = |matches: &dyn Fn(&Program) -> bool, is_glob: bool| {
            if is_glob || takes_namesakes { every(matches) } else { self.only(matches) }
        };
        let programs = match self {
            // Not `Absent`: whatever gets that id later is another program.
            Self::Id(id) => vec![Program::from_id(*id)?.with_context(missing)?],
            Self::Name(name) => find(&|program| program.is_named(name), name.is_glob())?,
            Self::Tag(tag) => find(&|program| program.info.tag == *tag, false)?,
            Self::Pinned(path) => vec![open_pin(path)?],
        };
        ensure!(!programs.is_empty(), Absent(missing()));
        Ok(programs)
    }

    fn only(&self, matches: impl Fn(&Program) -> bool) -> Result<Vec<Program>> {
        let (mut first, mut ids) = (None, Vec::new());
        for program in loaded_programs() {
            let program = program?;
            if matches(&program) {
                ids.push(program.info.id.to_string());
                first.get_or_insert(program);
            }
        }
        let count = ids.len();
        ensure!(
            count < 2,
            "{count} BPF programs have {self}; choose by id, from -b {}",
            first_few(ids, ",")
        );
        Ok(first.into_iter().collect())
    }
}

fn every(matches: impl Fn(&Program) -> bool) -> Result<Vec<Program>> {
    let found = loaded_programs().filter(|program| program.as_ref().map_or(true, &matches));
    found.take(MAX_TARGETS + 1).collect()
}

fn open_pin(path: &Path) -> Result<Program> {
    let fd = open_pinned(path).map_err(|error| {
        let explain = |problem| {
            format!("{} {problem}; `bpftool prog -f` shows pinned programs", path.display())
        };
        match (path.metadata().map_err(|error| error.kind()), error) {
            (Err(ErrorKind::NotFound), _) => anyhow!(Absent(explain("does not exist"))),
            (Err(_), _) => {
                anyhow!(explain("cannot be reached; run as root, or with CAP_DAC_OVERRIDE"))
            }
            (Ok(_), PinError::Forbidden) => anyhow!(explain(
                "is no pinned program that you may open, without root or CAP_DAC_OVERRIDE"
            )),
            (_, PinError::OtherObject) => anyhow!(explain("holds a map or a link")),
            _ => anyhow!(explain("is no pinned program that you may open")),
        }
    })?;
    Program::from_fd(fd)
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "the id {id}"),
            Self::Name(name) => write!(f, "the name {name}"),
            Self::Tag(tag) => write!(f, "the tag {tag:016x}"),
            Self::Pinned(path) => write!(f, "the path {}", path.display()),
        }
    }
}
