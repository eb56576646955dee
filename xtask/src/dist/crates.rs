//! The crates whose code can be in the agent, from `cargo metadata`.

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
};

use anyhow::Result;
use serde::Deserialize;

use crate::{
    arch::Arch,
    run::{Run, cargo},
};

/// The agent embeds the probes' objects.
const ROOTS: [&str; 2] = ["spe-agent", "agent-ebpf"];

#[derive(Deserialize)]
pub struct Crate {
    id: String,
    pub name: String,
    pub version: String,
    pub license: Option<String>,
    pub authors: Vec<String>,
    pub manifest_path: PathBuf,
    /// The workspace's own crates have none.
    source: Option<String>,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Crate>,
    resolve: Graph,
}

#[derive(Deserialize)]
struct Graph {
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    id: String,
    deps: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    pkg: String,
    dep_kinds: Vec<Use>,
}

#[derive(Deserialize)]
struct Use {
    /// `dev` or `build`, or none for a dependency that is linked.
    kind: Option<String>,
}

/// In order of their names. Features are those of the whole workspace, so a few are too many.
pub fn linked(arch: Arch) -> Result<Vec<Crate>> {
    let json = cargo()
        .args(["metadata", "--format-version=1", "--locked", "--features=agent-ebpf/bpf"])
        .args(["--filter-platform", &arch.rust_target()])
        .read()?;
    let Metadata { mut packages, resolve } = serde_json::from_str(&json)?;
    packages.retain(|package| !package.is_macro());
    let edges: HashMap<_, _> = resolve.nodes.iter().map(|node| (&node.id, &node.deps)).collect();
    let mut pending: Vec<_> =
        packages.iter().filter(|package| ROOTS.contains(&&*package.name)).collect();
    let mut reached = BTreeSet::new();
    while let Some(package) = pending.pop() {
        if reached.insert(package.id.clone()) {
            let linked = edges[&package.id].iter().filter(|edge| edge.is_linked());
            pending.extend(linked.filter_map(|edge| packages.iter().find(|to| to.id == edge.pkg)));
        }
    }
    packages.retain(|package| package.source.is_some() && reached.contains(&package.id));
    packages.sort_by(|a, b| (&a.name, &a.version).cmp(&(&b.name, &b.version)));
    Ok(packages)
}

impl Crate {
    fn is_macro(&self) -> bool {
        self.targets.iter().any(|target| target.kind == ["proc-macro"])
    }
}

impl Dependency {
    fn is_linked(&self) -> bool {
        self.dep_kinds.iter().any(|usage| usage.kind.is_none())
    }
}
