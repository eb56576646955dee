//! What a report is asked for.

use anyhow::{Result, ensure};
use regex_lite::Regex;

use super::{Machine, SampleFilter, depth::Depth, tasks::Who};
use crate::{
    base::Time,
    model::{Addresses, Dimension, Intervals, drill::Ranking},
    perfdata::Header,
    profile::Sample,
};

impl Dimension {
    fn depth(self) -> Depth {
        match self {
            Self::Dso => Depth::File,
            Self::Sym => Depth::Function,
            Self::Cpu | Self::Pc | Self::Mem | Self::Tlb | Self::Daddr | Self::Paddr => {
                Depth::Sample
            }
            // The keys of details do their own lookups in the task's address space.
            _ => Depth::Task,
        }
    }
}

#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Query {
    pub keys: Vec<Dimension>,
    pub filter: SampleFilter,
    /// The event to rank by, as it was typed.
    pub event: Option<String>,
    pub intervals: Option<Intervals>,
    /// Whether the times of the first and the last sample are wanted.
    pub wants_extent: bool,
    /// `--rank`. If it is `None`, the keys decide.
    pub ranking: Option<Ranking>,
    /// Keeps only samples with a matching function in their call chains.
    pub parent: Option<Regex>,
    /// Whether samples without such a function are kept after all, under the key `parent`.
    pub keeps_others: bool,
    /// Whether each function is to be counted with its callees too.
    pub has_children: bool,
    /// Whether the samples of calls have rows of their own, by the function that they call.
    pub finds_calls: bool,
    /// How many functions to annotate. It takes the keys `line` and `sym`.
    pub annotated: usize,
    /// Whether annotations are to quote the source files.
    pub quotes_source: bool,
    /// If there is one, each call stack has its own rows.
    pub stacks: Option<StackUse>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StackUse {
    Folded,
    /// For a flame graph or pprof, where a sample without a call chain is its own function alone.
    Drawn,
}

/// The part of a row's key that changes seldom. What is not sorted by is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupKey {
    pub interval: Option<Time>,
    pub who: Who,
}

/// An index in the store's groups. The default index is that of `GroupKey::default()`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct GroupIndex(pub u32);

impl Query {
    pub fn has(&self, key: Dimension) -> bool {
        self.keys.contains(&key)
    }

    pub(super) fn depth(&self) -> Depth {
        let of_chains = (self.needs_chains() || self.has_children).then_some(Depth::Task);
        self.keys
            .iter()
            .map(|key| key.depth())
            .chain(of_chains)
            .fold(self.filter.depth(), Depth::max)
    }

    pub(super) fn needs_chains(&self) -> bool {
        self.has(Dimension::Caller) || self.parent.is_some() || self.stacks.is_some()
    }

    pub(super) fn has_details(&self) -> bool {
        self.keys.iter().any(|key| key.is_detail()) || self.needs_chains() || self.finds_calls
    }

    pub(super) fn is_by_branch(&self) -> bool {
        self.keys.iter().any(|key| key.is_of_branch())
    }

    pub(super) fn require_branches(&self, header: &Header) -> Result<()> {
        ensure!(
            !self.is_by_branch() || header.has_spe || header.events.have_branch_stacks(),
            "branch_from and branch_to need branches, and no sample has one; record with SPE, or with `perf record -b`"
        );
        Ok(())
    }

    pub(super) fn needs_machine(&self) -> bool {
        self.depth() > Depth::Sample
    }

    pub(super) fn machine(&self) -> Option<Machine> {
        self.needs_machine().then(|| Machine::with_data_if(self.names(Dimension::Data)))
    }

    /// Whether the line or the data of each sample is wanted. Contended lines show both.
    pub(super) fn names(&self, key: Dimension) -> bool {
        self.has(key) || self.has(Dimension::Cacheline)
    }

    pub(super) fn is_by_category_alone(&self) -> bool {
        self.keys.iter().all(|key| matches!(key, Dimension::Mem | Dimension::Tlb))
            && self.filter.takes_all()
            && self.intervals.is_none()
            && !self.wants_extent
            && !self.needs_chains()
            && !self.has_children
    }

    pub(super) fn has_addresses(&self) -> bool {
        [Dimension::Pc, Dimension::Daddr, Dimension::Paddr].into_iter().any(|key| self.has(key))
    }

    pub(super) fn group_of(&self, who: Who, interval: Option<Time>) -> GroupKey {
        let who = Who {
            comm: who.comm.filter(|_| self.has(Dimension::Comm)),
            process: who.process.filter(|_| self.has(Dimension::Pid)),
            thread: who.thread.filter(|_| self.has(Dimension::Tid)),
            cpu: who.cpu.filter(|_| self.has(Dimension::Cpu)),
        };
        GroupKey { interval, who }
    }

    #[inline]
    pub(super) fn addresses_of(&self, sample: &Sample<'_>) -> Addresses {
        Addresses {
            pc: sample.pc.filter(|_| self.has(Dimension::Pc)),
            data: sample.data_address.filter(|_| self.has(Dimension::Daddr)),
            physical: sample.physical_address.filter(|_| self.has(Dimension::Paddr)),
        }
    }
}
