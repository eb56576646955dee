//! IFUNCs: symbols whose code only picks an implementation, once, when the file is loaded.

use std::{fs::File, os::unix::fs::FileExt};

use super::{locate::LocatedFile, mapped::MappedCode};
use crate::{base::Address, symbol::Binary, targets::pattern::first_few};

/// IFUNCs that the C library resolves into the vDSO, so that their fallbacks never run.
const IN_VDSO: [&str; 2] = ["time", "gettimeofday"];

pub fn is_resolver(binary: &Binary, start: Address) -> bool {
    binary.functions_at(start).iter().any(|symbol| symbol.is_ifunc)
}

/// The implementation that the IFUNC at `start` chose, if all processes that map the file agree.
pub fn implementation(file: &LocatedFile, start: Address) -> Option<Address> {
    let binary = &file.binary;
    let (first, others) = file.placements.split_first().filter(|_| is_resolver(binary, start))?;
    let (slot, resolver_offset) = (binary.ifunc_slot(start)?, binary.offset_of(start)?);
    let choice = |placement: &MappedCode| {
        let loaded =
            placement.start.0.wrapping_add(resolver_offset.wrapping_sub(placement.file_offset));
        let (bias, mut pointer) = (loaded.wrapping_sub(start.0), [0; 8]);
        let memory = File::open(format!("/proc/{}/mem", placement.thread.0)).ok()?;
        memory.read_exact_at(&mut pointer, slot.0.wrapping_add(bias)).ok()?;
        Some(Address(u64::from_le_bytes(pointer).wrapping_sub(bias)))
    };
    // The choice can also lie in the vDSO, which takes no probes.
    choice(first).filter(|&chosen| {
        binary.is_code(chosen) && others.iter().all(|other| choice(other) == Some(chosen))
    })
}

/// Advice on what to name in place of the IFUNC at `start`.
pub fn remedy(binary: &Binary, start: Address) -> String {
    let bare = |name| str::trim_start_matches(name, '_');
    let ifuncs: Vec<_> =
        binary.functions_at(start).iter().filter(|symbol| symbol.is_ifunc).collect();
    if ifuncs.iter().any(|ifunc| IN_VDSO.contains(&&*ifunc.name)) {
        return "it runs in the vDSO, which takes no probes, so name a caller".to_owned();
    }
    // glibc writes `__strlen_avx2`, and GCC `sum.avx2`.
    let is_variant = |name| {
        ifuncs.iter().filter_map(|ifunc| bare(name).strip_prefix(bare(&ifunc.name))).any(|rest| {
            rest.starts_with(['_', '.']) && !rest.starts_with("_chk") && !rest.contains(".cold")
        })
    };
    let mut variants: Vec<_> = (binary.functions().iter())
        .filter(|symbol| is_variant(&symbol.name) && !is_resolver(binary, symbol.range.start))
        .map(|symbol| &symbol.name)
        .collect();
    variants.sort();
    variants.dedup();
    let remedy = match variants[..] {
        [] if binary.is_stripped() => {
            "install the debug file, and name an implementation".to_owned()
        }
        [] => "name the implementation".to_owned(),
        _ => format!("name the implementation, likely one of {}", first_few(variants, ", ")),
    };
    match binary.ifunc_slot(start) {
        Some(_) => format!("give -p for one process that has loaded the file, or {remedy}"),
        None => remedy,
    }
}
