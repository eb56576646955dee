//! Chooses a live run's source of samples: the best one that the host has, and that can do what is asked.

use anyhow::{Result, anyhow, ensure};

use super::{
    MemoryPlan, Plan,
    feed::SampleFeed,
    hook::HookCode,
    overflow_feed::{self, OverflowFeed},
    spe_feed::SpeFeed,
};
use crate::{
    base::{Note, Topic},
    model::{Dimension, SampleSource},
    output::Notes,
    perf::{OverflowSource, SpeCpus, SpeOptions},
    symbol::HIDDEN_ADDRESSES,
    targets::TargetKind,
};

pub enum FoundSource {
    Spe(SpeCpus),
    Overflow(OverflowSource),
}

impl FoundSource {
    /// Only SPE has to `learn` the hook's code.
    pub fn open(
        self,
        options: SpeOptions,
        learn: impl FnOnce(&SpeCpus) -> Result<HookCode>,
    ) -> Result<Box<dyn SampleFeed>> {
        Ok(match self {
            Self::Spe(cpus) => Box::new(SpeFeed::open(&cpus, options, learn(&cpus)?)?),
            Self::Overflow(source) => Box::new(OverflowFeed::open(source)?),
        })
    }
}

impl Plan {
    pub(super) fn find_source(
        &self,
        notes: &mut Notes,
    ) -> Result<Option<(MemoryPlan, FoundSource)>> {
        let wanted = self.memory.filter(|_| !self.targets.list.is_empty());
        let Some(mut plan) = wanted else { return Ok(None) };
        plan.options.user_code = self
            .targets
            .list
            .iter()
            .any(|it| matches!(it.code, TargetKind::User(_) | TargetKind::Span(_)));
        let by_stack = self.by.contains(&Dimension::Stack);
        let divides_time = !plan.needs_levels && !self.by.is_empty();
        let suits = |source: &SampleSource| match plan.source {
            Some(named) => *source == named,
            None if source.has_levels() => !by_stack,
            None => divides_time,
        };
        // The first failure is the one to tell, since it is why there are no levels.
        let mut failure = None;
        for source in SampleSource::ALL.into_iter().filter(suits) {
            match self.try_source(source, by_stack && plan.options.user_code) {
                Ok(found) => {
                    if let Some(error) = failure.filter(|_| !source.has_levels() && !by_stack) {
                        notes.add(Note::new(
                            Topic::NoMemoryLevels,
                            format_args!("no memory levels: {error:#}"),
                        ));
                    }
                    return Ok(Some((plan, found)));
                }
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        plan.tolerate(Err(failure.unwrap_or_else(|| anyhow!("no source suits"))), notes)
    }

    fn try_source(&self, source: SampleSource, copies_stacks: bool) -> Result<FoundSource> {
        let found = if source == SampleSource::Spe {
            FoundSource::Spe(SpeCpus::find(&self.pmus, &self.counted)?)
        } else {
            let options = overflow_feed::affordable(
                self.overhead_policy.budget,
                copies_stacks,
                self.counted.len(),
            );
            FoundSource::Overflow(OverflowSource::find(source, &self.pmus, &self.counted, options)?)
        };
        ensure!(!self.targets.list.iter().any(|target| target.code.is_hidden()), HIDDEN_ADDRESSES);
        Ok(found)
    }
}
