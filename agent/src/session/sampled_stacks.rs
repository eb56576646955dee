//! The stacks of samples that wait for the join, for `--by stack`.

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashMap;

use super::unwinder::{StackFunction, Unwinder};
use crate::{
    base::{Cpu, Thread, Ticks},
    model::UNKNOWN,
    perfdata::SampleRecord,
    profile::SampledFrames,
    symbol::Kallsyms,
    targets::ThreadFilter,
};

pub struct SampledStacks {
    pub unwinder: Unwinder,
    /// Only a process that can be in a target has its files opened.
    filter: ThreadFilter,
    passes: HashMap<Thread, bool>,
    waiting: BTreeMap<(Cpu, Ticks), SampledFrames<StackFunction>>,
    names: HashMap<StackFunction, Arc<str>>,
}

impl SampledStacks {
    pub fn new(filter: ThreadFilter) -> Self {
        let (unwinder, passes, waiting, names) = Default::default();
        Self { unwinder, filter, passes, waiting, names }
    }

    pub fn note(&mut self, cpu: Cpu, time: Ticks, sample: &SampleRecord<'_>, kernel: &Kallsyms) {
        let Some((process, thread)) = sample.stamp.process.zip(sample.stamp.thread) else { return };
        let passes = *self
            .passes
            .entry(thread)
            .or_insert_with(|| !self.filter.is_explicit() || self.filter.takes(process, thread));
        let mut sample = *sample;
        sample.user_registers = if passes { sample.user_registers } else { &[] };
        self.waiting.insert((cpu, time), self.unwinder.frames(&sample, kernel));
    }

    /// The names of a sample's functions, outermost first.
    pub fn of(&mut self, cpu: Cpu, time: Ticks, kernel: &Kallsyms) -> Option<Vec<Arc<str>>> {
        let name = |frame: &Option<StackFunction>| {
            let Some(function) = *frame else { return UNKNOWN.into() };
            self.names
                .entry(function)
                .or_insert_with(|| self.unwinder.label(function, kernel).name.into())
                .clone()
        };
        Some(self.waiting.get(&(cpu, time))?.iter().rev().map(name).collect())
    }

    pub fn forget_before(&mut self, cut: Ticks) {
        self.waiting.retain(|&(_, time), _| time >= cut);
        // A thread can move to another cgroup, and a new BPF program can take an old one's address.
        self.passes.clear();
        self.names.retain(|function, _| matches!(function, StackFunction::User(_)));
    }
}
