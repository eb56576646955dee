//! The keys of `--by`: those that samples give, and those that the probes read.

use clap::{ValueEnum, builder::PossibleValue};

use crate::{model::Dimension, targets::CallValue};

pub const HELP: &str = "Break each target down: exactly by caller, pid, tid, comm, cgroup, retval or arg0 to arg5, \
    also as in 'arg0->len', 'str(arg1)', 'log2(arg2)' or '(int)retval'; or from samples, by sym, line, symoff, \
    stack, data or cacheline";
const SAMPLED: [Dimension; 6] = [
    Dimension::Sym,
    Dimension::Line,
    Dimension::Symoff,
    Dimension::Stack,
    Dimension::Data,
    Dimension::Cacheline,
];

#[derive(Clone)]
pub enum ByKey {
    Sampled(Dimension),
    Read(CallValue),
}

impl ByKey {
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_named = |it: PossibleValue| it.matches(text.trim(), true);
        if let Some(key) =
            SAMPLED.into_iter().find(|it| it.to_possible_value().is_some_and(is_named))
        {
            return Ok(Self::Sampled(key));
        }
        CallValue::parse(text).map(Self::Read).map_err(|error| {
            let hint = if text.ends_with('-') {
                "put the key in quotes, since the shell takes > for itself"
            } else {
                "the other keys are caller, sym, line, symoff, stack, data and cacheline"
            };
            format!("{error:#}; {hint}")
        })
    }

    pub fn split(keys: &[Self]) -> (Vec<Dimension>, Vec<CallValue>) {
        let (mut sampled, mut read) = (Vec::new(), Vec::new());
        for key in keys {
            match key {
                Self::Sampled(key) => sampled.push(*key),
                Self::Read(value) => read.push(value.clone()),
            }
        }
        (sampled, read)
    }
}
