//! Numbers the names of a report's rows in sorted order, so that rows compare as integers, and ties
//! are ranked the same in every run.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;

use super::{Query, ReplayContext, query::GroupKey, site::CodeSite};
use crate::model::{Dimension, IndexOrReason, NameTables, Named, NamedFile, TaskKey, UNKNOWN};

/// The indexes in the name tables of what was counted.
pub struct Indexes {
    /// The sorted index of each group, by the index that it was counted under.
    pub groups: Vec<u32>,
    /// For each shard, the indexes of each site's file and function.
    pub sites: Vec<HashMap<CodeSite, Named>>,
}

pub fn compile(
    context: ReplayContext<'_>,
    query: &Query,
    groups: &[GroupKey],
    shards: Vec<HashSet<CodeSite>>,
) -> (NameTables, Indexes) {
    let comm =
        |group: &GroupKey| group.who.comm.map_or(UNKNOWN, |comm| context.machine.tasks.name(comm));
    let mut sorted = groups.to_vec();
    sorted.sort_unstable();
    let position = |group| sorted.partition_point(|other| other < group) as u32;
    let group_indexes = groups.iter().map(position).collect();
    let task = |group @ &GroupKey { interval, who }| TaskKey {
        interval,
        comm: comm(group).to_owned(),
        process: who.process,
        thread: who.thread,
        cpu: who.cpu,
    };
    let tasks = sorted.iter().map(task).collect();

    let file_name = |site: CodeSite| {
        let file = site.file().filter(|_| query.has(Dimension::Dso));
        file.map_or(UNKNOWN, |file| context.machine.files.name(file))
    };
    let by_file: HashMap<_, _> = shards.iter().flatten().map(|&site| (site.file(), site)).collect();
    let files =
        Vec::from_iter(by_file.values().map(|&site| file_name(site)).collect::<BTreeSet<_>>());
    let file_index = |site| files.partition_point(|&name| name < file_name(site));
    let name_file = |site: CodeSite| {
        let file = file_index(site) as u32;
        (site, Named { file, function: IndexOrReason::new(site.function().map(|_| 0)) })
    };
    let mut shards: Vec<HashMap<_, _>> =
        shards.into_par_iter().map(|sites| sites.into_iter().map(name_file).collect()).collect();

    let wanted = shards.par_iter_mut().filter(|_| query.has(Dimension::Sym));
    let named = wanted.flat_map_iter(HashMap::iter_mut).filter_map(|(site, named)| {
        let (file, function) = site.function().ok()?;
        Some((context.functions(file).name(function), &mut named.function))
    });
    let mut named: Vec<_> = named.collect();
    named.par_sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut functions = Vec::new();
    for (name, index) in named {
        if functions.last() != Some(&name) {
            functions.push(name);
        }
        *index = IndexOrReason::new(Ok(functions.len() as u32 - 1));
    }

    let without_ids =
        |&name: &&str| NamedFile { name: name.to_owned(), build_ids: BTreeSet::new() };
    let mut named_files: Vec<_> = files.iter().map(without_ids).collect();
    for &site in by_file.values().filter(|_| query.has(Dimension::Dso)) {
        let build_id = site.file().and_then(|file| context.dso(file).build_id().cloned());
        named_files[file_index(site)].build_ids.extend(build_id);
    }
    (
        NameTables { tasks, files: named_files, functions, details: Vec::new() },
        Indexes { groups: group_indexes, sites: shards },
    )
}
