//! Finds the return sites of a function that exits by a jump to unknown code: the instructions
//! after the calls to it, and after the calls to whatever tail-calls it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use agent_common::threads::Role;

use super::{ExtraProbe, UserFunction, code, neighbours::Neighbours};
use crate::{
    base::Address,
    disassembly::{Branch, ReturnSite, Text, branches_to, return_sites},
    symbol::Binary,
};

/// Each step along a chain of tail calls reads all the code of the files once more.
const LONGEST_CHAIN: usize = 6;
const MOST_FOR_A_FUNCTION: usize = 1024;

/// A function or a PLT entry, and the position of its file among the neighbours.
type Callee = (usize, Address);

#[derive(Default)]
struct FileCallers {
    sites: Vec<ReturnSite>,
    /// The functions and PLT entries that jump to the callee.
    jumpers: Vec<Callee>,
}

/// How many probes the return sites may take in all, and whether they may be on joins: sites that
/// the caller can also reach without the call.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub probes: usize,
    pub takes_joins: bool,
}

pub fn add_to(functions: &mut [UserFunction], files: &Neighbours, allowance: Allowance) {
    let callee = |function: &UserFunction| {
        let file = files
            .position_of(&function.binary)
            .filter(|_| !function.jumps.is_empty() && !function.is_go);
        Some((file?, function.start))
    };
    let graph = explore(functions.iter().filter_map(callee).collect(), files);
    let mut found: Vec<_> = (functions.iter_mut())
        .filter_map(|function| Some((sites_of(callee(function)?, &graph, allowance), function)))
        .collect();
    // Serve the functions with the fewest sites first, so that as many as possible get all theirs.
    found.sort_by_key(|(sites, _)| sites.len());
    let mut taken = HashSet::new();
    for (sites, function) in found {
        for (file, ReturnSite { spot, .. }) in sites {
            let key = (file, spot.address);
            if taken.len() < allowance.probes || taken.contains(&key) {
                taken.insert(key);
                let probe = |binary| ExtraProbe {
                    binary: Arc::clone(binary),
                    spot,
                    role: Role::RETURN_SITE,
                };
                function.extra_probes.extend(files.0[file].binary().map(probe));
            }
        }
    }
}

fn sites_of(
    start: Callee,
    graph: &HashMap<Callee, FileCallers>,
    allowance: Allowance,
) -> Vec<(usize, ReturnSite)> {
    let (mut reached, mut sites) = (indexmap::IndexSet::from([start]), Vec::new());
    for next in 0.. {
        let Some(&callee) = reached.get_index(next) else { break };
        let Some(callers) = graph.get(&callee) else { continue };
        let suitable = callers.sites.iter().filter(|site| allowance.takes_joins || !site.is_join);
        sites.extend(suitable.map(|&site| (callee.0, site)));
        reached.extend(&callers.jumpers);
    }
    sites.truncate(MOST_FOR_A_FUNCTION);
    sites
}

fn explore(mut wanted: HashSet<Callee>, files: &Neighbours) -> HashMap<Callee, FileCallers> {
    let mut graph = HashMap::<Callee, FileCallers>::new();
    for _ in 0..LONGEST_CHAIN {
        for (callee, stub) in stubs_of(&wanted, files) {
            graph.entry(callee).or_default().jumpers.push(stub);
            wanted.insert(stub);
        }
        for &callee in &wanted {
            graph.entry(callee).or_default();
        }
        let mut jumpers = HashSet::new();
        for (file, neighbour) in files.0.iter().enumerate() {
            let targets: HashSet<_> =
                wanted.iter().filter(|it| it.0 == file).map(|it| it.1).collect();
            let Some(binary) = (!targets.is_empty()).then(|| neighbour.binary()).flatten() else {
                continue;
            };
            let (calls, jumps): (Vec<_>, Vec<_>) =
                scan(binary, &targets).partition(|it| it.is_call);
            let addresses: Vec<_> = calls.iter().map(|call| call.address).collect();
            for (call, site) in calls.iter().zip(return_sites(&**binary, &addresses)) {
                graph.entry((file, call.target)).or_default().sites.extend(site);
            }
            for jump in jumps {
                let jumper = binary.extent(jump.address).map(|extent| (file, extent.start));
                graph.entry((file, jump.target)).or_default().jumpers.extend(jumper);
                jumpers.extend(jumper);
            }
        }
        jumpers.retain(|jumper| !graph.contains_key(jumper));
        wanted = jumpers;
    }
    graph
}

/// The PLT entries, in any file, for the names of each of `callees`.
fn stubs_of(callees: &HashSet<Callee>, files: &Neighbours) -> Vec<(Callee, Callee)> {
    let mut named = HashMap::<&[u8], Vec<Callee>>::new();
    for &(file, start) in callees {
        let symbols = files.0[file].binary().map_or(&[][..], |binary| binary.functions_at(start));
        for symbol in symbols.iter().filter(|symbol| !symbol.is_local()) {
            named.entry(symbol.name.as_bytes()).or_default().push((file, start));
        }
    }
    let mut stubs = Vec::new();
    for (file, neighbour) in files.0.iter().enumerate().filter(|_| !named.is_empty()) {
        for (stub, name) in neighbour.dynamic.stubs() {
            stubs.extend(
                named.get(name).into_iter().flatten().map(|&callee| (callee, (file, stub))),
            );
        }
    }
    stubs
}

/// Finds the branches to `targets`, in order.
fn scan(binary: &Binary, targets: &HashSet<Address>) -> impl Iterator<Item = Branch> {
    let search = |code: (Address, &[u8])| branches_to(binary.architecture(), code, targets);
    code::scan(binary, search, |branch| branch.address)
}
