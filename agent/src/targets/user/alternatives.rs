//! The implementations that an IFUNC may choose in a process that is not known yet, since
//! `GLIBC_TUNABLES` in that process's environment can change the choice.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow, ensure};

use super::{Exits, UserFunction, ifunc::is_resolver, locate::LocatedFile};
use crate::{
    base::Address,
    disassembly::{ProbePoint, Survey, leads_into, resolver_choices},
};

/// Gives the `chosen` implementation of the IFUNC at `start` the others. Fails unless each call
/// would be counted once, whichever is chosen.
pub fn add(file: &LocatedFile, start: Address, chosen: UserFunction) -> Result<UserFunction> {
    let binary = &file.binary;
    if !is_resolver(binary, start) || !file.placements.is_empty() {
        return Ok(chosen);
    }
    let mut all = vec![chosen.clone()];
    for other in resolver_choices(&**binary, start).into_iter().filter(|&it| it != chosen.start) {
        all.push(alternative_at(other, &chosen).ok_or_else(|| refusal(&chosen))?);
    }
    let leads = |from: &UserFunction, to: &UserFunction| {
        from.start != to.start && leads_into(&**binary, from.start, to.start..=to.entry.address)
    };
    let mut marked = all.iter().map(|this| {
        let is_first = all.iter().any(|other| leads(this, other));
        let is_second = all.iter().any(|other| leads(other, this));
        // One that leaves at its entry gets a frame for the next to find, unless it is marked.
        ensure!(!(is_first && is_second && this.leaves_at_entry()), refusal(&chosen));
        let shares_calls = is_second || is_first && !this.leaves_at_entry();
        Ok(UserFunction { shares_calls, ..this.clone() })
    });
    let chosen = marked.next().expect("the chosen one is the first")?;
    Ok(UserFunction { alternatives: marked.collect::<Result<_>>()?, ..chosen })
}

/// Why an IFUNC cannot be counted in processes whose choices are unknown.
pub fn refusal(chosen: &UserFunction) -> Error {
    let (name, file) = (&chosen.name, &chosen.file_name);
    anyhow!(
        "cannot probe {name} in {file}: it is an IFUNC whose implementations cannot be probed \
         together; give -p, or name the usual one, at {:#x}",
        chosen.start.0
    )
}

/// A target is set up for the chosen implementation's kind of hook, and for callees only if that has
/// any. The calls of one that needs more, or has no safe exits, are counted at its entry and lost there.
fn alternative_at(start: Address, chosen: &UserFunction) -> Option<UserFunction> {
    let (binary, name) = (&chosen.binary, &chosen.name);
    let entry = match UserFunction::named(name.clone(), Arc::clone(binary), start, false) {
        Ok(other)
            if other.entry.is_emulated == chosen.entry.is_emulated
                && (chosen.has_callees || !other.has_callees)
                && matches!(chosen.exits, Exits::Instructions(_)) =>
        {
            return Some(other);
        }
        Ok(other) => other.entry,
        Err(refusal) => refusal.safe_entry()?,
    };
    let jumps = vec![ProbePoint { address: entry.address, is_emulated: entry.is_emulated }];
    let survey = Survey { jumps, ..Survey::blind(entry, Vec::new()) };
    let exits = Exits::Instructions(vec![entry.address]);
    Some(UserFunction::surveyed(name.clone(), Arc::clone(binary), start, exits, survey))
}
