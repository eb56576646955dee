//! The probes on interrupts through a run: their calibration, and the time that they take.

use agent_common::interrupts::{InterruptKind, Interrupts};
use anyhow::Result;

use crate::{
    base::Cpu,
    event::Selection,
    output::Notes,
    probe::{Bench, Calibrator, InterruptProbes, ProbeSet, on_one_of},
    profile::{Cores, InterruptCost, MuxGroup},
};

pub struct InterruptAccounting {
    probes: InterruptProbes,
    /// The cost on each class of CPUs. `None` if the agent may not run there.
    costs: Vec<Option<InterruptCost>>,
    /// Each possible CPU's interrupt totals at the last reading.
    last: Vec<Interrupts<u64>>,
}

impl InterruptAccounting {
    /// Attaches and calibrates the probes. `start_counters` starts those of one multiplexing turn.
    pub fn start(
        probe_set: &ProbeSet,
        cores: &Cores,
        selection: &Selection,
        start_counters: impl Fn(MuxGroup) -> Result<()>,
        calibrator: &Calibrator,
        notes: &Notes,
    ) -> Result<Self> {
        let masks = cores
            .classes
            .iter()
            .map(|class| class.places.mask(|id| selection.events[id.0].can_count_interrupts()));
        let probes = InterruptProbes::load(probe_set, masks.fold(0, |all, mask| all | mask))?;
        let mut this = Self { probes, costs: vec![None; cores.classes.len()], last: Vec::new() };
        this.calibrate(probe_set, cores, &start_counters, InterruptProbes::calibrate_alone)?;
        this.probes.attach(probe_set)?;
        let in_user_mode = probe_set.hooks().iter().all(|hook| hook.is_uprobe());
        this.calibrate(probe_set, cores, &start_counters, |probes, bench| {
            let hard = probes.calibrate_hard(bench, calibrator, in_user_mode)?;
            let known =
                hard.iter().zip(0..).map(|(cost, place)| u32::from(cost.is_some()) << place).sum();
            let outside = [Vec::new(), hard.into_iter().map(Option::unwrap_or_default).collect()];
            Ok(InterruptCost { outside, known, ..InterruptCost::default() })
        })?;
        this.tune(probe_set, cores)?;
        for (class, cost) in cores.classes.iter().zip(&this.costs) {
            let Some(InterruptCost { any, accounted, outside, .. }) = cost else { continue };
            notes.detail(format_args!(
                "CPUs {}: an interrupt takes {any:.0} ns longer, and {accounted:.0} ns more inside a target",
                class.cpus
            ));
            let [soft, hard] =
                [InterruptKind::Soft, InterruptKind::Hard].map(|kind| &outside[kind as usize]);
            for ((id, soft), hard) in class.places.events.iter().zip(soft).zip(hard) {
                let Some(label) = id.map(|id| &selection.events[id.0].label) else { continue };
                notes.detail(format_args!(
                    "  {label}: beyond its handler, a hard one is taken to cost {hard:.0}, and a soft one {soft:.0}"
                ));
            }
        }
        Ok(this)
    }

    /// Runs `measure` on each class of CPUs, in each of its multiplexing turns.
    fn calibrate(
        &mut self,
        probe_set: &ProbeSet,
        cores: &Cores,
        start_counters: impl Fn(MuxGroup) -> Result<()>,
        measure: impl Fn(&InterruptProbes, Bench<'_>) -> Result<InterruptCost> + Sync,
    ) -> Result<()> {
        let probes = &self.probes;
        for (class, cost) in cores.classes.iter().zip(&mut self.costs) {
            for turn in (0..class.places.turns.len()).map(MuxGroup) {
                start_counters(turn)?;
                let turn = class.places.running_in(turn);
                if let Some(more) =
                    on_one_of(&class.cpus, |cpu| measure(probes, Bench { cpu, probe_set, turn }))?
                {
                    cost.get_or_insert_default().complete_from(&more);
                }
            }
        }
        Ok(())
    }

    /// Gives the probes their calibration. On a CPU without counters, they read none.
    pub fn tune(&self, probe_set: &ProbeSet, cores: &Cores) -> Result<()> {
        probe_set.maps.tune_interrupts(|cpu| {
            let class = cores.classes.iter().position(|class| class.cpus.contains(cpu));
            let tuning = |class: usize| {
                self.costs[class].clone().unwrap_or_default().tuning(self.probes.counters)
            };
            class.map(tuning).unwrap_or_default()
        })
    }

    /// A bit for each counter that keeps the way into and out of an interrupt, on some class of CPUs.
    pub fn uncalibrated(&self) -> u32 {
        self.costs.iter().fold(0, |all, cost| all | !cost.as_ref().map_or(0, |it| it.known))
    }

    pub fn attach(&mut self, probe_set: &ProbeSet) -> Result<()> {
        self.last.clear();
        self.probes.attach(probe_set)
    }

    pub fn detach(&mut self) {
        self.probes.detach();
    }

    /// The nanoseconds that the probes have taken on each CPU since the last call.
    pub fn take_time(&mut self, probe_set: &ProbeSet, cores: &Cores) -> Result<Vec<(Cpu, f64)>> {
        let mut last = std::mem::replace(&mut self.last, probe_set.maps.interrupts()?);
        last.resize(self.last.len(), Interrupts::default());
        let mut times = Vec::new();
        for ((now, last), &(cpu, class)) in self.last.iter().zip(last).zip(&cores.cpus) {
            let own = class.and_then(|class| self.costs[class].as_ref());
            let Some(cost) = own.or_else(|| self.costs.iter().flatten().next()) else { break };
            let kinds =
                now.handlers.iter().zip(last.handlers).filter(|(now, last)| now.runs > last.runs);
            times.extend(kinds.map(|(now, last)| {
                let [runs, measured] = [now.runs - last.runs, now.measured - last.measured];
                (cpu, cost.any * runs as f64 + cost.accounted * measured as f64)
            }));
        }
        Ok(times)
    }
}
