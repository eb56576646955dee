//! The functions of the kernel, of BPF programs and of files, and whether each can be probed.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::{
    base::Process,
    model::BlindSpot,
    output::Listing,
    targets::{self, KernelFunctions, Pattern, Probeable, ThreadFilter, UserSpec},
};

pub fn functions(pattern: Option<&str>, pids: &[String]) -> Result<Vec<Listing>> {
    let pattern = pattern.map(str::trim).filter(|pattern| !pattern.is_empty()).context(
        "there are too many functions to list; add a pattern, such as tcp_send, 'vfs_*', \
         nf_conntrack:find or libc:alloc",
    )?;
    if !pids.is_empty() {
        ensure!(pattern.contains(':'), "-p is for the functions of a file; write PATH:{pattern}");
        return Ok(vec![in_file(
            pattern,
            &ThreadFilter::parse(pids, &[], &[], false)?.address_spaces,
        )?]);
    }
    match pattern.split_once(':') {
        None => everywhere(&Pattern::search(pattern)),
        Some((scope, name)) => match module(scope.trim())? {
            Some(kernel) => {
                Ok(vec![in_kernel(&kernel, Some(scope.trim()), &Pattern::search(name.trim()))])
            }
            None => Ok(vec![in_file(pattern, &[])?]),
        },
    }
}

fn everywhere(name: &Pattern) -> Result<Vec<Listing>> {
    // Without the privilege to list BPF programs, still list the kernel's functions.
    let bpf = in_programs(name)
        .unwrap_or_else(|error| Listing::new("BPF functions", [vec![format!("{error:#}")]]));
    Ok(vec![in_kernel(&KernelFunctions::of_host()?, None, name), bpf])
}

/// Loads the kernel's symbols if `scope`, the text before the colon, names a module or `vmlinux`.
fn module(scope: &str) -> Result<Option<KernelFunctions>> {
    if can_only_be_module(scope) {
        let kernel = KernelFunctions::of_host()?;
        ensure!(
            kernel.has_module(scope),
            "no module {scope} is loaded; load it, or if it is built in, leave it out"
        );
        return Ok(Some(kernel));
    }
    // Reading the kernel's symbols is slow, so look in sysfs first.
    let is_loaded =
        Path::new("/sys/module").join(scope.replace('-', "_")).join("initstate").exists();
    let may_be = !scope.contains('/') && (is_loaded || scope == "vmlinux");
    Ok(may_be.then(KernelFunctions::of_host).transpose()?.filter(|kernel| kernel.has_module(scope)))
}

fn can_only_be_module(scope: &str) -> bool {
    let is_module_file = Path::new(scope).extension().is_some_and(|extension| extension == "ko");
    !scope.contains('/') && (is_module_file || Pattern::new(scope).is_glob())
}

fn in_file(pattern: &str, processes: &[Process]) -> Result<Listing> {
    let functions = targets::user_functions(&UserSpec::parse(pattern)?, processes)?;
    let rows = functions.into_iter().map(|function| {
        vec![format!("{:#x}", function.address.0), function.name, function.verdict]
    });
    Ok(Listing::new("User functions", rows).with_columns(&["ADDRESS", "NAME", "CAN BE PROBED"]))
}

fn in_kernel(kernel: &KernelFunctions, module: Option<&str>, name: &Pattern) -> Listing {
    let rows = kernel.list(module, name).into_iter().map(|function| {
        vec![
            function.address.map_or_else(|| "hidden".to_owned(), |at| format!("{:#x}", at.0)),
            function.name.to_owned(),
            function.module.unwrap_or_default().to_owned(),
            match function.probeable {
                Probeable::Yes => "yes".to_owned(),
                Probeable::NotListed => "perhaps by name: ftrace does not list it".to_owned(),
                Probeable::Unknown => "unknown: ftrace's list cannot be read".to_owned(),
                Probeable::No(obstacle) => format!("no: {obstacle}"),
            },
        ]
    });
    Listing::new("Kernel functions", rows).with_columns(&[
        "ADDRESS",
        "NAME",
        "MODULE",
        "CAN BE PROBED",
    ])
}

fn in_programs(name: &Pattern) -> Result<Listing> {
    let tail_called = targets::tail_called_programs();
    let mut rows = Vec::new();
    for program in targets::loaded_programs() {
        let program = program?;
        let id = program.info.id;
        let functions = program.functions().iter().enumerate();
        for (index, function) in functions.filter(|(_, function)| name.matches(&function.name)) {
            let is_jumped_to = index == 0 && tail_called.contains(&id);
            let probes = if function.is_exception_callback {
                "no: it is an exception callback"
            } else if index > 0 && program.obstacle().is_none() && program.has_tail_call_hazard()? {
                "no: on this kernel a probe may make its program's tail calls loop forever"
            } else {
                verdict(program.obstacle().or(is_jumped_to.then_some(BlindSpot::TailCalled)))
            };
            let target = format!("{id}:{}", function.name);
            rows.push(vec![target, program.label.name.clone(), probes.to_owned()]);
        }
    }
    Ok(Listing::new("BPF functions", rows).with_columns(&["ID:NAME", "PROGRAM", "CAN BE PROBED"]))
}

pub fn verdict(blind_spot: Option<BlindSpot>) -> &'static str {
    match blind_spot {
        None => "yes",
        Some(BlindSpot::TailCalled) => "not when tail-called",
        Some(BlindSpot::NoBtf) => "no: it has no BTF",
        Some(BlindSpot::NotJitted) => "no: it is interpreted or offloaded",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_are_named_as_for_stat() {
        assert!(["nf_*", "nf_conntrack.ko"].into_iter().all(can_only_be_module));
        assert!(!["libc", "libc.so.6", "./a*"].into_iter().any(can_only_be_module));
    }

    #[test]
    fn a_process_needs_a_file() {
        let error = functions(Some("alloc"), &["1".into()]).err().unwrap();
        assert!(error.to_string().contains("write PATH:alloc"), "{error}");
    }
}
