//! Finds where a program's threads go from one stack to another, so that a call stays with its own.

use std::{cell::OnceCell, sync::Arc};

use agent_common::threads::Role;

use super::{
    ExtraProbe, UserFunction, code,
    neighbours::{Neighbour, Neighbours},
};
use crate::{
    base::Address,
    disassembly::{Text, likely_stack_loads, spot_at, stack_load},
    symbol::Binary,
};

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

/// `longjmp` goes to another stack only in a program that has made one, with one of `MAKE_STACKS`.
const LONG_JUMPS: [&str; 4] = ["longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"];
const MAKE_STACKS: [&str; 2] = ["makecontext", "sigaltstack"];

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
    let (mut unknown, loads) = (Vec::new(), OnceCell::new());
    for functions in
        functions.chunk_by_mut(|a, b| Arc::ptr_eq(&a.binary, &b.binary) && a.is_go == b.is_go)
    {
        let UserFunction { binary, is_go, file_name, .. } = &functions[0];
        let mut probes = probes_in(binary, if *is_go { &IN_GO } else { &IN_LIBRARIES });
        if !*is_go {
            // A program contains these only if it uses them, but a library exports them regardless.
            probes.retain(|_| !IN_LIBRARIES.iter().any(|it| binary.dynamic().exports(it.0)));
            probes.extend(shared.iter().cloned());
            let others = loads.get_or_init(|| stack_loads(files)).iter();
            let others: Vec<_> = others.filter(|it| !is_within(it, &probes)).cloned().collect();
            probes.extend(others);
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

/// The probes on each side of every load of the stack pointer that may switch stacks.
fn stack_loads(files: &Neighbours) -> Vec<ExtraProbe> {
    let imports =
        |file: &Neighbour, names: &[&str]| names.iter().any(|it| file.dynamic.imports(it));
    let jumps_across =
        files.0.iter().any(|file| imports(file, &LONG_JUMPS) && imports(file, &MAKE_STACKS));
    // Probes in the C library or the loader would reach nearly every process.
    let is_wanted = |file: &&Neighbour| {
        if file.dynamic.exports("longjmp") {
            jumps_across
        } else {
            !file.dynamic.exports("__tls_get_addr")
        }
    };
    let mut probes = Vec::new();
    for binary in files.0.iter().filter(is_wanted).filter_map(Neighbour::binary) {
        let search = |code: (Address, &[u8])| likely_stack_loads(binary.architecture(), code);
        for address in code::scan(binary, search, |&address| address) {
            let read = |range| code::read(binary, range);
            let spots = binary.is_code(address).then(|| stack_load(&**binary, address, read));
            let probe =
                |spot| ExtraProbe { binary: Arc::clone(binary), spot, role: Role::LOADS_STACK };
            probes.extend(spots.flatten().into_iter().flatten().map(probe));
        }
    }
    probes
}

/// Whether `load` is in a function that one of the `known` probes follows by its name.
fn is_within(load: &ExtraProbe, known: &[ExtraProbe]) -> bool {
    known.iter().any(|ExtraProbe { binary, spot, .. }| {
        binary.real_inode() == load.binary.real_inode()
            && binary.extent(spot.address).is_some_and(|it| it.contains(&load.spot.address))
    })
}
