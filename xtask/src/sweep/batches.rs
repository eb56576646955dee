//! Which functions are probed together, and which of them is to blame for a failure. Pure.

use std::collections::{BTreeMap, VecDeque};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub calls: u64,
    /// Names are not unique.
    pub address: String,
    pub name: String,
    pub is_refused: bool,
}

impl Function {
    /// Reads what `traced` prints. Gives one for each address, and the most called last, since
    /// a probe on one of the verifier's functions slows the setting of all later ones.
    pub fn parse_all(rows: &str) -> Vec<Self> {
        let parse = |row: &str| {
            let mut words = row.split_whitespace();
            let calls = words.next()?.parse().ok()?;
            let address = words.next().filter(|word| word.starts_with("0x"))?.to_owned();
            let (name, is_refused) = (words.next()?.to_owned(), row.contains("  no: "));
            Some((address.clone(), Self { calls, address, name, is_refused }))
        };
        // A label just before a function gets its calls too, but ftrace does not list it.
        let listed = rows.lines().filter(|row| !row.contains("  perhaps "));
        let by_address: BTreeMap<_, _> = listed.filter_map(parse).collect();
        let mut functions: Vec<_> = by_address.into_values().collect();
        functions.sort_by_key(|function| function.calls);
        functions
    }
}

#[derive(PartialEq, Eq)]
pub enum Blame {
    /// It would not set a probe, which harms nothing.
    Kernel,
    Probes,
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
    /// Each batch gets some of the most called. A hundred probes on the timer's interrupt would
    /// take an emulated CPU longer than the time between two of them.
    pub fn new(functions: &[Function], size: usize) -> Self {
        let count = functions.len().div_ceil(size);
        let batch = |first| functions[first..].iter().step_by(count).cloned().collect();
        Self { waiting: (0..count).map(batch).collect(), failures: Vec::new() }
    }

    pub fn next(&mut self) -> Option<Vec<Function>> {
        self.waiting.pop_front()
    }

    /// The batch's halves come next, or all but a function that the kernel has refused.
    pub fn fail(&mut self, mut batch: Vec<Function>, message: &str) -> Blame {
        let is_meant = |it: &Function| message.contains(&format!("set a kprobe on {} (", it.name));
        if let Some(refused) = batch.iter().position(is_meant) {
            batch.remove(refused);
            if !batch.is_empty() {
                self.waiting.push_front(batch);
            }
            return Blame::Kernel;
        }
        if batch.len() > 1 {
            let (first, second) = batch.split_at(batch.len() / 2);
            self.waiting.push_front(second.to_vec());
            self.waiting.push_front(first.to_vec());
        }
        // A part that fails by itself explains the whole.
        self.failures.retain(|earlier| !earlier.batch.contains(&batch[0]));
        let cause = message.lines().next().unwrap_or_default();
        self.failures.push(Failure { batch, cause: cause.to_owned() });
        Blame::Probes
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
            (0..10).map(|number| format!("1  0x{number}  f{number}    yes")).collect();
        let mut queue = Queue::new(&Function::parse_all(&rows.join("\n")), 5);
        while let Some(batch) = queue.next() {
            if fails(&|name| batch.iter().any(|function| function.name == name)) {
                queue.fail(batch, "hung");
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
            Function::parse_all("7  0x1  lock    no: why\n3  0x2  a    yes\n3  0x2  b    yes\n");
        let found: Vec<_> = found.iter().map(|it| (&*it.address, it.is_refused)).collect();
        assert_eq!(found, [("0x2", false), ("0x1", true)]);
    }
}
