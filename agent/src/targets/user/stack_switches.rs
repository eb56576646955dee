//! Finds where a program's threads go from one stack to another, so that a call stays with its own.

use std::sync::Arc;

use agent_common::threads::Role;

use super::{ExtraProbe, UserFunction, neighbours::Neighbours};
use crate::{disassembly::spot_at, symbol::Binary};

/// Go's stack switches. A goroutine passes one of the first three before another thread can run it.
const IN_GO: [(&str, Role); 4] = [
    ("runtime.mcall", Role::PARKS_RUNNING),
    ("runtime.goschedImpl", Role::PARKS_ARGUMENT),
    ("runtime.preemptPark", Role::PARKS_ARGUMENT),
    ("gogo", Role::RESUMES_GOROUTINE),
];

/// The stack switches of the C library and, in the last two, of Boost.
const IN_LIBRARIES: [(&str, Role); 4] = [
    ("swapcontext", Role::SWAPS_CONTEXT),
    ("setcontext", Role::SETS_CONTEXT),
    ("jump_fcontext", Role::SETS_CONTEXT),
    ("ontop_fcontext", Role::SETS_CONTEXT),
];

/// Adds the probes on stack switches. Returns the names of Go files whose scheduler is unknown.
pub fn add_to(functions: &mut [UserFunction], files: &Neighbours) -> Vec<String> {
    let is_imported =
        |&(name, _): &(&str, Role)| files.0.iter().any(|file| file.dynamic.imports(name));
    let mut shared = Vec::new();
    // OpenSSL imports `setcontext` for a rare use, in which it then switches with `longjmp`.
    if IN_LIBRARIES.iter().filter(|(name, _)| *name != "setcontext").any(is_imported) {
        let exporters =
            files.0.iter().filter(|file| IN_LIBRARIES.iter().any(|it| file.dynamic.exports(it.0)));
        shared.extend(
            exporters.filter_map(|file| file.binary()).flat_map(|it| probes_in(it, &IN_LIBRARIES)),
        );
    }
    let mut unknown = Vec::new();
    for functions in
        functions.chunk_by_mut(|a, b| Arc::ptr_eq(&a.binary, &b.binary) && a.is_go == b.is_go)
    {
        let UserFunction { binary, is_go, file_name, .. } = &functions[0];
        let mut probes = probes_in(binary, if *is_go { &IN_GO } else { &IN_LIBRARIES });
        if !*is_go {
            // A program contains these only if it uses them, but a library exports them regardless.
            probes.retain(|_| !IN_LIBRARIES.iter().any(|it| binary.dynamic().exports(it.0)));
            probes.extend(shared.iter().cloned());
        } else if probes.len() < IN_GO.len() {
            probes.clear();
            unknown.push(file_name.clone());
        } else {
            for probe in &mut probes {
                probe.role |= Role::GO;
            }
        }
        // Go preempts even a function that calls nothing.
        for function in functions.iter_mut().filter(|it| it.has_callees || it.is_go) {
            function.extra_probes.extend(probes.iter().cloned());
        }
    }
    unknown
}

fn probes_in(binary: &Arc<Binary>, wanted: &[(&str, Role)]) -> Vec<ExtraProbe> {
    let probe = |symbol: &crate::symbol::ElfSymbol| {
        let &(_, role) = wanted.iter().find(|(name, _)| *name == &*symbol.name)?;
        Some(ExtraProbe {
            binary: Arc::clone(binary),
            spot: spot_at(&**binary, symbol.range.start)?,
            role,
        })
    };
    binary.functions().iter().filter_map(probe).collect()
}
