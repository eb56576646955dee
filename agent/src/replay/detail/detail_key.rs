//! What is noted of a sample while counting, for names that are made afterwards.

use std::sync::{Mutex, MutexGuard};

use anyhow::{Result, ensure};
use hashbrown::{DefaultHashBuilder, HashMap};
use indexmap::IndexSet;
use regex_lite::Regex;

use super::data::DataSite;
use crate::{
    model::{Dimension, Gap},
    perfdata::SampleRecord,
    profile::{Sample, Source},
    replay::{
        Query, ReplayContext, SampleFilter, StackUse,
        depth::Depth,
        locator::Locator,
        site::{CodeSite, DsoOffset},
        sites::Sites,
        store::lock,
    },
};

/// A thread clears its own cache of keys at this size, so that threads do not multiply the heap.
const MOST_OWN_KEYS: usize = 7 << 12;

/// A sample's source line, data and callers, still unnamed. What the query does not need is left out.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct DetailKey {
    pub code: Option<DsoOffset>,
    pub data: Option<Result<DataSite, Gap>>,
    pub caller: Option<Result<CodeSite, Gap>>,
    /// The call stack, innermost first, starting with the sample's own function.
    pub stack: Vec<CodeSite>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DetailKeyIndex(pub u32);

/// The detail keys of all threads.
#[derive(Default)]
pub struct DetailKeys(Mutex<IndexSet<DetailKey, DefaultHashBuilder>>);

impl DetailKeys {
    pub fn all(&self) -> MutexGuard<'_, IndexSet<DetailKey, DefaultHashBuilder>> {
        lock(&self.0)
    }
}

pub fn require_chains(query: &Query, has_chains: bool) -> Result<()> {
    let flag = match query {
        Query { stacks: Some(StackUse::Folded), .. } => "--format folded",
        Query { stacks: Some(StackUse::Children), .. } => "--children",
        Query { parent: Some(_), .. } => "--parent",
        _ if query.has(Dimension::Caller) => "--sort caller",
        _ => return Ok(()),
    };
    ensure!(
        has_chains,
        "{flag} needs call chains, and no sample has one; record with `spe-agent record -g`, `perf record -g` or `perf mem record -g`, on another PMU than SPE, which gives none"
    );
    Ok(())
}

#[derive(Default)]
pub struct DetailKeyFinder {
    /// The current sample's key, kept here to reuse its allocation.
    detail_key: DetailKey,
    known: HashMap<DetailKey, DetailKeyIndex>,
    /// The sites in call chains, to which no filter applies.
    sites: Sites,
    are_parents: HashMap<CodeSite, bool>,
}

impl DetailKeyFinder {
    /// Finds the key of the sample that `locator` admitted last. `None` if the query leaves it out.
    pub fn find(
        &mut self,
        context: ReplayContext<'_>,
        query: &Query,
        detail_keys: &DetailKeys,
        locator: &mut Locator,
        sample: &Sample<'_>,
    ) -> Option<DetailKeyIndex> {
        if query.needs_chains() && !self.follow_chain(context, query, locator, sample) {
            locator.findings.filtered_out += 1;
            return None;
        }
        self.detail_key.code =
            query.names(Dimension::Line).then(|| own_spot(context, locator, sample));
        self.detail_key.data =
            query.names(Dimension::Data).then(|| DataSite::of(context, locator, sample));
        if let Some(&index) = self.known.get(&self.detail_key) {
            return Some(index);
        }
        if self.known.len() == MOST_OWN_KEYS {
            self.known.clear();
        }
        let index = DetailKeyIndex(detail_keys.all().insert_full(self.detail_key.clone()).0 as u32);
        self.known.insert(self.detail_key.clone(), index);
        Some(index)
    }

    /// Notes the sample's caller or stack, and returns whether the query takes the sample.
    fn follow_chain(
        &mut self,
        context: ReplayContext<'_>,
        query: &Query,
        locator: &mut Locator,
        sample: &Sample<'_>,
    ) -> bool {
        self.detail_key.stack.clear();
        let record = match sample.source {
            Source::Sample(record) if record.has_chain() => record,
            _ if query.stacks == Some(StackUse::Drawn) && query.parent.is_none() => {
                let (own, all) = (own_spot(context, locator, sample), SampleFilter::default());
                self.detail_key.stack.extend(self.sites.find(context, &all, Depth::Function, own));
                self.detail_key.caller =
                    query.has(Dimension::Caller).then_some(Err(Gap::NoCallChain));
                return true;
            }
            _ => {
                locator.findings.unchained += 1;
                self.detail_key.caller = Some(Err(Gap::NoCallChain));
                return query.parent.is_none() && query.stacks.is_none();
            }
        };
        locator.findings.chained += 1;
        let callers = if query.parent.is_some() || query.stacks.is_some() { usize::MAX } else { 1 };
        self.unwind(context, locator, sample, record, callers);
        let passes = query.parent.as_ref().is_none_or(|parent| self.has_parent(context, parent));
        let caller = self.detail_key.stack.get(1).copied().ok_or(Gap::NoCaller);
        self.detail_key.caller = query.has(Dimension::Caller).then_some(caller);
        if query.stacks.is_none() {
            self.detail_key.stack.clear();
        }
        passes
    }

    fn unwind(
        &mut self,
        context: ReplayContext<'_>,
        locator: &mut Locator,
        sample: &Sample<'_>,
        record: &SampleRecord<'_>,
        callers: usize,
    ) {
        let (own, all) = (own_spot(context, locator, sample), SampleFilter::default());
        let calls = record
            .calls()
            .take(callers)
            .map(|at| locator.spot(context, sample, at, record.mode_of(at)));
        let spots = [own].into_iter().chain(calls);
        self.detail_key
            .stack
            .extend(spots.filter_map(|spot| self.sites.find(context, &all, Depth::Function, spot)));
    }

    fn has_parent(&mut self, context: ReplayContext<'_>, parent: &Regex) -> bool {
        let matches = |site: CodeSite| {
            site.function()
                .is_ok_and(|(file, it)| parent.is_match(&context.functions(file).name(it)))
        };
        self.detail_key
            .stack
            .iter()
            .any(|&site| *self.are_parents.entry(site).or_insert_with(|| matches(site)))
    }
}

fn own_spot(context: ReplayContext<'_>, locator: &mut Locator, sample: &Sample<'_>) -> DsoOffset {
    sample.pc.map_or(DsoOffset::UNMAPPED, |pc| locator.spot(context, sample, pc, sample.mode))
}
