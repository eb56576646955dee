//! Finds each figure of one run in the other, whose targets may have been rebuilt or reloaded.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};

use super::{
    change::Change,
    figure::{FigureKey, RunFigure, RunFigures},
};
use crate::{base::demangle::LinkerName, model::share};

pub struct FigurePair {
    /// As the new run has it, unless it is gone.
    pub key: FigureKey,
    pub old: Option<RunFigure>,
    pub new: Option<RunFigure>,
    pub change: Change,
}

pub struct Comparison {
    /// The names of the old run and the new one.
    pub names: [String; 2],
    pub pairs: Vec<FigurePair>,
    pub notes: Vec<String>,
    /// Why the gate has failed. `None` without a gate.
    pub failures: Option<Vec<String>>,
}

impl FigurePair {
    /// An amount as a share of the old figure.
    pub fn relative(&self, amount: Option<f64>) -> Option<f64> {
        share(amount?, self.old.as_ref()?.value?.abs())
    }
}

impl Comparison {
    /// The exit status after a gate has failed.
    pub const FAILED: u8 = 3;

    pub fn of(old: &RunFigures, new: &RunFigures) -> Self {
        let renamed = match_targets(old, new);
        let mut before: IndexMap<_, _> =
            old.figures.iter().map(|(key, it)| (in_new_terms(key, &renamed), it)).collect();
        let pair = |key: FigureKey, old: Option<&RunFigure>, new: Option<&RunFigure>| FigurePair {
            change: Change::of(old, new, key.is_more_worse()),
            key,
            old: old.cloned(),
            new: new.cloned(),
        };
        let mut pairs: Vec<_> = new
            .figures
            .iter()
            .map(|(key, it)| pair(key.clone(), before.get(key).copied(), Some(it)))
            .collect();
        before.retain(|key, _| !new.figures.contains_key(key));
        pairs.extend(before.into_iter().map(|(key, it)| pair(key, Some(it), None)));
        let order: IndexSet<_> =
            pairs.iter().map(|it| (it.key.target.clone(), it.key.cpus.clone())).collect();
        pairs.sort_by_cached_key(|it| {
            order.get_index_of(&(it.key.target.clone(), it.key.cpus.clone()))
        });
        let notes = differences(old, new, &pairs);
        Self { names: [old.name.clone(), new.name.clone()], pairs, notes, failures: None }
    }
}

/// A label such as `parse.isra.0@0x11a0 (app)`, as its lasting name and its owner.
fn parts(label: &str) -> (&str, &str) {
    let (name, owner) =
        label.strip_suffix(')').and_then(|it| it.rsplit_once(" (")).unwrap_or((label, ""));
    let name =
        ["@0x", " [pid "].iter().fold(name, |name, mark| name.split(mark).next().unwrap_or(name));
    (LinkerName::parse(name).stem, if owner.starts_with("prog ") { "prog" } else { owner })
}

/// The parts of a label that must agree.
type Identity = fn(&str) -> (&str, &str);

/// Each old target's label in the new run. Namesakes are matched only by their whole labels.
fn match_targets<'a>(old: &'a RunFigures, new: &'a RunFigures) -> IndexMap<&'a str, &'a str> {
    let targets =
        |run: &'a RunFigures| run.figures.keys().map(|key| &*key.target).collect::<IndexSet<_>>();
    let (mut left, mut matched) = ([targets(old), targets(new)], IndexMap::new());
    let ways: [Identity; 3] = [|label| (label, ""), parts, |label| (parts(label).0, "")];
    for way in ways {
        let mut alike = IndexMap::<_, [Vec<&str>; 2]>::new();
        for (side, labels) in left.iter().enumerate() {
            labels.iter().for_each(|&label| alike.entry(way(label)).or_default()[side].push(label));
        }
        for [before, after] in alike.into_values() {
            if let (&[before], &[after]) = (&before[..], &after[..]) {
                matched.insert(before, after);
                left[0].swap_remove(before);
                left[1].swap_remove(after);
            }
        }
    }
    matched
}

fn in_new_terms(key: &FigureKey, renamed: &IndexMap<&str, &str>) -> FigureKey {
    let Some(&target) = renamed.get(&*key.target) else { return key.clone() };
    // A caller or a callee in the target's own file has that file's name too.
    let [from, to] = [&*key.target, target].map(|label| format!("[{}]", parts(label).1));
    FigureKey { target: target.to_owned(), key: key.key.replace(&from, &to), ..key.clone() }
}

/// In what the runs are unlike, besides their figures.
fn differences(old: &RunFigures, new: &RunFigures, pairs: &[FigurePair]) -> Vec<String> {
    let mut notes = Vec::new();
    match (&old.model, &new.model) {
        (Some(before), Some(after)) if before != after => {
            notes.push(format!("the runs were made on unlike CPUs, {before} and {after}, so a change need not be the code's"));
        }
        (Some(_), Some(_)) => {}
        _ => notes.push(
            "a run does not say on which CPU it was made; compare only runs of one model"
                .to_owned(),
        ),
    }
    let events = |run: &RunFigures| {
        let own = run
            .figures
            .keys()
            .filter(|key| key.is_counter() || key.event.starts_with(FigureKey::SHARE_PREFIX));
        own.map(|key| key.event.trim_start_matches(FigureKey::SHARE_PREFIX).to_owned())
            .collect::<BTreeSet<_>>()
    };
    for (run, other) in [(old, new), (new, old)] {
        let only: Vec<_> = events(run).difference(&events(other)).cloned().collect();
        notes.extend((!only.is_empty()).then(|| {
            format!("the runs have unlike events: only {} has {}", run.name, only.join(", "))
        }));
    }
    let lacks_margin = |it: &FigurePair| {
        it.key.is_counter() && it.change.amount.is_some() && it.change.margin.is_none()
    };
    if pairs.iter().any(lacks_margin) {
        notes.push("some figures have no margin, since their calls came in too short a time, or their file has neither margins nor intervals; count for longer, or repeat the command with -r 5".to_owned());
    }
    notes
}
