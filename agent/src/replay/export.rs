//! Gives each hit, with its names, to something that writes rows.

use anyhow::Result;
use hashbrown::HashMap;

use super::{
    Crew, Filter, Outcome, Piece, Recording, Scene, Stage,
    files::FileIndex,
    locator::{Depth, Locator},
    replay,
    sites::{Site, Sites, Spot},
    walker::{Hit, Source, Visitor, Walker},
};
use crate::{
    base::{Address, Cpu, Process, Thread, Time},
    datafile::{Header, Sample},
    profile::Category,
    spe::Record,
    symbol::{FunctionIndex, Unknown},
};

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

#[derive(Default)]
struct Worker {
    walker: Walker,
    namer: Namer,
}

#[derive(Default)]
struct Namer {
    locator: Locator,
    sites: Sites,
    /// No filter applies to these.
    sites_of_callers: Sites,
    names: HashMap<(FileIndex, FunctionIndex), String>,
}

pub fn export<E: Exporter>(
    recording: Recording<'_>,
    filter: &Filter,
    exporter: &mut E,
) -> Result<Outcome> {
    let crew = Crew::<Worker>::new();
    let (header, trouble, scene) = replay(recording, Some(Scene::default()), |stage, batch| {
        let fill = |Worker { walker, namer }: &mut Worker, piece: &Piece| {
            let mut part = E::Part::default();
            namer.locator.begin(stage, piece);
            let take = &mut |row: &Row<'_>| E::add(&mut part, row);
            walker.walk(stage.header, piece, &mut Rows { stage, filter, namer, take });
            (part, namer.locator.reached(piece))
        };
        crew.stream(batch, fill, |part| exporter.write(part, stage.header))
    })?;
    let findings = crew.disband().map(|it| it.walker.findings + it.namer.locator.findings).sum();
    Ok(Outcome { header, trouble, findings, unverified: scene.files.unverified() })
}

struct Rows<'a> {
    stage: Stage<'a>,
    filter: &'a Filter,
    namer: &'a mut Namer,
    take: &'a mut dyn FnMut(&Row<'_>),
}

impl Visitor for Rows<'_> {
    fn visit(&mut self, hit: &Hit<'_>) {
        let Self { stage, filter, .. } = *self;
        let Namer { locator, sites, sites_of_callers, names } = self.namer;
        if !locator.admit(stage, filter, hit) {
            return;
        }
        let spot = hit.pc.map_or(Spot::UNMAPPED, |pc| locator.spot(stage, hit, pc, hit.mode));
        let Some(site) = sites.find(stage, filter, Depth::Function, spot) else {
            return locator.findings.filtered_out += 1;
        };
        let mut callers = Vec::new();
        if let Source::Sample(sample) = hit.source {
            callers.extend(sample.callers().filter_map(|pc| {
                let spot = locator.spot(stage, hit, pc, sample.mode_of(pc));
                Some((
                    Some(pc),
                    sites_of_callers.find(stage, &Filter::default(), Depth::Function, spot)?,
                    spot,
                ))
            }));
        }
        let functions =
            callers.iter().map(|caller| caller.1).chain([site]).flat_map(Site::function);
        for (file, function) in functions {
            names.entry((file, function)).or_insert_with(|| stage.functions(file).name(function));
        }

        let code = |(pc, site, spot): (_, Site, Spot)| Code {
            pc,
            dso: site.file().map(|file| stage.scene.files.name(file)),
            function: site.function().map(|(file, function)| {
                (&*names[&(file, function)], stage.functions(file).offset(function, spot.place))
            }),
        };
        let callers: Vec<_> = callers.into_iter().map(code).collect();
        let what = match hit.source {
            Source::Spe(record) => What::Spe(record),
            Source::Sample(sample) => {
                let event =
                    hit.category.event().map_or("", |event| stage.header.events.name(event));
                What::Sample { event, sample, callers: &callers }
            }
        };
        let who = locator.who();
        (self.take)(&Row {
            time: hit.time,
            cpu: who.cpu,
            process: who.process,
            thread: who.thread,
            comm: who.comm.map(|comm| stage.scene.tasks.name(comm)),
            code: code((hit.pc, site, spot)),
            category: hit.category,
            what,
        });
    }
}
