//! Finds data among a function's code that decodes as an exit. A probe there would corrupt it.

use super::instruction::{Flow, Instruction, index_of};
use crate::base::Address;

/// The first unreachable exit that follows an address which the code computes, and so may be data.
pub fn false_exit(code: &[Instruction]) -> Option<Address> {
    let is_reached = reached(code);
    let running = || code.iter().zip(&is_reached).filter_map(|(it, &runs)| runs.then_some(it));
    // With an indirect jump, a computed address may be that of a case or a label.
    if running().any(|it| matches!(it.flow, Flow::Table | Flow::Pointer)) {
        return None;
    }
    running().filter_map(|it| it.taken_address).find_map(|taken| {
        // Data need not start where the sweep saw an instruction start.
        let first = code.partition_point(|it| it.end <= taken);
        code.get(first).filter(|it| it.address <= taken)?;
        let mut data =
            code[first..].iter().zip(&is_reached[first..]).take_while(|(_, runs)| !**runs);
        data.find_map(|(it, _)| it.is_exit().then_some(it.address))
    })
}

/// For each instruction, whether branches and falling through lead to it from the first.
pub fn reached(code: &[Instruction]) -> Vec<bool> {
    let (mut is_reached, mut paths) = (vec![false; code.len()], vec![0]);
    while let Some(index) = paths.pop() {
        let Some(seen @ false) = is_reached.get_mut(index) else { continue };
        *seen = true;
        paths.extend(code[index].falls_through().then_some(index + 1));
        paths.extend(code[index].target().and_then(|target| index_of(code, target)));
    }
    is_reached
}
