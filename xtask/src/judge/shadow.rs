//! Derives each function's calls and instructions from a trace, with a stack of its own. Pure.

use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub start: u64,
    /// In instructions.
    pub length: u32,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Call,
    Return,
    /// A jump through a register.
    Pointer,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    /// Which of its job's files has it, and at which address.
    pub file: usize,
    pub start: u64,
    pub size: u64,
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Truth {
    pub calls: u64,
    /// With its callees'. Recursion is counted once.
    pub instructions: u64,
    /// Whether the trace does not show where some call ended.
    pub is_open: bool,
}

/// Where Go's runtime leaves a goroutine, and where it goes on with one.
const LEAVING: [&str; 2] = ["runtime.mcall", "runtime.goschedImpl"];
const GROWING: &str = "runtime.morestack";
const RESUMING: &str = "gogo";

#[derive(Default)]
struct Stack<'a> {
    /// Each call's return address, and the functions that it has entered, each with the count then.
    calls: Vec<(u64, Vec<(&'a Function, u64)>)>,
    instructions: u64,
}

#[derive(Default)]
struct Thread<'a> {
    stack: Stack<'a>,
    last: Option<Block>,
    /// How deep the stack was as it began to grow, and the count then.
    growth: Option<(usize, u64)>,
    is_in_scheduler: bool,
    is_resuming: bool,
}

struct Tally<'a> {
    truths: BTreeMap<&'a Function, Truth>,
    parked: Vec<Stack<'a>>,
}

impl Ending {
    pub fn of(word: u32) -> Self {
        match (word >> 26, word & 0xffff_fc1f) {
            (0b10_0101, _) | (_, 0xd63f_0000) => Self::Call,
            (_, 0xd65f_0000) => Self::Return,
            (_, 0xd61f_0000) => Self::Pointer,
            _ => Self::Other,
        }
    }
}

pub fn tally<'a>(
    runs: &[(usize, Block)],
    functions: &'a HashMap<u64, Function>,
) -> BTreeMap<&'a Function, Truth> {
    let mut tally = Tally { truths: BTreeMap::new(), parked: Vec::new() };
    let mut threads = BTreeMap::<usize, Thread>::new();
    for &(thread, block) in runs {
        tally.run(threads.entry(thread).or_default(), block, functions.get(&block.start));
    }
    let stacks = std::mem::take(&mut tally.parked)
        .into_iter()
        .chain(threads.into_values().map(|it| it.stack));
    stacks.for_each(|mut stack| tally.abandon(&mut stack, 0));
    tally.truths
}

impl<'a> Tally<'a> {
    fn run(&mut self, thread: &mut Thread<'a>, block: Block, function: Option<&'a Function>) {
        let last = thread.last.replace(block);
        match last.map(|last| (last.ending, last.start + 4 * u64::from(last.length))) {
            Some((Ending::Call, next)) => thread.stack.calls.push((next, Vec::new())),
            Some((Ending::Return, _)) => self.return_to(&mut thread.stack, block.start),
            // `gogo` ends in a jump to the address that the goroutine's last call returns to.
            Some((Ending::Pointer, _)) if thread.is_resuming => self.resume(thread, block.start),
            _ => {}
        }
        // A jump from within is a loop, or Go starting again on a larger stack.
        let is_inside = |it: &Function| {
            last.is_some_and(|last| {
                last.ending != Ending::Call && last.start.wrapping_sub(block.start) < it.size
            })
        };
        if let Some(function) = function.filter(|it| !is_inside(it)) {
            self.enter(thread, function);
        }
        thread.stack.instructions += u64::from(block.length);
    }

    fn enter(&mut self, thread: &mut Thread<'a>, function: &'a Function) {
        let (name, stack) = (&*function.name, &mut thread.stack);
        thread.is_resuming |= name == RESUMING;
        if name == GROWING {
            thread.growth = Some((stack.calls.len(), stack.instructions));
        }
        if LEAVING.contains(&name) && !std::mem::replace(&mut thread.is_in_scheduler, true) {
            // The trace is so slow that Go preempts far more than it otherwise would.
            if let Some((depth, instructions)) = thread.growth.take() {
                self.abandon(stack, depth);
                stack.instructions = instructions;
            }
            return self.parked.push(std::mem::take(stack));
        }
        self.truths.entry(function).or_default().calls += 1;
        match stack.calls.last_mut() {
            Some((_, entered)) => entered.push((function, stack.instructions)),
            None => self.truths.entry(function).or_default().is_open = true,
        }
    }

    fn resume(&mut self, thread: &mut Thread<'a>, address: u64) {
        thread.is_resuming = false;
        if let Some((depth, before)) = thread.growth.take() {
            // A stack grows before the call begins, so its callers pay for that.
            self.abandon(&mut thread.stack, depth.saturating_sub(1));
            let growth = thread.stack.instructions - before;
            if let Some((_, start)) = thread.stack.calls.last_mut().and_then(|it| it.1.last_mut()) {
                *start += growth;
            }
            return;
        }
        self.abandon(&mut thread.stack, 0);
        thread.is_in_scheduler = false;
        let is_waiting = |stack: &Stack| stack.calls.last().is_some_and(|call| call.0 == address);
        let mut waiting: Vec<_> = self.parked.extract_if(.., |stack| is_waiting(stack)).collect();
        if let [stack] = &mut waiting[..] {
            thread.stack = std::mem::take(stack);
            self.return_to(&mut thread.stack, address);
        }
        // Nothing tells which of several it is.
        for stack in &mut waiting {
            self.abandon(stack, 0);
        }
    }

    fn return_to(&mut self, stack: &mut Stack<'a>, address: u64) {
        let Some(depth) = stack.calls.iter().rposition(|call| call.0 == address) else { return };
        self.abandon(stack, depth + 1);
        let mut entered = stack.calls.pop().map(|call| call.1).unwrap_or_default();
        while let Some((function, start)) = entered.pop() {
            let mut outer = stack.calls.iter().flat_map(|call| &call.1).chain(&entered);
            if !outer.any(|(other, _)| std::ptr::eq(*other, function)) {
                self.truths.entry(function).or_default().instructions += stack.instructions - start;
            }
        }
    }

    fn abandon(&mut self, stack: &mut Stack<'a>, kept: usize) {
        for (function, _) in
            stack.calls.drain(kept.min(stack.calls.len())..).flat_map(|call| call.1)
        {
            self.truths.entry(function).or_default().is_open = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_call_is_in_both_functions_and_recursion_is_counted_once() {
        let function = |start, name: &str| {
            (start, Function { file: 0, start, size: 0x100, name: name.to_owned() })
        };
        let functions = HashMap::from([function(0x100, "f"), function(0x200, "g")]);
        // f jumps to g, which calls itself once.
        let runs = [
            (0x0, 2, Ending::Call),
            (0x100, 3, Ending::Other),
            (0x200, 5, Ending::Call),
            (0x200, 5, Ending::Other),
            (0x240, 1, Ending::Return),
            (0x214, 7, Ending::Return),
            (0x8, 100, Ending::Other),
        ];
        let runs = runs.map(|(start, length, ending)| (0, Block { start, length, ending }));
        let truths: Vec<_> =
            tally(&runs, &functions).values().map(|it| (it.calls, it.instructions)).collect();
        assert_eq!(truths, [(1, 21), (2, 18)]);
    }
}
