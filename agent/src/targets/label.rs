//! How a target is named in the output.

use std::fmt;

use super::{KernelFunction, UserFunction};
use crate::base::{Address, ProgramId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub name: String,
    /// The name without the address, process or number that is added to make it unique.
    pub shared_name: String,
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
    pub fn new(name: impl Into<String>, owner: TargetOwner) -> Self {
        let name = name.into();
        Self { shared_name: name.clone(), name, owner }
    }

    pub(super) fn of_kernel(function: &KernelFunction) -> Self {
        let owner = function.module.clone().map_or(TargetOwner::Kernel, TargetOwner::Module);
        let name = match function.code.as_ref().filter(|_| function.is_duplicate) {
            Some(code) => with_address(&function.name, code.start),
            None => function.name.clone(),
        };
        Self { name, ..Self::new(&function.name, owner) }
    }

    pub(super) fn of_user(function: &UserFunction) -> Self {
        let owner = TargetOwner::File(function.file_name.clone());
        Self { name: function.name.clone(), ..Self::new(&function.shared_name, owner) }
    }

    /// The label as `NAME-OWNER`, like perf's `COMM-TID`, because perf's CSV has no quoting.
    pub fn brief(&self) -> String {
        let Self { name, owner, .. } = self;
        match owner {
            TargetOwner::Program(id) => format!("{name}-{id}"),
            TargetOwner::Kernel => format!("{name}-kernel"),
            TargetOwner::Module(owner) | TargetOwner::File(owner) => format!("{name}-{owner}"),
        }
    }
}

/// Formats `NAME@0xADDRESS`, which tells apart functions of one name. `-k` and `-u` accept it.
pub(super) fn with_address(name: &str, address: Address) -> String {
    format!("{name}@{:#x}", address.0)
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, owner, .. } = self;
        match owner {
            TargetOwner::Program(id) => write!(f, "{name} (prog {id})"),
            TargetOwner::Kernel => write!(f, "{name} (kernel)"),
            TargetOwner::Module(module) => write!(f, "{name} (module {module})"),
            TargetOwner::File(file) => write!(f, "{name} ({file})"),
        }
    }
}
