//! How a target is named in the output, and why probes may miss it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::ProgramId;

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
    SystemCall,
    Module(String),
    File(String),
    Span,
}

impl Label {
    pub fn new(name: impl Into<String>, owner: TargetOwner) -> Self {
        let name = name.into();
        Self { shared_name: name.clone(), name, owner }
    }

    /// The label as `NAME-OWNER`, like perf's `COMM-TID`, because perf's CSV has no quoting.
    pub fn brief(&self) -> String {
        let Self { name, owner, .. } = self;
        match owner {
            TargetOwner::Program(id) => format!("{name}-{id}"),
            TargetOwner::Kernel | TargetOwner::SystemCall => format!("{name}-kernel"),
            TargetOwner::Span => format!("{name}-span"),
            TargetOwner::Module(owner) | TargetOwner::File(owner) => format!("{name}-{owner}"),
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, owner, .. } = self;
        match owner {
            TargetOwner::Program(id) => write!(f, "{name} (prog {id})"),
            TargetOwner::Kernel | TargetOwner::SystemCall => write!(f, "{name} (kernel)"),
            TargetOwner::Span => write!(f, "{name} (span)"),
            TargetOwner::Module(module) => write!(f, "{name} (module {module})"),
            TargetOwner::File(file) => write!(f, "{name} ({file})"),
        }
    }
}

/// Why probes miss some or all of a program's runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BlindSpot {
    NoBtf,
    NotJitted,
    TailCalled,
}

impl fmt::Display for BlindSpot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoBtf => "it has no BTF, which probes need; load it from an object built with -g",
            Self::NotJitted => {
                "it is interpreted or offloaded; set net.core.bpf_jit_enable=1 and load it again"
            }
            Self::TailCalled => {
                "it is in a tail-call map, and a tail call jumps past the probes; \
                 the program that starts the chain is charged for those runs"
            }
        })
    }
}
