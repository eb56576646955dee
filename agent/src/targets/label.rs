//! How a target is named in the output.

use std::fmt;

use super::{KernelFunction, UserFunction};
use crate::base::{Address, ProgramId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub name: String,
    pub owner: TargetOwner,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TargetOwner {
    Program(ProgramId),
    Kernel,
    Module(String),
    File(String),
}

impl Label {
    pub(super) fn of_kernel(function: &KernelFunction) -> Self {
        let owner = function.module.clone().map_or(TargetOwner::Kernel, TargetOwner::Module);
        let name = match function.code.as_ref().filter(|_| function.is_duplicate) {
            Some(code) => with_address(&function.name, code.start),
            None => function.name.clone(),
        };
        Self { name, owner }
    }

    pub(super) fn of_user(function: &UserFunction) -> Self {
        Self { name: function.name.clone(), owner: TargetOwner::File(function.file_name.clone()) }
    }

    /// The name without what tells it from its namesakes.
    pub fn shared_name(&self) -> &str {
        let numbered =
            self.name.rsplit_once('#').filter(|(_, number)| number.parse::<u32>().is_ok());
        let name = numbered.map_or(&*self.name, |(name, _)| name);
        let end = ["@0x", " [pid "].iter().filter_map(|mark| name.find(mark)).min();
        &name[..end.unwrap_or(name.len())]
    }

    /// As perf writes a thread. Its CSV has no quoting.
    pub fn brief(&self) -> String {
        let Self { name, owner } = self;
        match owner {
            TargetOwner::Program(id) => format!("{name}-{id}"),
            TargetOwner::Kernel => format!("{name}-kernel"),
            TargetOwner::Module(owner) | TargetOwner::File(owner) => format!("{name}-{owner}"),
        }
    }
}

/// Tells apart functions that have one name, in a way that `-k` and `-u` take back.
pub(super) fn with_address(name: &str, address: Address) -> String {
    format!("{name}@{:#x}", address.0)
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, owner } = self;
        match owner {
            TargetOwner::Program(id) => write!(f, "{name} (prog {id})"),
            TargetOwner::Kernel => write!(f, "{name} (kernel)"),
            TargetOwner::Module(module) => write!(f, "{name} (module {module})"),
            TargetOwner::File(file) => write!(f, "{name} ({file})"),
        }
    }
}
