//! All the code that a call can run without making another, and the exits from it.

use std::collections::BTreeMap;

use super::{
    Architecture, EarlyExit, EntryPoint, Survey, Text, arm64,
    cold::is_named_cold,
    data,
    flaw::Flaw,
    instruction::{Flow, Instruction},
    part::FunctionPart,
};
use crate::base::Address;

/// Past this many exits in other functions, a tail jump is not followed if it can be the exit.
const FOREIGN_EXITS: usize = 64;
const MOST_EXITS: usize = 256;

/// Bounds the time and the recursion that a tangle of jumps can cost.
const MOST_SWEEPS: usize = 512;

#[derive(Default)]
pub struct ReachableCode {
    /// The function, then its cold parts, then the code that it tail-calls.
    parts: Vec<FunctionPart>,
    own_parts: usize,
    /// The function's own exits come first. A direct jump among the exits was not followed.
    exits: Vec<Instruction>,
    own_exits: usize,
    /// What stands in for some of the exits, by their addresses.
    early_exits: BTreeMap<Address, EarlyExit>,
    sweeps: usize,
    relies_on_plt: bool,
}

/// A way from one function into another, other than a call.
struct TailCall {
    target: Address,
    /// The jump, as a fallback exit, if it is unconditional and can be probed.
    stand_in: Option<Instruction>,
}

impl ReachableCode {
    pub fn of(text: &impl Text, function: FunctionPart) -> Result<Self, Flaw> {
        let mut reach = Self::default();
        let tail_calls = reach.add_function(text, function)?;
        (reach.own_parts, reach.own_exits) = (reach.parts.len(), reach.exits.len());
        reach.follow_all(text, tail_calls)?;
        match reach.exits.len() {
            0 => Err(Flaw::NeverReturns),
            count if count > MOST_EXITS => Err(Flaw::TooManyExits(count)),
            _ => Ok(reach),
        }
    }

    pub fn function(&self) -> &FunctionPart {
        &self.parts[0]
    }

    pub fn jump_targets(&self) -> impl Iterator<Item = Address> {
        self.instructions().filter_map(Instruction::target)
    }

    pub fn makes_calls(&self) -> bool {
        self.instructions().any(|it| it.flow == Flow::Call)
    }

    /// Fails unless every call that comes to a return has run the instruction that stands in for it.
    pub fn check_early_exits(&self, entry: EntryPoint) -> Result<(), Flaw> {
        let is_bypassed = |exit: &&Instruction| {
            self.early_exits.get(&exit.address).is_some_and(|early| {
                early.address == entry.address || self.jump_targets().any(|to| to == exit.address)
            })
        };
        self.exits
            .iter()
            .find(is_bypassed)
            .map_or(Ok(()), |exit| Err(Flaw::UnfitExit(exit.address)))
    }

    pub fn into_survey(self, entry: EntryPoint) -> Survey {
        let jumps = self.exits.iter().filter(|exit| exit.flow != Flow::Return);
        let jumps: Vec<_> = jumps.filter_map(Instruction::spot).collect();
        let has_callees = !jumps.is_empty()
            || self.parts.len() > self.own_parts
            || self.instructions().any(|it| matches!(it.flow, Flow::Call | Flow::SystemCall));
        let early = |exit: &Instruction| self.early_exits.get(&exit.address).copied();
        let early_exits = self.exits.iter().filter_map(early).collect();
        let probed = |exit| early(exit).map_or(exit.address, |early| early.address);
        let mut exits: Vec<_> = self.exits.iter().map(probed).collect();
        exits.sort_unstable();
        // Symbols may overlap.
        exits.dedup();
        let skipped =
            self.function().index_of(entry.address).unwrap_or(0).try_into().unwrap_or(u8::MAX);
        let own_code = self.parts.into_iter().take(self.own_parts).map(|it| it.extent).collect();
        Survey {
            entry,
            skipped,
            exits,
            own_code,
            has_callees,
            jumps,
            relies_on_plt: self.relies_on_plt,
            early_exits,
        }
    }

    fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.parts.iter().flat_map(|part| &part.instructions)
    }

    /// Adds a function with its cold parts, and returns the ways out that are yet to follow.
    fn add_function(
        &mut self,
        text: &impl Text,
        function: FunctionPart,
    ) -> Result<Vec<TailCall>, Flaw> {
        let first = self.parts.len();
        self.add_part(text, function)?;
        let mut tail_calls = Vec::new();
        let mut index = first;
        while let Some(part) = self.parts.get(index) {
            tail_calls
                .extend(part.runs_into(text).map(|target| TailCall { target, stand_in: None }));
            let jumps: Vec<_> = part.jumps().map(|(jump, target)| (*jump, target)).collect();
            for (jump, target) in jumps {
                if self.holds(target)? {
                    continue;
                }
                if let Some(cold) = self.cold_part(text, first, &jump, target)? {
                    self.add_part(text, cold)?;
                    self.holds(target)?;
                } else {
                    let always_leaves = matches!(jump.flow, Flow::Jump(_));
                    let stand_in = (always_leaves && jump.can_be_probed()).then_some(jump);
                    tail_calls.push(TailCall { target, stand_in });
                }
            }
            index += 1;
        }
        Ok(tail_calls)
    }

    fn add_part(&mut self, text: &impl Text, part: FunctionPart) -> Result<(), Flaw> {
        if let Some(address) = data::false_exit(&part.instructions) {
            return Err(Flaw::DataAsExit(address));
        }
        for &Instruction { address, .. } in part.exits().filter(|exit| !exit.can_be_probed()) {
            let may_be = text.architecture() == Architecture::Arm64 && address != part.extent.start;
            let early = may_be.then(|| arm64::early_exit(text, address)).flatten();
            self.early_exits.insert(address, early.ok_or(Flaw::UnfitExit(address))?);
        }
        self.exits.extend(part.exits());
        self.parts.push(part);
        Ok(())
    }

    /// The part that `jump` leads to, if it was split off the function at `parts[owner]`.
    fn cold_part(
        &mut self,
        text: &impl Text,
        owner: usize,
        jump: &Instruction,
        target: Address,
    ) -> Result<Option<FunctionPart>, Flaw> {
        if is_named_cold(text, target) {
            return self.sweep(text, target).map(Some);
        }
        if text.name(target).is_some() || FunctionPart::stub(text, target).is_some() {
            return Ok(None);
        }
        if self.parts[owner].is_in_frame(jump.address) {
            return self.sweep(text, target).map(Some);
        }
        let Ok(part) = self.sweep(text, target) else { return Ok(None) };
        let body = &self.parts[owner].extent;
        let jumps_back = part.jumps().any(|(_, to)| to != body.start && body.contains(&to));
        // Compilers call a function that never returns, and jump only to cleanup code like this.
        let is_dead_end = part.exits().next().is_none()
            && part.jumps().all(|(_, to)| part.extent.contains(&to))
            && part.runs_into(text).is_none();
        Ok((jumps_back || is_dead_end).then_some(part))
    }

    fn follow_all(&mut self, text: &impl Text, mut calls: Vec<TailCall>) -> Result<(), Flaw> {
        // Tail calls without a fallback must be followed, so they get first use of the limits.
        calls.sort_by_key(|call| call.stand_in.is_some());
        for TailCall { target, stand_in } in calls {
            let behind = text.behind_stub(target);
            self.relies_on_plt |= behind.is_some();
            let target = behind.unwrap_or(target);
            if self.holds(target)? {
                continue;
            }
            // A probe on a stub would trap every other call that goes through it.
            if let Some(jump) = stand_in.filter(|_| FunctionPart::stub(text, target).is_some()) {
                self.exits.push(jump);
                continue;
            }
            let (parts, exits) = (self.parts.len(), self.exits.len());
            let followed = self.follow(text, target);
            let is_costly = self.exits.len() > exits.max(self.own_exits + FOREIGN_EXITS);
            match stand_in {
                Some(jump) if followed.is_err() || is_costly => {
                    self.parts.truncate(parts);
                    self.exits.truncate(exits);
                    self.exits.push(jump);
                }
                _ => followed?,
            }
        }
        Ok(())
    }

    fn follow(&mut self, text: &impl Text, target: Address) -> Result<(), Flaw> {
        if let Some(stub) = FunctionPart::stub(text, target) {
            return self.add_part(text, stub);
        }
        let callee = self.sweep(text, target)?;
        let tail_calls = self.add_function(text, callee)?;
        self.holds(target)?;
        self.follow_all(text, tail_calls)
    }

    fn sweep(&mut self, text: &impl Text, address: Address) -> Result<FunctionPart, Flaw> {
        self.sweeps += 1;
        if self.sweeps > MOST_SWEEPS {
            return Err(Flaw::TooManyParts);
        }
        FunctionPart::holding(text, address)
    }

    /// Whether `target` is in code already decoded. Fails if it lies inside an instruction.
    fn holds(&self, target: Address) -> Result<bool, Flaw> {
        match self.parts.iter().find(|part| part.extent.contains(&target)) {
            Some(part) if !part.can_be_entered_at(target) => Err(Flaw::SplitInstruction(target)),
            part => Ok(part.is_some()),
        }
    }
}
