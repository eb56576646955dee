//! Resolves the targets' samples to their code and their data, for `--by`.

use std::{collections::BTreeSet, mem, sync::Arc};

use hashbrown::{HashMap, HashSet};
use indexmap::IndexSet;

use super::{
    data_names::DataNames,
    instructions::{Instructions, Listings},
    sampled_stacks::SampledStacks,
};
use crate::{
    base::{Address, Cpu, Process, Ticks},
    model::{
        Dimension, Memory, SampleSource,
        drill::{
            AccessLabel, BreakdownKey, Contended, Contention, LineSet, Ranking, SampledAccess,
        },
    },
    output::Notes,
    profile::{DatumIndex, DetailSite, JoinDetails, PackedSample, Pick, Sample},
    symbol::{Datum, DsoLoader, LineLabels, LivePlace, LiveSymbolizer, Symbolizer},
    targets::ThreadFilter,
};

pub struct Drill {
    keys: BTreeSet<Dimension>,
    /// For the symbolizer to take, if the kernel's source lines are wanted.
    pub kernel_lines: Option<DsoLoader>,
    labels: LineLabels,
    instructions: Instructions,
    pub stacks: Option<SampledStacks>,
    /// `None` unless a `--by` key needs data addresses.
    data_names: Option<DataNames>,
    /// Each CPU's data addresses. They are kept out of [`PackedSample`], as the join is memory-bound.
    touches: HashMap<Cpu, Vec<DataAccess>>,
    /// The data names or stacks seen. This field and those below cover the current interval.
    data: IndexSet<SampleSubject>,
    /// The processes in which a target has run. No other can share a user address with it.
    processes: HashSet<Process>,
    contention: Contention<LivePlace>,
    /// The data at contended addresses, resolved while their processes still lived.
    contended_data: HashMap<(Option<Process>, Address), Datum>,
}

/// A source with data addresses has no stacks, so a sample has one of the two.
#[derive(Clone, PartialEq, Eq, Hash)]
enum SampleSubject {
    Data(Datum),
    Stack(Vec<Arc<str>>),
}

struct DataAccess {
    sample: PackedSample,
    address: Address,
    is_atomic: bool,
    /// Set if a call's window identifies the process.
    process: Option<Process>,
}

/// What an interval's [`JoinDetails`] refer to.
pub struct Drilled {
    data: IndexSet<SampleSubject>,
    contended: Vec<Contended>,
    pub contention: Option<Contention<AccessLabel>>,
}

impl Drill {
    /// `None` unless one of `keys` needs samples that `source` has.
    pub fn new(
        keys: &BTreeSet<Dimension>,
        source: SampleSource,
        filter: &ThreadFilter,
        (kernel_lines, listings): (Option<DsoLoader>, Listings),
        notes: &mut Notes,
    ) -> Option<Self> {
        let suits = |key: &Dimension| source.has_levels() || !key.needs_loads();
        let keys: BTreeSet<_> = keys.iter().copied().filter(suits).collect();
        let wants_data = keys.contains(&Dimension::Data) || keys.contains(&Dimension::Cacheline);
        (!keys.is_empty()).then(|| Self {
            stacks: keys.contains(&Dimension::Stack).then(|| SampledStacks::new(filter.clone())),
            instructions: Instructions::new(listings),
            keys,
            kernel_lines,
            labels: LineLabels::default(),
            data_names: wants_data.then(|| DataNames::load(notes)),
            touches: HashMap::new(),
            data: IndexSet::new(),
            processes: HashSet::new(),
            contention: Contention::default(),
            contended_data: HashMap::new(),
        })
    }

    pub fn wants_data(&self) -> bool {
        self.data_names.is_some()
    }

    /// To be called when a target's program is replaced, since its BPF maps may be new too.
    pub fn forget_maps(&mut self) {
        self.instructions.forget();
        if let Some(data_names) = &mut self.data_names {
            data_names.forget_maps();
        }
    }

    pub fn note(&mut self, cpu: Cpu, packed: PackedSample, sample: &Sample<'_, Ticks>) {
        if let Some(address) = sample.data_address.filter(|_| sample.kind.touches_memory()) {
            let (_, is_atomic, _) = sample.access();
            let touch = DataAccess { sample: packed, address, is_atomic, process: None };
            self.touches.entry(cpu).or_default().push(touch);
        }
    }

