//! The host's BPF programs as they come and go, and which of them get probes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::{
    base::ProgramId,
    model::{Label, Report, TargetOwner},
    output::top::AttachState,
    sys::bpf::program_ids_after,
    targets::{MAX_TARGETS, OWN_PREFIX, Program, Target, TargetKind, Targets, loaded_programs},
};

#[derive(Default)]
pub struct ProgramSet {
    /// Every loaded program. The value is `None` for the probes of any agent.
    members: BTreeMap<ProgramId, Option<ListedProgram>>,
    /// How many times programs have been chosen.
    choices: u64,
    /// How many programs were chosen the last time.
    chosen: usize,
}

struct ListedProgram {
    label: Label,
    attach_state: AttachState,
    is_eligible: bool,
    /// Such an error may be transient, so the program is examined again at the next choice.
    could_not_be_read: bool,
    /// The value of `choices` when the program was last chosen, or 0.
    last_turn: u64,
}

/// Why the programs should be chosen anew.
pub enum Reason {
    Newcomers,
    /// There are more programs than a session takes.
    Turns,
    /// A program is idle. Probes keep it loaded, so only detaching shows if it still has an owner.
    Upkeep,
}

impl ProgramSet {
    pub fn of_host() -> Result<Self> {
        // Without privileges, the host would seem to have no programs.
        loaded_programs().next().transpose()?;
        Ok(Self::default())
    }

    /// Learns which programs have come and gone.
    pub(super) fn refresh(&mut self) {
        let loaded: BTreeSet<_> = program_ids_after(ProgramId(0)).collect();
        self.members.retain(|id, _| loaded.contains(id));
        for id in loaded {
            self.members.entry(id).or_insert_with(|| ListedProgram::examine(id));
        }
    }

    /// Chooses the programs to probe. Detach idle ones first, so that ownerless ones unload.
    pub(super) fn choose(&mut self, costliest: &[Label]) -> Targets {
        self.members.retain(|_, member| member.as_ref().is_none_or(|it| !it.could_not_be_read));
        self.refresh();
        self.choices += 1;
        let eligible = self.members.iter().filter_map(|(&id, member)| {
            Some((id, member.as_ref().filter(|member| member.is_eligible)?.last_turn))
        });
        let costliest = costliest.iter().filter_map(id_of);
        let chosen = take_turns(eligible.collect(), costliest, MAX_TARGETS);

        let mut list = Vec::new();
        for (id, member) in &mut self.members {
            let Some(member) = member.as_mut().filter(|member| member.is_eligible) else {
                continue;
            };
            member.attach_state = AttachState::Waiting;
            if !chosen.contains(id) {
                continue;
            }
            member.last_turn = self.choices;
            match Program::from_id(*id) {
                Ok(program) => list.extend(program.map(|program| Target {
                    label: member.label.clone(),
                    code: TargetKind::Program(program),
                    reload_tracker: None,
                })),
                Err(error) => member.attach_state = AttachState::Skipped(format!("{error:#}")),
            }
        }
        self.chosen = chosen.len();
        Targets { list, are_optional: true, ..Targets::default() }
    }

    /// Records whether each of the chosen programs was attached or skipped.
    pub(super) fn note_states(&mut self, attach_states: Vec<(Label, AttachState)>) {
        for (label, attach_state) in attach_states {
            if let Some(Some(member)) = id_of(&label).and_then(|id| self.members.get_mut(&id)) {
                member.attach_state = attach_state;
            }
        }
    }

    pub(super) fn attach_states(&self) -> Vec<(Label, AttachState)> {
        let members = self.members.values().flatten();
        members.map(|member| (member.label.clone(), member.attach_state.clone())).collect()
    }

    /// Why to choose anew after the interval of `report`, if there is a reason.
    pub(super) fn reason_to_choose(&self, report: &Report) -> Option<Reason> {
        let mut members = self.members.values().flatten();
        let has_queue = members.any(|member| member.attach_state == AttachState::Waiting);
        let running = report.blocks.values().filter(|block| block.calls > 0).count();
        if has_queue {
            Some(if self.chosen < MAX_TARGETS { Reason::Newcomers } else { Reason::Turns })
        } else {
            (running < self.chosen).then_some(Reason::Upkeep)
        }
    }
}

impl ListedProgram {
    /// `None` for an agent's probe, and for a program that has just been unloaded.
    fn examine(id: ProgramId) -> Option<Self> {
        let program = Program::from_id(id).transpose()?;
        let could_not_be_read = program.is_err();
        let (label, obstacle) = match program {
            Ok(program) => {
                let obstacle = program.obstacle().map(|obstacle| obstacle.to_string());
                (program.label, obstacle)
            }
            Err(error) => {
                let label = Label::new("unknown", TargetOwner::Program(id));
                (label, Some(format!("{error:#}")))
            }
        };
        (!label.name.starts_with(OWN_PREFIX)).then(|| Self {
            label,
            is_eligible: obstacle.is_none(),
            could_not_be_read,
            attach_state: obstacle.map_or(AttachState::Waiting, AttachState::Skipped),
            last_turn: 0,
        })
    }
}

fn id_of(label: &Label) -> Option<ProgramId> {
    if let TargetOwner::Program(id) = label.owner { Some(id) } else { None }
}

/// Gives up to half of the `room` to the costliest, and the rest to those whose last turn is the
/// longest ago.
fn take_turns(
    mut last_turns: BTreeMap<ProgramId, u64>,
    costliest: impl Iterator<Item = ProgramId>,
    room: usize,
) -> BTreeSet<ProgramId> {
    let mut chosen: BTreeSet<_> =
        costliest.filter(|id| last_turns.remove(id).is_some()).take(room / 2).collect();
    let mut queue = Vec::from_iter(last_turns);
    queue.sort_by_key(|&(_, last_turn)| last_turn);
    chosen.extend(queue.into_iter().map(|(id, _)| id).take(room - chosen.len()));
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_costliest_stay_and_the_others_take_turns() {
        let mut last_turns: BTreeMap<_, _> = (1..=8).map(|id| (ProgramId(id), 0)).collect();
        let choices = [1, 2, 3, 4].map(|round| {
            // The first has been unloaded.
            let chosen = take_turns(last_turns.clone(), [9, 7, 2, 5].map(ProgramId).into_iter(), 4);
            last_turns.extend(chosen.iter().map(|&id| (id, round)));
            chosen.into_iter().map(|id| id.0).collect::<Vec<_>>()
        });
        assert_eq!(choices, [[1, 2, 3, 7], [2, 4, 5, 7], [2, 6, 7, 8], [1, 2, 3, 7]]);
    }
}
