//! Chooses among the functions of a BPF program.

use std::{os::fd::AsFd, sync::LazyLock};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Pattern, Program, pattern::first_few, tail_call_fix::host_lacks_fix};
use crate::{model::BlindSpot, sys::bpf::BpfFunction};

impl Program {
    /// Whether, on this kernel, a probe on a subprogram may make its tail calls loop forever.
    pub fn has_tail_call_hazard(&self) -> Result<bool> {
        static LACKS_FIX: LazyLock<bool> = LazyLock::new(host_lacks_fix);
        Ok(*LACKS_FIX
            && self
                .info
                .can_tail_call(self.as_fd())
                .context("cannot read a program's instructions")?)
    }
}

/// The functions that match, which may be none.
pub(super) fn open(program: &Program, pattern: &Pattern, force: bool) -> Result<Vec<Program>> {
    let chosen = choose(program.functions(), pattern)?;
    if !force && chosen.iter().any(|&index| index > 0) {
        ensure!(
            !program.has_tail_call_hazard()?,
            "{} can tail-call, and on this kernel a probe on its subprograms may make that loop \
             forever; use Linux 6.7 or later, or --force if yours has the fix",
            program.label
        );
    }
    chosen.into_iter().map(|index| program.narrowed_to(index)).collect()
}

fn choose(functions: &[BpfFunction], pattern: &Pattern) -> Result<Vec<usize>> {
    let mut chosen = Vec::new();
    for (index, function) in functions.iter().enumerate() {
        if !pattern.matches(&function.name) {
            continue;
        }
        if function.is_exception_callback {
            ensure!(
                pattern.is_glob(),
                "{pattern} is an exception callback, which the kernel lets nothing probe; count \
                 the function that throws"
            );
        } else {
            chosen.push(index);
        }
    }
    Ok(chosen)
}

pub(super) fn not_found(program: &Program, pattern: &Pattern) -> anyhow::Error {
    let label = &program.label;
    if program.functions().is_empty() {
        return anyhow!("cannot find {pattern} in {label}: {}", BlindSpot::NoBtf);
    }
    let names = first_few(program.functions().iter().map(|function| function.name.clone()), ", ");
    anyhow!("{label} has no function {pattern}, which may have been inlined; choose from {names}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_callback_is_skipped_by_globs_and_refused_by_name() {
        let functions = ["lb", "parse", "on_throw", "parse6"].map(|name| BpfFunction {
            name: name.into(),
            type_id: 1,
            is_exception_callback: name == "on_throw",
        });
        let chosen = |pattern| choose(&functions, &Pattern::new(pattern));
        assert_eq!(chosen("*").unwrap(), [0, 1, 3]);
        assert_eq!(chosen("parse").unwrap(), [1]);
        assert!(chosen("pars").unwrap().is_empty());
        assert!(chosen("on_throw").unwrap_err().to_string().contains("exception callback"));
    }
}
