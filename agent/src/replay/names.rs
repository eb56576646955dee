//! Numbers the names of a report's rows in their own order, so that rows compare as integers, and ties
//! are ranked the same in every run.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use rayon::prelude::*;

use super::{Query, SortKey, Stage, query::Group, sites::Site};

pub const UNKNOWN: &str = "[unknown]";

/// What the indexes of a row stand for.
pub struct Glossary {
    /// With their comms.
    pub groups: Vec<(Group, String)>,
    pub files: Vec<String>,
    pub functions: Vec<String>,
}

/// The indexes in a glossary of what was counted.
pub struct Indexes {
    /// By the index that it was counted under.
    pub groups: Vec<u32>,
    /// For each shard, each site's file and function.
    pub sites: Vec<HashMap<Site, [u32; 2]>>,
}

/// The sites in `shards` still lack their indexes.
pub fn compile(
    stage: Stage<'_>,
    query: &Query,
    groups: &[Group],
    mut shards: Vec<HashMap<Site, [u32; 2]>>,
) -> (Glossary, Indexes) {
    let comm = |group: &Group| group.who.comm.map_or(UNKNOWN, |comm| stage.scene.tasks.name(comm));
    let mut sorted: Vec<_> = groups.iter().map(|group| (*group, comm(group).to_owned())).collect();
    sorted.sort_unstable();
    let position = |group| sorted.partition_point(|(other, _)| other < group) as u32;
    let group_indexes = groups.iter().map(position).collect();

    let file_name = |site: Site| {
        let file = site.file().filter(|_| query.has(SortKey::Dso));
        file.map_or(UNKNOWN, |file| stage.scene.files.name(file))
    };
    let by_file: HashMap<_, _> =
        shards.iter().flat_map(HashMap::keys).map(|&site| (site.file(), site)).collect();
    let files =
        Vec::from_iter(by_file.values().map(|&site| file_name(site)).collect::<BTreeSet<_>>());

    let function_name = |site: Site| match site.function() {
        Ok((file, function)) if query.has(SortKey::Sym) => stage.functions(file).name(function),
        _ => UNKNOWN.to_owned(),
    };
    let named =
        shards.par_iter_mut().flat_map_iter(HashMap::iter_mut).map(|(&site, [file, function])| {
            *file = files.partition_point(|&name| name < file_name(site)) as u32;
            (function_name(site), function)
        });
    let mut named: Vec<_> = named.collect();
    named.par_sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut functions = Vec::new();
    for (name, index) in named {
        if functions.last() != Some(&name) {
            functions.push(name);
        }
        *index = functions.len() as u32 - 1;
    }

    let files = files.into_iter().map(str::to_owned).collect();
    (
        Glossary { groups: sorted, files, functions },
        Indexes { groups: group_indexes, sites: shards },
    )
}
