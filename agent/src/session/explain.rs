//! Notes on what the figures alone would not tell.

use std::collections::{BTreeMap, BTreeSet};

use super::attached::AttachedTarget;
use crate::{
    output::Notes,
    probe::{Hook, Probes},
    targets::{KernelFunction, Target, TargetKind, ThreadFilter},
};

/// Tells what the probes cannot see, and what they do to their targets.
pub fn probes(
    attached_targets: &[&AttachedTarget],
    filter: &ThreadFilter,
    reach_all: bool,
    notes: &mut Notes,
) {
    let mut held_modules = BTreeSet::new();
    for attached in attached_targets {
        let Target { label, code, .. } = &attached.target;
        if let Some(obstacle) = code.obstacle() {
            notes.note(format_args!("probes cannot see {label}: {obstacle}"));
        }
        for hook in attached.outer_hooks().into_iter().flatten().collect::<BTreeSet<_>>() {
            notes.detail(format_args!("{label}: {hook}"));
        }
        if let TargetKind::Kernel(KernelFunction { module: Some(module), .. }) = code
            && attached.hook == Some(Hook::Fentry)
        {
            held_modules.insert(module);
        }
        if code.user().is_some_and(|function| function.entry.repeats) {
            notes.note(format_args!(
                "{label} starts with a loop, each round of which a probe slows down"
            ));
        }
    }
    for module in held_modules {
        notes.note(format_args!("while it is probed, the module {module} cannot be unloaded"));
    }
    let probed = || attached_targets.iter().filter_map(|attached| attached.probes());
    if probed().any(|probes| probes.hook == Hook::Program) {
        notes.note("while it is probed, a program cannot be extended with freplace");
    }
    let has_uprobes = attached_targets.iter().any(|attached| attached.target.code.user().is_some());
    if reach_all && (filter.command || filter.is_explicit()) {
        notes.note("uprobes slow down every process that runs the function, also those that are not counted");
    }
    if has_uprobes && filter.has_hidden_viewpoints() {
        notes.note(ThreadFilter::HIDDEN_VIEWPOINTS);
    }
    if probed().any(Probes::hides_skips) {
        notes.note("only per-call figures are known for kprobes, because this kernel counts the calls that they miss only in tracefs; run as root or with CAP_DAC_OVERRIDE, and mount tracefs");
    } else if probed().any(|probes| probes.is_limited) {
        notes.note("a kprobe can follow only about 10 calls at once, and loses the rest; for 4,096, mount tracefs, and run as root or with CAP_DAC_OVERRIDE");
    }
}

/// Notes why targets may have had no calls: the filter, or else that the wrong copy of a file was probed.
pub fn silence(attached_targets: &[AttachedTarget], filter: &ThreadFilter, notes: &mut Notes) {
    if !attached_targets.iter().any(AttachedTarget::was_called)
        && let Some(cause) = filter.left_out()
    {
        return notes.note(format_args!("no target had a call: {cause}"));
    }
    let silent = attached_targets.iter().filter(|attached| !attached.was_called());
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for function in silent.filter_map(|attached| attached.target.code.user()) {
        files.entry(function.binary.path()).or_default().push(&function.name);
    }
    for (path, names) in files {
        let which = if let [name] = names[..] {
            name.clone()
        } else {
            format!("{} functions", names.len())
        };
        notes.note(format_args!(
            "no call reached {which} in {}; another copy of that file is not counted, nor is inlined code",
            path.display()
        ));
    }
}
