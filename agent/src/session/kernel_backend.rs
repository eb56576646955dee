//! The real probes as a [`Backend`], with the empty targets on which they are calibrated.

use std::collections::BTreeSet;

use agent_common::Tuning;
use anyhow::Result;

use super::{backend::Backend, interrupts::InterruptAccounting};
use crate::{
    base::{Cpu, Slot},
    event::Event,
    output::Notes,
    perf::CpuCounters,
    probe::{
        BareSwitch, Bench, CalibrationTarget, Calibrator, Hook, ProbeSet, Probes, ThreadBackend,
        WindowLog, on_one_of,
    },
    profile::{BpfStats, Calibration, CoreClass, MapLayout, MuxGroup},
    sys::interruption,
    targets::TargetKind,
};

pub struct KernelBackend {
    pub probe_set: ProbeSet,
    pub interrupts: Option<InterruptAccounting>,
    pub calibrator: Calibrator,
    /// A subject for each hook that is in use and has an empty target to calibrate on.
    pub subjects: Vec<CalibrationTarget>,
}

impl KernelBackend {
    pub fn new(probe_set: ProbeSet, calibrator: Calibrator) -> Self {
        Self { probe_set, interrupts: None, calibrator, subjects: Vec::new() }
    }

    /// Finds subjects for the hooks `in_use` and for stray uprobes. Returns whether each has one.
    pub fn find_subjects(&mut self, in_use: Vec<Hook>, notes: &mut Notes) -> bool {
        let strays = self.hooks().iter().copied().filter(|hook| hook.is_stray());
        let hooks: BTreeSet<_> = strays.chain(in_use).collect();
        for &hook in &hooks {
            match self.calibrator.subject(hook, &self.probe_set) {
                Ok(subject) => self.subjects.push(subject),
                Err(error) => notes.note(format_args!(
                    "the cost of {hook} is unknown, and stays in the counts: {error:#}"
                )),
            }
        }
        self.subjects.len() == hooks.len()
    }

    /// Like [`Backend::calibrate`], and also measures a context switch against `bare`, and the
    /// time of a window in `log`.
    pub fn calibrate_with(
        &self,
        class: &CoreClass,
        turn: MuxGroup,
        bare: Option<&BareSwitch>,
        mut log: Option<&mut WindowLog>,
    ) -> Result<Option<Calibration>> {
        let Self { probe_set, calibrator, subjects, .. } = self;
        on_one_of(&class.cpus, |cpu| {
            let bench = Bench { cpu, probe_set, turn: class.places.running_in(turn) };
            let mut calibration = Calibration::default();
            for subject in subjects {
                interruption::check()?;
                calibrator.measure(subject, bench, log.as_deref_mut(), &mut calibration)?;
            }
            if let Some((bare, threads)) = bare.zip(probe_set.threads()) {
                bare.calibrate(bench, threads, calibrator.outer_slot(), &mut calibration)?;
            }
            Ok(calibration)
        })
    }
}

impl Backend for KernelBackend {
    fn layout(&self) -> MapLayout {
        self.probe_set.layout
    }

    fn counters(&self) -> &CpuCounters {
        &self.probe_set.counters
    }

    fn hooks(&self) -> &[Hook] {
        self.probe_set.hooks()
    }

    fn threads(&self) -> Option<&ThreadBackend> {
        self.probe_set.threads()
    }

    fn threads_mut(&mut self) -> Option<&mut ThreadBackend> {
        self.probe_set.threads_mut()
    }

    fn interrupts(&mut self) -> Option<(&mut InterruptAccounting, &ProbeSet)> {
        Some((self.interrupts.as_mut()?, &self.probe_set))
    }

    fn attach(&self, code: &TargetKind, slot: Slot) -> Result<Probes> {
        self.probe_set.attach(code, slot)
    }

    fn set_every(&self, slot: Slot, every: u32) -> Result<()> {
        self.probe_set.maps.set_every(slot, every)
    }

    fn read_totals(&self, slot: Slot, into: &mut Vec<u64>) -> Result<()> {
        self.probe_set.maps.read_totals(slot, into)
    }

    fn clear_totals(&self, slot: Slot) -> Result<()> {
        self.probe_set.maps.clear_totals(slot)
    }

    fn read_histogram(&self, slot: Slot, into: &mut Vec<u64>) -> Result<()> {
        self.probe_set.maps.read_histogram(slot, into)
    }

    fn take_turn(&self, turn: MuxGroup, tuning: &dyn Fn(Cpu) -> Tuning) -> Result<()> {
        self.probe_set.take_turn(turn, tuning)
    }

    fn reopen(&mut self, cpu: Cpu, twin: Cpu, events: &[Event]) -> Result<()> {
        self.probe_set.reopen(cpu, twin, events)
    }

    fn statistics(&self) -> Result<BpfStats> {
        self.calibrator.programs.statistics()
    }

    fn calibrate(&self, class: &CoreClass, turn: MuxGroup) -> Result<Option<Calibration>> {
        self.calibrate_with(class, turn, None, None)
    }
}
