//! What each kind of CPU counts, and what the probes add there.

use agent_common::{Tuning, threads::MAX_PROBE_LANES};

use super::{BpfStats, Calibration, ProbeCost, SwitchCost};
use crate::{
    base::{Cpu, CpuSet},
    event::EventId,
};

/// Counts up for as long as groups of counters take turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MuxGroup(pub usize);

impl MuxGroup {
    /// Which it is on a CPU that has this many.
    pub fn among(self, turns: usize) -> usize {
        self.0 % turns.max(1)
    }
}

/// One CPU's counters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Places {
    /// The event at each place. Nothing for a filler.
    pub events: Vec<Option<EventId>>,
    /// For each turn, of which there is at least one, a bit for each place that runs in it.
    pub turns: Vec<u32>,
    /// Events for which other users of the PMU have left no counter.
    pub starved: Vec<EventId>,
}

impl Places {
    /// A bit for each place that holds a `wanted` event.
    pub fn mask(&self, wanted: impl Fn(EventId) -> bool) -> u32 {
        let places = self.events.iter().enumerate();
        places.fold(0, |mask, (place, id)| mask | u32::from(id.is_some_and(&wanted)) << place)
    }

    pub fn running_in(&self, turn: MuxGroup) -> u32 {
        self.turns[turn.among(self.turns.len())]
    }
}

/// CPUs that have the same core and the same counters.
pub struct Class {
    pub cpus: CpuSet,
    pub places: Places,
    /// For each state of the statistics, that of each turn. Empty until it has been measured.
    calibrations: [Vec<Calibration>; 2],
}

impl Class {
    pub fn new(cpus: CpuSet, places: Places) -> Self {
        Self { cpus, places, calibrations: Default::default() }
    }

    /// Takes a calibration for each turn. By how far it is from the last, both are in doubt.
    pub fn learn(&mut self, statistics: BpfStats, mut turns: Vec<Calibration>) {
        for (turn, new) in turns.iter_mut().enumerate() {
            let Some(old) = self.calibration(statistics, MuxGroup(turn)) else { continue };
            if self.knows(statistics) {
                new.compare_with(old);
            }
            new.complete_from(old);
        }
        self.calibrations[statistics as usize] = turns;
    }

    pub fn knows(&self, statistics: BpfStats) -> bool {
        !self.calibrations[statistics as usize].is_empty()
    }

    pub fn calibration(&self, statistics: BpfStats, turn: MuxGroup) -> Option<&Calibration> {
        self.turns(statistics).get(turn.among(self.places.turns.len()))
    }

    /// Those of the other state stand in for one that is not known.
    fn turns(&self, statistics: BpfStats) -> &[Calibration] {
        let known = if self.knows(statistics) { statistics } else { statistics.other() };
        &self.calibrations[known as usize]
    }

    /// `histogram` has the events that go into it.
    pub fn tuning(
        &self,
        calibration: Option<&Calibration>,
        turn: MuxGroup,
        histogram: &[EventId],
    ) -> Tuning {
        let histogram = self.places.mask(|id| histogram.contains(&id));
        let mut costs = [0; MAX_PROBE_LANES];
        for (lane, cost) in costs.iter_mut().enumerate() {
            let places = (0..self.places.events.len()).filter(|place| histogram >> place & 1 != 0);
            let biases = places.filter_map(|place| calibration?.bias(lane, place));
            *cost =
                (biases.map(|bias| bias.per_call).sum::<f64>() * Tuning::COST_UNIT as f64) as i64;
        }
        Tuning { turn: self.places.running_in(turn), histogram, costs }
    }
}

pub struct Cores {
    pub classes: Vec<Class>,
    /// Every possible CPU, in the order of the maps, and its class if it has counters.
    pub cpus: Vec<(Cpu, Option<usize>)>,
}

impl Cores {
    pub fn new(possible: &CpuSet, classes: Vec<Class>) -> Self {
        let class_of = |cpu| classes.iter().position(|class| class.cpus.contains(cpu));
        Self { cpus: possible.iter().map(|cpu| (cpu, class_of(cpu))).collect(), classes }
    }

    /// Puts a CPU in the class of another.
    pub fn add(&mut self, cpu: Cpu, twin: Cpu) {
        let class = self.classes.iter().position(|class| class.cpus.contains(twin));
        if let Some(class) = class {
            self.classes[class].cpus.insert(cpu);
        }
        self.cpus.iter_mut().filter(|(it, _)| *it == cpu).for_each(|(_, own)| *own = class);
    }

    /// The mean over the turns.
    pub fn cost(&self, class: Option<usize>, statistics: BpfStats, hook: usize) -> ProbeCost {
        let (mut sum, turns) = (ProbeCost::default(), self.timing(class, statistics));
        turns.iter().filter_map(|turn| turn.costs.get(&hook)).for_each(|cost| sum += *cost);
        sum / turns.len().max(1) as f64
    }

    pub fn switch_cost(&self, class: Option<usize>, statistics: BpfStats) -> Option<SwitchCost> {
        self.timing(class, statistics).first()?.switch
    }

    /// Probes also run on CPUs that are not counted. Another CPU's times stand in there.
    fn timing(&self, class: Option<usize>, statistics: BpfStats) -> &[Calibration] {
        let classes = class.map(|class| &self.classes[class]).into_iter().chain(&self.classes);
        classes
            .map(|class| class.turns(statistics))
            .find(|turns| !turns.is_empty())
            .unwrap_or_default()
    }
}
