//! Which symbols a `-k` value means. Pure.

use anyhow::{Context, Result, bail, ensure};

use super::KernelSpec;
use crate::{
    base::Address,
    symbol::kallsyms::{Kallsyms, KallsymsEntry, SymbolRole},
    targets::{
        Absent, Pattern,
        pattern::{first_few, near_names},
    },
};

/// Offsets that count as a function's entry. ftrace lists the instruction that it patches, which
/// follows any landing pad for IBT or BTI.
const ENTRY_OFFSETS: [u64; 3] = [0, 4, 8];
const SYSTEM_CALL_PREFIXES: [&str; 2] = ["__arm64_sys_", "__x64_sys_"];

/// The symbols that `spec` matches, one for each function. No match is an error.
pub fn select<'a>(table: &'a Kallsyms, spec: &KernelSpec) -> Result<Vec<&'a KallsymsEntry>> {
    let (module, name) = match spec {
        KernelSpec::Address(address) => return Ok(vec![at_address(table, *address)?]),
        KernelSpec::Namesake { name, address } => {
            let aliases = table.aliases(at_address(table, *address)?);
            let entry = aliases.iter().find(|alias| alias.is_callable() && *alias.name == **name);
            return Ok(vec![entry.with_context(|| {
                format!(
                    "{name} is not at {:#x}; look it up with `spe-agent list functions {name}`",
                    address.0
                )
            })?]);
        }
        KernelSpec::Name { module, name } => (module.as_ref(), name),
    };
    let in_scope = || table.iter().filter(|entry| module.is_none_or(|m| m.matches(entry.owner())));
    if let Some(module) = module {
        let has = |prefix| {
            table.iter().any(|it| it.name.strip_prefix(prefix).is_some_and(|it| name.matches(it)))
        };
        if in_scope().next().is_none() {
            let remedy = if has("") {
                format!("it is built in, so write -k {name}")
            } else if has("__traceiter_") {
                format!("for the tracepoint, write t:{module}:{name} after --from or --to")
            } else {
                "load it".to_owned()
            };
            bail!(Absent(format!("no module {module} is loaded; {remedy}")));
        }
    }
    let names_part = name.to_string().contains(".part");
    let mut found: Vec<_> = in_scope()
        .filter(|entry| {
            entry.role == SymbolRole::Function || entry.role == SymbolRole::Part && names_part
        })
        .filter(|entry| is_named(entry, name))
        .collect();
    found.sort_by_key(|entry| (entry.address, entry.name.starts_with('_'), entry.name.len()));
    found.dedup_by(|a, b| a.address.is_some() && a.address == b.address);

    match name {
        Pattern::Glob(_) => ensure!(
            !found.is_empty(),
            Absent(format!(
                "no kernel function matches {spec}; search with `spe-agent list functions PATTERN`"
            ))
        ),
        Pattern::Exact(name) if found.is_empty() => bail!(Absent(why_absent(table, spec, name))),
        Pattern::Exact(_) => refuse_namesakes(&found, spec)?,
    }
    Ok(found)
}

/// Whether `pattern` matches the symbol, with or without compiler suffixes such as `.isra.0`.
pub fn is_named(entry: &KallsymsEntry, pattern: &Pattern) -> bool {
    let name = &entry.name;
    let mut dots = (entry.stem().len()..name.len()).filter(|&at| name.as_bytes()[at] == b'.');
    pattern.matches(name) || dots.any(|dot| pattern.matches(&name[..dot]))
}

fn refuse_namesakes(found: &[&KallsymsEntry], spec: &KernelSpec) -> Result<()> {
    let has_namesake = |(index, entry): (usize, &&KallsymsEntry)| {
        found[..index].iter().any(|e| e.name == entry.name)
    };
    if !found.iter().enumerate().any(has_namesake) {
        return Ok(());
    }
    let candidates = found.iter().map(|entry| match entry.address {
        Some(address) => format!("{:#x} ({})", address.0, entry.owner()),
        None => format!("{}:{}", entry.owner(), entry.name),
    });
    let how = if found.iter().all(|entry| entry.address.is_some()) {
        "by address"
    } else {
        "by module, or by address once kernel.kptr_restrict is below 2"
    };
    let (count, candidates) = (found.len(), first_few(candidates, ", "));
    bail!("{count} kernel functions are named {spec}; choose {how}, from -k {candidates}")
}

