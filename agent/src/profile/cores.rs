//! What each kind of CPU counts, and what the probes add there.

use agent_common::{Tuning, threads::MAX_PROBE_LANES};

use super::{BpfStats, Calibration, ProbeCost, SwitchCost};
use crate::{
    base::{Cpu, CpuSet},
    event::EventId,
};

/// The number of a multiplexing turn, in which one group of counters runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MuxGroup(pub usize);

impl MuxGroup {
    /// The index of this turn on a CPU that rotates through `turns` groups.
    pub fn among(self, turns: usize) -> usize {
        self.0 % turns.max(1)
    }
}

/// One CPU's counters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Places {
    /// The event at each counter index (place). `None` for a dummy event that pads the list.
    pub events: Vec<Option<EventId>>,
    /// For each multiplexing turn (at least one), a bitmask of the places that run in it.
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
pub struct CoreClass {
    pub cpus: CpuSet,
    pub places: Places,
    /// Indexed by [`BpfStats`], then by turn. Empty until that state has been measured.
    calibrations: [Vec<Calibration>; 2],
}

impl CoreClass {
    pub fn new(cpus: CpuSet, places: Places) -> Self {
        Self { cpus, places, calibrations: Default::default() }
    }

    /// Stores a calibration for each turn. Drift from the previous one counts as noise.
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

    /// Each turn's calibration. Falls back to the other [`BpfStats`] state if this one is unknown.
    fn turns(&self, statistics: BpfStats) -> &[Calibration] {
        let known = if self.knows(statistics) { statistics } else { statistics.other() };
        &self.calibrations[known as usize]
    }

    /// The probes' settings for one turn. `histogram` lists the events that go into the histogram.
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
    pub classes: Vec<CoreClass>,
    /// Every possible CPU, in the order of the maps, and its class if it has counters.
    pub cpus: Vec<(Cpu, Option<usize>)>,
}

impl Cores {
    pub fn new(possible: &CpuSet, classes: Vec<CoreClass>) -> Self {
        let class_of = |cpu| classes.iter().position(|class| class.cpus.contains(cpu));
        Self { cpus: possible.iter().map(|cpu| (cpu, class_of(cpu))).collect(), classes }
    }

    /// Puts `cpu` in the class of `twin`.
    pub fn add(&mut self, cpu: Cpu, twin: Cpu) {
        let class = self.classes.iter().position(|class| class.cpus.contains(twin));
        if let Some(class) = class {
            self.classes[class].cpus.insert(cpu);
        }
        self.cpus.iter_mut().filter(|(it, _)| *it == cpu).for_each(|(_, own)| *own = class);
    }

    /// The time cost of a hook, averaged over the multiplexing turns.
    pub fn cost(&self, class: Option<usize>, statistics: BpfStats, hook: usize) -> ProbeCost {
        let (mut sum, turns) = (ProbeCost::default(), self.timing(class, statistics));
        turns.iter().filter_map(|turn| turn.costs.get(&hook)).for_each(|cost| sum += *cost);
        sum / turns.len().max(1) as f64
    }

    pub fn switch_cost(&self, class: Option<usize>, statistics: BpfStats) -> Option<SwitchCost> {
        self.timing(class, statistics).first()?.switch
    }

    /// The calibrations to take time costs from. Probes also run on CPUs that are not counted,
    /// where another class stands in.
    fn timing(&self, class: Option<usize>, statistics: BpfStats) -> &[Calibration] {
        let classes = class.map(|class| &self.classes[class]).into_iter().chain(&self.classes);
        classes
            .map(|class| class.turns(statistics))
            .find(|turns| !turns.is_empty())
            .unwrap_or_default()
    }
}
