//! What is noted of a sample while counting, for names that are made afterwards.

use std::sync::{Mutex, MutexGuard};

use anyhow::{Result, ensure};
use hashbrown::{DefaultHashBuilder, HashMap};
use indexmap::IndexSet;
use regex_lite::Regex;

use super::data::DataSite;
use crate::{
    model::{Dimension, Gap},
    profile::{Sample, Source},
    replay::{
        Query, ReplayContext, SampleFilter, StackUse,
        depth::Depth,
        locator::Locator,
        lock::lock,
        site::{CodeSite, DsoOffset},
        sites::Sites,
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
    pub branch_target: Option<DsoOffset>,
    /// The function that a sampled branch has entered.
    pub callee: Option<CodeSite>,
    /// The innermost function on the stack that `--parent` matches.
    pub parent: Option<CodeSite>,
    pub snoop: Option<&'static str>,
    pub is_locked: Option<bool>,
    pub weight: Option<u32>,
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
        Query { has_children: true, .. } => "--children",
        _ if query.has(Dimension::Parent) => "--sort parent",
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
        let lacks_branch = query.is_by_branch() && sample.branch_target.is_none();
        if lacks_branch
            || query.needs_chains() && !self.follow_chain(context, query, locator, sample)
        {
            locator.findings.filtered_out += 1;
            return None;
        }
        let by_place = [Dimension::Symoff, Dimension::Addr, Dimension::BranchFrom];
        let is_placed = query.names(Dimension::Line) || by_place.iter().any(|&key| query.has(key));
        self.detail_key.code = is_placed.then(|| own_spot(context, locator, sample));
        let mut spot_at = |address| locator.spot(context, sample, address, sample.mode_of(address));
        self.detail_key.branch_target =
            sample.branch_target.filter(|_| query.has(Dimension::BranchTo)).map(&mut spot_at);
        self.detail_key.callee = match sample.source {
            Source::Spe(record) if query.finds_calls => {
                record.call_target().and_then(|target| self.entered_at(context, spot_at(target)))
            }
            _ => None,
        };
        self.detail_key.snoop = query.has(Dimension::Snoop).then(|| sample.snoop()).flatten();
        self.detail_key.is_locked =
            query.has(Dimension::Locked).then(|| sample.is_locked()).flatten();
        let weight = sample.latency.filter(|_| query.has(Dimension::LocalWeight));
        self.detail_key.weight = weight.and_then(|weight| weight.try_into().ok());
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

    /// The function whose first instruction is at `spot`.
    fn entered_at(&mut self, context: ReplayContext<'_>, spot: DsoOffset) -> Option<CodeSite> {
        let site = self.sites.find(context, &SampleFilter::default(), Depth::Function, spot)?;
        let (file, function) = site.function().ok()?;
        (context.functions(file).offset(function, spot.place) == 0).then_some(site)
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
        self.detail_key.parent = None;
        let takes_any = query.parent.is_none() || query.keeps_others;
        let stack = &mut self.detail_key.stack;
        match sample.source {
            Source::Sample(record) if record.has_chain() => {}
            _ if query.stacks == Some(StackUse::Drawn) && query.parent.is_none() => {
                stack.extend(stack_of(context, locator, &mut self.sites, sample));
                self.detail_key.caller =
                    query.has(Dimension::Caller).then_some(Err(Gap::NoCallChain));
                return true;
            }
            _ => {
                locator.findings.unchained += 1;
                self.detail_key.caller = Some(Err(Gap::NoCallChain));
                return takes_any && query.stacks.is_none();
            }
        }
        locator.findings.chained += 1;
        let is_whole = query.parent.is_some() || query.stacks.is_some();
        match stack_of(context, locator, &mut self.sites, sample) {
            // This is faster than `extend`, which takes one frame at a time.
            all if is_whole => all.for_each(|site| stack.push(site)),
            all => stack.extend(all.take(2)),
        }
        let parent = query.parent.as_ref().and_then(|parent| self.find_parent(context, parent));
        self.detail_key.parent = parent.filter(|_| query.has(Dimension::Parent));
        let caller = self.detail_key.stack.get(1).copied().ok_or(Gap::NoCaller);
        self.detail_key.caller = query.has(Dimension::Caller).then_some(caller);
        if query.stacks.is_none() {
            self.detail_key.stack.clear();
        }
        takes_any || parent.is_some()
    }

    fn find_parent(&mut self, context: ReplayContext<'_>, parent: &Regex) -> Option<CodeSite> {
        let matches = |site: CodeSite| {
            site.function()
                .is_ok_and(|(file, it)| parent.is_match(&context.functions(file).name(it)))
        };
        self.detail_key
            .stack
            .iter()
            .copied()
            .find(|&site| *self.are_parents.entry(site).or_insert_with(|| matches(site)))
    }
}

/// The sample's own function, and then those of its call chain. No filter applies to `sites`.
#[inline]
pub fn stack_of(
    context: ReplayContext<'_>,
    locator: &mut Locator,
    sites: &mut Sites,
    sample: &Sample<'_>,
) -> impl Iterator<Item = CodeSite> {
    let record = if let Source::Sample(record) = sample.source { Some(record) } else { None };
    let (own, all) = (own_spot(context, locator, sample), SampleFilter::default());
    let calls =
        record.into_iter().flat_map(|record| record.calls().map(|at| (at, record.mode_of(at))));
    let spots = [own]
        .into_iter()
        .chain(calls.map(move |(at, mode)| locator.spot(context, sample, at, mode)));
    spots.filter_map(move |spot| sites.find(context, &all, Depth::Function, spot))
}

fn own_spot(context: ReplayContext<'_>, locator: &mut Locator, sample: &Sample<'_>) -> DsoOffset {
    sample.pc.map_or(DsoOffset::UNMAPPED, |pc| locator.spot(context, sample, pc, sample.mode))
}
