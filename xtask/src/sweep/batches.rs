//! Which functions are probed together, and which of them is to blame for a failure. Pure.

use std::collections::{BTreeMap, VecDeque};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// Names are not unique.
    pub address: String,
    pub name: String,
    pub is_refused: bool,
}

impl Function {
    /// Reads rows of `spe-agent list functions`. Gives one for each address, in their order.
    pub fn parse_all(rows: &str) -> Vec<Self> {
        let parse = |row: &str| {
            let mut cells = row.split_whitespace();
            let address = cells.next().filter(|cell| cell.starts_with("0x"))?.to_owned();
            let (name, is_refused) = (cells.next()?.to_owned(), row.contains("  no: "));
            Some((address.clone(), Self { address, name, is_refused }))
        };
        rows.lines().filter_map(parse).collect::<BTreeMap<_, _>>().into_values().collect()
    }
}

struct Failure {
    batch: Vec<Function>,
    cause: String,
}

pub struct Queue {
    waiting: VecDeque<Vec<Function>>,
    failures: Vec<Failure>,
}

impl Queue {
    /// Neighbours go to different batches. A hundred probes on the timer's interrupt would take
    /// an emulated CPU longer than the time between two of them.
    pub fn new(functions: &[Function], size: usize) -> Self {
        let count = functions.len().div_ceil(size);
        let batch = |first| functions[first..].iter().step_by(count).cloned().collect();
        Self { waiting: (0..count).map(batch).collect(), failures: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn waiting(&self) -> impl Iterator<Item = &[Function]> {
        self.waiting.iter().map(Vec::as_slice)
    }

    pub fn pass(&mut self, batches: usize) {
        self.waiting.drain(..batches);
    }

    /// Takes a function out of the first batch, if the agent says that the kernel has refused it.
    pub fn decline(&mut self, message: &str) -> bool {
        let batch = &mut self.waiting[0];
        let is_meant = |it: &Function| message.contains(&format!("set a kprobe on {} (", it.name));
        let found = batch.iter().position(is_meant).map(|place| batch.remove(place));
        self.waiting.retain(|batch| !batch.is_empty());
        found.is_some()
    }

    /// The first batch has failed, and its halves come next.
    pub fn fail(&mut self, cause: &str) {
        let batch = self.waiting.pop_front().expect("only a batch can fail");
        if batch.len() > 1 {
            let (first, second) = batch.split_at(batch.len() / 2);
            self.waiting.push_front(second.to_vec());
            self.waiting.push_front(first.to_vec());
        }
        // A part that fails by itself explains the whole.
        self.failures.retain(|earlier| !earlier.batch.contains(&batch[0]));
        self.failures.push(Failure { batch, cause: cause.to_owned() });
    }

    /// The smallest batches that failed.
    pub fn findings(&self) -> Vec<String> {
        let describe = |Failure { batch, cause }: &Failure| {
            let names: Vec<_> = batch.iter().map(|function| &*function.name).collect();
            format!("-k {}: {cause}", names.join(","))
        };
        self.failures.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings(fails: impl Fn(&dyn Fn(&str) -> bool) -> bool) -> Vec<String> {
        let rows: Vec<_> =
            (0..10).map(|number| format!("  0x{number}  f{number}    yes")).collect();
        let mut queue = Queue::new(&Function::parse_all(&rows.join("\n")), 5);
        while !queue.is_empty() {
            let batch = queue.waiting().next().unwrap();
            if fails(&|name| batch.iter().any(|function| function.name == name)) {
                queue.fail("hung");
            } else {
                queue.pass(1);
            }
        }
        queue.findings()
    }

    #[test]
    fn a_failure_is_narrowed_to_the_functions_that_cause_it() {
        assert!(findings(|_| false).is_empty());
        assert_eq!(
            findings(|has| has("f2") || has("f8") || has("f9")),
            ["-k f2: hung", "-k f8: hung", "-k f9: hung"]
        );
        assert_eq!(findings(|has| has("f4") && has("f8")), ["-k f4,f6,f8: hung"]);
    }

    #[test]
    fn aliases_are_probed_once_and_refusals_are_known() {
        let found =
            Function::parse_all("  0x2  lock    no: why\n  0x1  a    yes\n  0x1  b    yes\n");
        let found: Vec<_> = found.iter().map(|it| (&*it.address, it.is_refused)).collect();
        assert_eq!(found, [("0x1", false), ("0x2", true)]);
    }
}
