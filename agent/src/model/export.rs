//! The SPE records and samples of a recording one by one, with their names.

use anyhow::Result;

use super::Category;
use crate::{
    base::{Address, Cpu, Process, Thread, Time},
    perfdata::{Header, SampleRecord},
    spe::Record,
    symbol::Unknown,
};

pub trait Exporter {
    /// The rows of one piece. Many threads fill one each.
    type Part: Default + Send;

    /// Whether rows are to have their branches.
    const WANTS_BRANCHES: bool = false;

    fn add(part: &mut Self::Part, row: &ExportRow<'_>);
    /// Writes one part. Parts arrive in the order of the file.
    fn write(&mut self, part: Self::Part, header: &Header) -> Result<()>;
}

pub struct ExportRow<'a> {
    pub time: Option<Time>,
    pub cpu: Option<Cpu>,
    pub process: Option<Process>,
    pub thread: Option<Thread>,
    pub comm: Option<&'a str>,
    pub code: Code<'a>,
    pub category: Category,
    pub what: What<'a>,
    /// SPE's one branch, or the entries of a branch stack with the latest first.
    pub branches: &'a [ExportedBranch<'a>],
}

pub struct ExportedBranch<'a> {
    pub from: Code<'a>,
    /// `None` if it was not taken.
    pub to: Option<Code<'a>>,
    pub is_mispredicted: bool,
}

pub struct Code<'a> {
    pub pc: Option<Address>,
    /// The address that `pc` was linked for.
    pub linked: Option<u64>,
    pub dso: Option<&'a str>,
    /// The function's name, and the offset of `pc` in it.
    pub function: Result<(&'a str, u64), Unknown>,
}

pub enum What<'a> {
    Spe(&'a Record),
    Sample { event: &'a str, sample: &'a SampleRecord<'a>, callers: &'a [Code<'a>] },
}
