//! The implementations that an IFUNC may choose in a process that is not known yet, since
//! `GLIBC_TUNABLES` in that process's environment can change the choice.

use std::sync::Arc;

use super::{Exits, UserFunction, ifunc::is_resolver, locate::LocatedFile};
use crate::{
    base::Address,
    disassembly::{ProbePoint, Survey, leads_into, resolver_choices},
};

/// The implementations of the IFUNC at `start` other than the `chosen` one.
pub fn of(file: &LocatedFile, start: Address, chosen: &UserFunction) -> Vec<UserFunction> {
    let binary = &file.binary;
    if !is_resolver(binary, start) || !file.placements.is_empty() {
        return Vec::new();
    }
    // A call that passed two entries would be counted twice.
    let leads = |from: &UserFunction, to: &UserFunction| {
        leads_into(&**binary, from.start, to.start..=to.entry.address)
    };
    let mut found = Vec::<UserFunction>::new();
    for other in resolver_choices(&**binary, start).into_iter().filter(|&it| it != chosen.start) {
        let Some(other) = alternative_at(other, chosen) else { continue };
        if !found.iter().chain([chosen]).any(|it| leads(it, &other) || leads(&other, it)) {
            found.push(other);
        }
    }
    found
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
