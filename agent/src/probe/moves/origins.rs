//! Identifies the uprobe that a breakpoint was copied from, by the code around it. Pure.

use std::collections::HashMap;

use super::copy::BREAKPOINT;

/// How many bytes on each side are compared.
pub const REACH: usize = 32;
const WIDTH: usize = BREAKPOINT.len();

/// Some code, with the instruction in question in the middle.
pub type Surroundings = [u8; 2 * REACH];

pub struct Origins<T> {
    uprobes: Vec<(T, Surroundings)>,
    /// Indices into `uprobes`, by the word before the breakpoint and by the one after it.
    by_neighbour: HashMap<Vec<u8>, Vec<usize>>,
}

/// What speaks for a breakpoint being ours, and so how many bytes beside it must agree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BreakpointEvidence {
    /// A thread has hit the breakpoint, and is about to die.
    Hit = 8,
    /// A search has found the breakpoint, which may as well be padding.
    Found = 16,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Origin<'a, T> {
    pub uprobes: Vec<T>,
    /// The bytes that belong in the breakpoint's place.
    pub instruction: &'a [u8],
}

impl<T: Copy> Origins<T> {
    /// Takes the code as the files have it.
    pub fn new(uprobes: impl Iterator<Item = (T, Surroundings)>) -> Self {
        let mut origins = Self { uprobes: uprobes.collect(), by_neighbour: HashMap::new() };
        for (position, (_, code)) in origins.uprobes.iter().enumerate() {
            for word in neighbours(code) {
                origins.by_neighbour.entry(word.to_vec()).or_default().push(position);
            }
        }
        origins
    }

    /// The uprobes whose code is most like `copy`. `None` if none is alike enough, or if the best
    /// matches have different instructions.
    pub fn of(&self, copy: &Surroundings, evidence: BreakpointEvidence) -> Option<Origin<'_, T>> {
        let mut positions: Vec<_> =
            neighbours(copy).filter_map(|word| self.by_neighbour.get(word)).flatten().collect();
        positions.sort_unstable();
        positions.dedup();
        // The rescue of another thread that has hit it may have restored it already.
        let fits = |code| middle(copy) == BREAKPOINT || middle(copy) == middle(code);
        let candidates =
            positions.into_iter().map(|&it| &self.uprobes[it]).filter(|it| fits(&it.1));
        let mut rated: Vec<_> = candidates.map(|it| (likeness(copy, &it.1), it)).collect();
        let most = rated.iter().map(|it| it.0).max().filter(|&most| most >= evidence as usize)?;
        rated.retain(|it| it.0 == most);
        let instruction = middle(&rated[0].1.1);
        let is_certain = rated.iter().all(|(_, (_, code))| middle(code) == instruction);
        is_certain.then(|| Origin { uprobes: rated.iter().map(|it| it.1.0).collect(), instruction })
    }
}

fn middle(code: &Surroundings) -> &[u8] {
    &code[REACH..][..WIDTH]
}

fn neighbours(code: &Surroundings) -> impl Iterator<Item = &[u8]> {
    let words = [&code[REACH - 4..REACH], &code[REACH + WIDTH..][..4]];
    words.into_iter().filter(|word| !word.chunks(WIDTH).all(is_padding))
}

fn is_padding(unit: &[u8]) -> bool {
    unit == BREAKPOINT || unit.iter().all(|&byte| byte == 0)
}

/// How many bytes agree, outwards from the middle. Other breakpoints and padding prove nothing.
fn likeness(copy: &Surroundings, code: &Surroundings) -> usize {
    let pairs: Vec<_> = copy.chunks(WIDTH).zip(code.chunks(WIDTH)).collect();
    let (before, after) = pairs.split_at(REACH / WIDTH);
    let run = |pairs: &mut dyn Iterator<Item = &(&[u8], &[u8])>| {
        let alike =
            pairs.take_while(|(copied, original)| copied == original || *copied == BREAKPOINT);
        alike.filter(|(copied, _)| !is_padding(copied)).count() * WIDTH
    };
    run(&mut before.iter().rev()) + run(&mut after.iter().skip(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(seed: u8) -> Surroundings {
        std::array::from_fn(|at| seed + at as u8)
    }

    /// Of so many bytes from the uprobe on, among other code.
    fn copy(of: &Surroundings, length: usize) -> Surroundings {
        let mut copy = [0xff; 2 * REACH];
        copy[REACH..][..length].copy_from_slice(&of[REACH..][..length]);
        copy[REACH..][..WIDTH].copy_from_slice(BREAKPOINT);
        copy
    }

    #[test]
    fn a_breakpoint_that_was_not_hit_takes_a_longer_copy() {
        let (origins, second) =
            (Origins::new([('a', code(1)), ('b', code(90))].into_iter()), code(90));
        let found = |length, evidence| origins.of(&copy(&second, length), evidence);
        let origin = || Some(Origin { uprobes: vec!['b'], instruction: middle(&second) });
        assert_eq!([8, 12].map(|length| found(length, BreakpointEvidence::Hit)), [None, origin()]);
        assert_eq!(
            [12, 20].map(|length| found(length, BreakpointEvidence::Found)),
            [None, origin()]
        );
    }

    #[test]
    fn nothing_is_written_if_two_instructions_would_fit() {
        let mut twin = code(1);
        twin[REACH] ^= 1;
        let origins = Origins::new([('a', code(1)), ('b', twin)].into_iter());
        assert_eq!(origins.of(&copy(&twin, REACH), BreakpointEvidence::Hit), None);
    }

    #[test]
    fn padding_is_no_copy_of_a_return_before_padding() {
        let padding: Surroundings = BREAKPOINT.repeat(2 * REACH / WIDTH).try_into().unwrap();
        let mut last = code(1);
        last[REACH + WIDTH..].copy_from_slice(&padding[REACH + WIDTH..]);
        assert_eq!(
            Origins::new([('a', last)].into_iter()).of(&padding, BreakpointEvidence::Hit),
            None
        );
    }
}
