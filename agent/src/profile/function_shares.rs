//! Adds up sampled stacks by function. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::SampledFrames;
use crate::model::{FunctionShare, FunctionShares};

/// Also returns the function at each position. A recursive function has a sample once.
pub fn function_shares<'a, F: Copy + Ord + 'a>(
    stacks: impl Iterator<Item = &'a SampledFrames<F>>,
) -> (FunctionShares, Vec<F>) {
    let (mut shares, mut functions) = (FunctionShares::default(), Vec::new());
    let (mut positions, mut calls) = (BTreeMap::new(), BTreeMap::<_, u64>::new());
    for frames in stacks {
        let mut position_of = |function| {
            *positions.entry(function).or_insert_with(|| {
                functions.push(function);
                functions.len() - 1
            })
        };
        let frames: Vec<_> = frames.iter().map(|frame| frame.map(&mut position_of)).collect();
        shares.functions.resize_with(functions.len(), FunctionShare::default);
        shares.samples += 1;
        if let Some(&Some(own)) = frames.first() {
            shares.functions[own].own += 1;
        }
        let known: Vec<_> = frames.into_iter().flatten().collect();
        for &position in known.iter().collect::<BTreeSet<_>>() {
            shares.functions[position].total += 1;
        }
        let pairs = known.windows(2).map(|pair| (pair[1], pair[0]));
        for pair in pairs.filter(|(caller, callee)| caller != callee).collect::<BTreeSet<_>>() {
            *calls.entry(pair).or_default() += 1;
        }
    }
    for ((caller, callee), samples) in calls {
        shares.functions[caller].callees.push((callee, samples));
    }
    (shares, functions)
}

#[test]
fn a_sample_counts_once_for_each_function_and_call_on_its_stack() {
    let stacks = ["copy walk walk main", "walk main", "? walk main", "copy main"];
    let stacks = stacks.map(|it| it.split(' ').map(|name| (name != "?").then_some(name)).collect());
    let (shares, names) = function_shares(stacks.iter());
    let rows = shares.functions.iter().map(|it| (it.own, it.total, it.callees.clone()));
    assert_eq!((shares.samples, names), (4, vec!["copy", "walk", "main"]));
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [(2, 2, vec![]), (1, 3, vec![(0, 1)]), (0, 4, vec![(0, 1), (1, 3)])]
    );
}