    /// To be called after each join, while `symbolizer` can still answer for the time before `cut`.
    pub fn digest<'a>(
        &mut self,
        details: impl Iterator<Item = &'a mut JoinDetails>,
        cut: Ticks,
        symbolizer: &mut LiveSymbolizer,
    ) {
        self.touches.values_mut().for_each(|all| all.sort_by_key(|touch| touch.sample.time()));
        for details in details {
            details.digest(|pick, lines| self.spot_of(pick, lines, symbolizer));
        }
        if let Some(stacks) = &mut self.stacks {
            stacks.forget_before(cut);
        }
        let wants_lines = self.keys.contains(&Dimension::Cacheline);
        for (&cpu, touches) in &mut self.touches {
            let joined = touches.drain(..touches.partition_point(|it| it.sample.time() < cut));
            if !wants_lines {
                // Dropping `joined` still removes its touches.
                continue;
            }
            for touch in joined {
                let in_kernel = touch.address.is_kernel() && touch.sample.pc.is_kernel();
                let process = if in_kernel { None } else { touch.process(symbolizer) };
                if in_kernel || process.is_some_and(|process| self.processes.contains(&process)) {
                    let code = place_of(&touch.sample, process, symbolizer);
                    self.contention.add(touch.access(cpu, process, code));
                }
            }
        }
        let Some(data_names) = &mut self.data_names else { return };
        let mut known = mem::take(&mut self.contended_data);
        for (space, address, _) in self.contention.sites() {
            let locate = || {
                let known = known.remove(&(space, address));
                known.unwrap_or_else(|| data_names.of(space, address, cut, symbolizer))
            };
            self.contended_data.entry((space, address)).or_insert_with(locate);
        }
    }

    fn spot_of(
        &mut self,
        pick: &Pick,
        lines: &mut LineSet,
        symbolizer: &mut LiveSymbolizer,
    ) -> DetailSite {
        let Pick { sample, cpu, process, .. } = *pick;
        let code = place_of(&sample, process, symbolizer);
        self.processes.extend(process);
        let Some(data_names) = &mut self.data_names else {
            let stack = self
                .stacks
                .as_mut()
                .and_then(|it| it.of(cpu, sample.time(), &symbolizer.kernel.symbols));
            let datum =
                stack.map(|it| DatumIndex(self.data.insert_full(SampleSubject::Stack(it)).0));
            return DetailSite { code, datum };
        };
        let touches = self.touches.get_mut(&cpu).map_or(&mut [][..], Vec::as_mut_slice);
        let first = touches.partition_point(|touch| touch.sample.time() < sample.time());
        let mut at_once =
            touches[first..].iter_mut().take_while(|it| it.sample.time() == sample.time());
        let datum = at_once.find(|touch| touch.sample == sample).map(|touch| {
            touch.process = touch.process.or(process);
            let process = if touch.address.is_kernel() { None } else { touch.process(symbolizer) };
            lines.note(&touch.access(cpu, process, code));
            let datum = data_names.of(process, touch.address, sample.time(), symbolizer);
            DatumIndex(self.data.insert_full(SampleSubject::Data(datum)).0)
        });
        DetailSite { code, datum }
    }

    /// The calls that are `in_flight` carry their samples over into the next interval.
    pub fn end_interval<'a>(
        &mut self,
        in_flight: impl Iterator<Item = &'a mut JoinDetails>,
        symbolizer: &mut LiveSymbolizer,
    ) -> Drilled {
        self.processes.clear();
        let numbered = mem::take(&mut self.data);
        for details in in_flight {
            details.renumber(|old| DatumIndex(self.data.insert_full(numbered[old.0].clone()).0));
        }
        let (data, contention) =
            (mem::take(&mut self.contended_data), mem::take(&mut self.contention));
        let contention = contention.named(|space, address, &code| {
            let location = symbolizer.location_with_line(code, &mut self.labels);
            let sym = location.to_string();
            let line = location.line.and_then(Result::ok).map(|line| line.label.to_string());
            AccessLabel { data: data[&(space, address)].to_string(), sym, line }
        });
        Drilled {
            data: numbered,
            contended: contention.ranked(Ranking::Stall, |_, _, _| AccessLabel::default()),
            contention: self.keys.contains(&Dimension::Cacheline).then_some(contention),
        }
    }

    pub fn add_to(
        &mut self,
        (memory, target): (&mut Memory, &str),
        details: &JoinDetails,
        drilled: &Drilled,
        symbolizer: &mut LiveSymbolizer,
    ) {
        self.instructions.make_room();
        let subject = |index: Option<DatumIndex>| match index.map(|it| &drilled.data[it.0]) {
            Some(SampleSubject::Data(datum)) => BreakdownKey::Data(datum.clone()),
            Some(SampleSubject::Stack(names)) => {
                let callers = names.iter().position(|name| **name == *target);
                BreakdownKey::Stack(names[callers.unwrap_or(0)..].into())
            }
            None => BreakdownKey::Data(Datum::Unknown),
        };
        for &key in &self.keys {
            let breakdown = match key {
                Dimension::Sym => details
                    .by(|spot| spot.code, |code| BreakdownKey::Function(symbolizer.location(code))),
                Dimension::Line => details.by(
                    |spot| spot.code,
                    |code| {
                        BreakdownKey::Line(symbolizer.location_with_line(code, &mut self.labels))
                    },
                ),
                Dimension::Symoff => {
                    let named =
                        |code| BreakdownKey::Instruction(self.instructions.at(code, symbolizer));
                    let breakdown = details.by(|spot| spot.code, named);
                    memory.listings = self.instructions.listings(&breakdown, symbolizer);
                    breakdown
                }
                Dimension::Data | Dimension::Stack => details.by(|spot| spot.datum, subject),
                _ => continue,
            };
            memory.breakdowns.insert(key, breakdown);
        }
        memory.latencies = details.latencies();
        memory.lines = details.lines.among(&drilled.contended);
    }
}

impl DataAccess {
    fn process(&self, symbolizer: &mut LiveSymbolizer) -> Option<Process> {
        self.process.or_else(|| symbolizer.process_of(self.sample.thread()?))
    }

    fn access(
        &self,
        cpu: Cpu,
        space: Option<Process>,
        site: LivePlace,
    ) -> SampledAccess<LivePlace> {
        let Self { sample, address, is_atomic, .. } = *self;
        let (latency, thread) = (sample.latency().map(u64::from), sample.thread());
        SampledAccess {
            space,
            address,
            kind: sample.kind,
            is_atomic,
            latency,
            stall: sample.timed().stall(),
            thread,
            cpu: Some(cpu),
            site,
        }
    }
}

fn place_of(
    sample: &PackedSample,
    process: Option<Process>,
    symbolizer: &mut LiveSymbolizer,
) -> LivePlace {
    match process {
        _ if sample.pc.is_kernel() => LivePlace::Kernel(sample.pc),
        Some(process) => symbolizer.locate(process, sample.pc, sample.time()),
        None => LivePlace::Unknown,
    }
}
