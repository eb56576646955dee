//! Gives each hit, with its names, to something that writes rows.

use anyhow::Result;
use hashbrown::HashMap;

use super::{
    Crew, Filter, Findings, Outcome, Recording, Stage,
    files::FileIndex,
    locator::{Depth, Locator, Site},
    replay,
    walker::{Hit, Source, Visitor, Walker},
};
use crate::{
    datafile::{Header, Sample, Time},
    event::Cpu,
    profile::Category,
    spe::{Address, Record, Thread},
    symbol::{FunctionIndex, Unknown},
    target::Process,
};

/// A piece becomes several times its size in rows.
const MOST_PIECES_AT_ONCE: usize = 8;

pub trait Exporter {
    /// The rows of one piece. Many threads fill one each.
    type Part: Default + Send;

    fn add(part: &mut Self::Part, row: &Row<'_>);
    /// In the order of the file.
    fn write(&mut self, part: Self::Part, header: &Header) -> Result<()>;
}

pub struct Row<'a> {
    pub time: Option<Time>,
    pub cpu: Option<Cpu>,
    pub process: Option<Process>,
    pub thread: Option<Thread>,
    pub comm: Option<&'a str>,
    pub code: Code<'a>,
    pub category: Category,
    pub what: What<'a>,
}

pub struct Code<'a> {
    pub pc: Option<Address>,
    pub dso: Option<&'a str>,
    /// With the offset in it.
    pub function: Result<(&'a str, u64), Unknown>,
}

pub enum What<'a> {
    Spe(&'a Record),
    Sample { event: &'a str, sample: &'a Sample<'a>, callers: &'a [Code<'a>] },
}

type FunctionNames = HashMap<(FileIndex, FunctionIndex), String>;

#[derive(Default)]
struct Worker {
    walker: Walker,
    locator: Locator,
    names: FunctionNames,
}

pub fn export<E: Exporter>(
    recording: Recording<'_>,
    filter: &Filter,
    exporter: &mut E,
) -> Result<Outcome> {
    let crew = Crew::<Worker>::new();
    let (header, trouble, _) = replay(recording, true, |stage, mut batch| {
        let mut reached = Vec::new();
        while !batch.is_empty() {
            let some = batch.drain(..batch.len().min(MOST_PIECES_AT_ONCE)).collect();
            let parts = crew.map(some, |Worker { walker, locator, names }, piece| {
                locator.begin(stage);
                let mut rows =
                    Rows::<E> { stage, filter, locator, names, part: E::Part::default() };
                walker.walk(stage.header, piece, &mut rows);
                (rows.part, locator.reached(piece))
            });
            for (part, ring) in parts {
                exporter.write(part, stage.header)?;
                reached.push(ring);
            }
        }
        Ok(reached)
    })?;
    let mut findings = Findings::default();
    for worker in crew.disband() {
        findings += worker.walker.findings;
        findings += worker.locator.findings;
    }
    Ok(Outcome { header, trouble, findings })
}

struct Rows<'a, E: Exporter> {
    stage: Stage<'a>,
    filter: &'a Filter,
    locator: &'a mut Locator,
    names: &'a mut FunctionNames,
    part: E::Part,
}

impl<E: Exporter> Visitor for Rows<'_, E> {
    fn visit(&mut self, hit: &Hit<'_>) {
        let Self { stage, filter, .. } = *self;
        let Some((site, place)) = self.locator.locate(stage, filter, Depth::Function, hit) else {
            return;
        };
        let mut callers = Vec::new();
        if let Source::Sample(sample) = hit.source {
            callers.extend(sample.callers().map(|pc| {
                let (site, place, _) =
                    self.locator.site(stage, filter, Depth::Function, pc, sample.mode_of(pc), hit);
                (pc, site, place)
            }));
        }
        for site in callers.iter().map(|caller| caller.1).chain([site]) {
            if let (Some(file), Ok(function)) = (site.file, site.function) {
                self.names
                    .entry((file, function))
                    .or_insert_with(|| stage.functions(file).name(function));
            }
        }

        let code = |pc, Site { file, function }, place| Code {
            pc,
            dso: file.map(|file| stage.scene.files.name(file)),
            function: function.and_then(|function| {
                let file = file.ok_or(Unknown::Unmapped)?;
                Ok((&*self.names[&(file, function)], stage.functions(file).offset(function, place)))
            }),
        };
        let callers: Vec<_> =
            callers.into_iter().map(|(pc, site, place)| code(Some(pc), site, place)).collect();
        let what = match hit.source {
            Source::Spe(record) => What::Spe(record),
            Source::Sample(sample) => {
                let event =
                    hit.category.event().map_or("", |event| stage.header.events.name(event));
                What::Sample { event, sample, callers: &callers }
            }
        };
        let who = self.locator.who();
        let row = Row {
            time: hit.time,
            cpu: who.cpu,
            process: who.process,
            thread: who.thread,
            comm: who.comm.map(|comm| stage.scene.tasks.name(comm)),
            code: code(hit.pc, site, place),
            category: hit.category,
            what,
        };
        E::add(&mut self.part, &row);
    }
}
