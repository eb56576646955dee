//! IFUNCs: symbols whose code only picks an implementation, once, when the file is loaded.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::Read,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    process::{Command, Stdio},
};

use super::{
    locate::LocatedFile,
    mapped::{AddressSpace, MappedCode},
};
use crate::{
    base::{Address, Process},
    symbol::{Binary, ElfSymbol},
    targets::pattern::first_few,
};

/// IFUNCs that the C library resolves into the vDSO, so that their fallbacks never run.
const IN_VDSO: [&str; 2] = ["time", "gettimeofday"];

pub fn is_resolver(binary: &Binary, start: Address) -> bool {
    binary.functions_at(start).iter().any(|symbol| symbol.is_ifunc)
}

/// The implementation that the IFUNC at `start` chooses, if all processes that map the file agree.
/// Where none is known to, it is the one that it chooses in a new process.
pub fn implementation(file: &LocatedFile, start: Address) -> Option<Address> {
    let binary = Some(&*file.binary).filter(|binary| is_resolver(binary, start))?;
    let Some((first, others)) = file.placements.split_first() else {
        return chosen_in_shell(binary, start);
    };
    // A slot that is bound lazily may have no choice yet.
    let choice = |placement| {
        chosen_in(placement, binary, start)
            .or_else(|| is_tuned_alike(placement).then(|| chosen_in_shell(binary, start))?)
    };
    choice(first).filter(|&chosen| others.iter().all(|other| choice(other) == Some(chosen)))
}

/// Reads the choice where the dynamic linker has stored it: in the file, or in one that calls it.
fn chosen_in(placement: &MappedCode, binary: &Binary, start: Address) -> Option<Address> {
    let memory = File::open(format!("/proc/{}/mem", placement.thread.0)).ok()?;
    let bias = placement.bias(binary)?;
    let read = |slot: Address, bias_of_slot: u64| {
        let mut pointer = [0; 8];
        memory.read_exact_at(&mut pointer, slot.0.wrapping_add(bias_of_slot)).ok()?;
        implementation_at(binary, start, u64::from_le_bytes(pointer).wrapping_sub(bias))
    };
    if let Some(slot) = binary.ifunc_slot(start) {
        return read(slot, bias);
    }
    let space = AddressSpace::of(Process(placement.thread.0)).ok()?;
    space.files.iter().filter_map(|file| space.open(file).ok()).find_map(|caller| {
        let bias = space.placement(&caller)?.bias(&caller)?;
        let slots = names(binary, start).flat_map(|name| caller.import_slots(name));
        slots.into_iter().find_map(|slot| read(slot, bias))
    })
}

/// Whether the process has the agent's `GLIBC_TUNABLES`, which can change the choice.
fn is_tuned_alike(placement: &MappedCode) -> bool {
    fs::read(format!("/proc/{}/environ", placement.thread.0)).is_ok_and(|theirs| {
        let theirs =
            theirs.split(|&byte| byte == 0).find_map(|it| it.strip_prefix(b"GLIBC_TUNABLES="));
        theirs == env::var_os("GLIBC_TUNABLES").as_deref().map(OsStr::as_bytes)
    })
}

/// Reads the choice in a new shell, which loads the host's C library. The agent cannot ask its own
/// linker, because the packages link it statically.
fn chosen_in_shell(binary: &Binary, start: Address) -> Option<Address> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "echo; read line"]).env("LD_BIND_NOW", "1");
    let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
    let mut look = || {
        // Once it prints, it has been linked.
        shell.stdout.as_mut()?.read_exact(&mut [0]).ok()?;
        chosen_in(&AddressSpace::of(Process(shell.id())).ok()?.placement(binary)?, binary, start)
    };
    let chosen = look();
    // This closes its input, which ends it.
    _ = shell.wait();
    chosen
}

fn names(binary: &Binary, start: Address) -> impl Iterator<Item = &str> {
    let current = binary.functions_at(start).iter().filter(|symbol| !symbol.is_superseded);
    current.map(|symbol| &*symbol.name)
}

/// The choice can also lie in the vDSO, which takes no probes, and a slot can be for an old version.
fn implementation_at(binary: &Binary, start: Address, address: u64) -> Option<Address> {
    let is_old = |symbol: &ElfSymbol| {
        symbol.is_superseded && names(binary, start).any(|name| name == &*symbol.name)
    };
    let is_function = |&at: &Address| binary.is_code(at) && !binary.is_stub(at);
    Some(Address(address))
        .filter(is_function)
        .filter(|&at| !binary.functions_at(at).iter().any(is_old))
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
    format!("give -p for one process that has called it, or {remedy}")
}