fn at_address(table: &Kallsyms, address: Address) -> Result<&KallsymsEntry> {
    ensure!(
        !table.hides_addresses(),
        "the kernel hides its addresses; give a name, or have CAP_SYSLOG and \
         kernel.kptr_restrict below 2"
    );
    let names = table.at_or_below(address).iter().filter(|entry| entry.is_code());
    let entry = names.min_by_key(|entry| (!entry.is_callable(), entry.name.starts_with('_')));
    let (entry, code) = entry
        .and_then(|entry| Some((entry, table.extent(entry)?)))
        .filter(|(_, code)| code.contains(&address))
        .with_context(|| {
            format!(
                "no kernel function is at {:#x}; addresses change at each boot, so look it up \
                 with `spe-agent list functions PATTERN`",
                address.0
            )
        })?;
    ensure!(entry.is_callable(), not_callable(entry));
    let offset = address.0 - code.start.0;
    ensure!(
        ENTRY_OFFSETS.contains(&offset),
        "{:#x} is {offset} bytes into {}; for the whole function, write -k {:#x}",
        address.0,
        entry.name,
        code.start.0
    );
    Ok(entry)
}

fn not_callable(entry: &KallsymsEntry) -> String {
    let name = &entry.name;
    if !entry.is_code() {
        return format!("{name} is data; name a function");
    }
    let padded = name.strip_prefix("__pfx_").or_else(|| name.strip_prefix("__cfi_"));
    let function = entry.hot_name().or(padded).unwrap_or(entry.stem());
    format!("{name} belongs to {function} and is never called; write -k {function}")
}

fn why_absent(table: &Kallsyms, spec: &KernelSpec, name: &str) -> String {
    let named = |name: &str| table.iter().find(|entry| &*entry.name == name);
    let functions = || table.iter().filter(|entry| entry.is_callable());

    if let Some(entry) = functions().find(|entry| entry.stem() == name || &*entry.name == name) {
        let (found, owner) = (&entry.name, entry.owner());
        return if entry.role == SymbolRole::Part && entry.stem() == name {
            format!("{name} is inlined but for one part; to count that part, write -k {found}")
        } else {
            format!("no kernel function is named {spec}; did you mean {owner}:{name}?")
        };
    }
    let call = name.trim_start_matches('_').trim_start_matches("arm64_").trim_start_matches("x64_");
    let call = call.strip_prefix("sys_").unwrap_or(call);
    let call = call.trim_start_matches("enter_").trim_start_matches("exit_");
    if let Some(entry) = SYSTEM_CALL_PREFIXES.iter().find_map(|it| named(&format!("{it}{call}"))) {
        return format!(
            "no kernel function is named {spec}; for the system call, write -k {}",
            entry.name
        );
    }
    if let Some(entry) = named(name) {
        return not_callable(entry);
    }
    let is_bpf_function = |entry: &KallsymsEntry| {
        entry.is_bpf() && entry.name.splitn(4, '_').nth(3).is_some_and(|found| found == name)
    };
    if functions().any(is_bpf_function) {
        return format!("{name} is BPF code; use -b, as `spe-agent list functions {name}` shows");
    }
    let near = near_names(name, functions().map(|entry| (entry.stem(), entry.stem())));
    let guess = if near.is_empty() {
        String::new()
    } else {
        format!("; did you mean {}?", near.join(", "))
    };
    format!(
        "no kernel function is named {spec}: it may be inlined everywhere, or its module is not \
         loaded{guess}"
    )
}
