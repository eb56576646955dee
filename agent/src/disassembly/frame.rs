//! How deep the stack is at each instruction of a part, and which jumps therefore stay in the call.

use std::collections::{HashSet, VecDeque};

use super::instruction::{Flow, Instruction, index_of};

/// For each instruction, how many bytes the stack has grown since the first, where that is known.
pub struct Depths(Vec<Option<i64>>);

impl Depths {
    pub fn of(code: &[Instruction]) -> Self {
        let mut depths = Self(vec![None; code.len()]);
        depths.spread(code, [0], 0);
        let mut dispatches = (0..code.len()).filter(|&index| depths.stays_in_frame(code, index));
        if let Some(depth) = dispatches.next().and_then(|index| depths.0[index])
            && !depths.switches_without_frame(code)
        {
            depths.spread(code, cases(code), depth);
        }
        depths
    }

    pub fn at(&self, index: usize) -> Option<i64> {
        *self.0.get(index)?
    }

    /// Marks indirect jumps made with a stack frame set up as computed `goto`s, not tail calls.
    pub fn mark_computed_gotos(&self, code: &mut [Instruction]) {
        if self.switches_without_frame(code) {
            return;
        }
        for index in 0..code.len() {
            if self.stays_in_frame(code, index) {
                code[index].flow = Flow::Table;
            }
        }
    }

    /// Whether the instruction is an indirect jump that is made with a stack frame set up.
    fn stays_in_frame(&self, code: &[Instruction], index: usize) -> bool {
        // A depth can be wrong after a call that never returns, and a missed exit loses calls.
        let follows_epilogue = || {
            let mut block = code[..index].iter().rev().take_while(|it| it.is_straight());
            block.find(|it| it.stack_growth != Some(0)).is_some_and(|it| it.stack_growth < Some(0))
        };
        matches!(code[index].flow, Flow::Table | Flow::Pointer)
            && self.0[index].is_some_and(|depth| depth > 0)
            && !follows_epilogue()
    }

    /// Whether a jump table is used without a stack frame. Nothing then tells which cases have one.
    fn switches_without_frame(&self, code: &[Instruction]) -> bool {
        (code.iter().zip(&self.0))
            .any(|(it, depth)| it.flow == Flow::Table && depth.is_some_and(|depth| depth <= 0))
    }

    fn spread(
        &mut self,
        code: &[Instruction],
        starts: impl IntoIterator<Item = usize>,
        depth: i64,
    ) {
        let mut paths: VecDeque<_> = starts.into_iter().map(|index| (index, depth)).collect();
        while let Some((index, depth)) = paths.pop_front() {
            let Some(unknown @ None) = self.0.get_mut(index) else { continue };
            *unknown = Some(depth);
            let instruction = &code[index];
            let Some(growth) = instruction.stack_growth else { continue };
            let depth = depth.saturating_add(growth);
            if instruction.flow == Flow::Call {
                // The callee may never return, so any other path to the next instruction wins.
                paths.push_back((index + 1, depth));
            } else if instruction.falls_through() {
                paths.push_front((index + 1, depth));
            }
            if let Some(target) = instruction.target().and_then(|to| index_of(code, to)) {
                paths.push_front((target, depth));
            }
        }
    }
}

/// The starts of the blocks that only an indirect jump can lead to.
fn cases(code: &[Instruction]) -> Vec<usize> {
    let targets: HashSet<_> = code.iter().filter_map(Instruction::target).collect();
    let (mut cases, mut is_led_to) = (Vec::new(), true);
    for (index, instruction) in code.iter().enumerate() {
        is_led_to |= targets.contains(&instruction.address);
        if instruction.flow != Flow::Nop {
            cases.extend((!is_led_to).then_some(index));
            is_led_to = instruction.falls_through();
        }
    }
    cases
}
