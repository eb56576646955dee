//! Tells a target from the one that takes its name later, without keeping either loaded.

use std::{fs, os::unix::fs::MetadataExt};

use super::{KernelFunction, TargetKind, UserFunction};
use crate::{
    base::{Address, ProgramId},
    symbol::RealInode,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TargetVersion {
    Program {
        id: ProgramId,
        function: String,
    },
    Kernel {
        name: String,
        start: Option<Address>,
        /// A module can come back at its old address, but sysfs gives it a new inode.
        module: Option<u64>,
    },
    User {
        file: RealInode,
        start: Address,
        /// A checksum of the function's code, because a file can be overwritten in place.
        checksum: u32,
    },
    Span {
        points: Vec<(String, bool)>,
        /// The versions of the functions and files that have the points.
        of_code: Vec<Self>,
    },
}

impl TargetKind {
    /// The target's version, from the current state of its module or file.
    pub fn version(&self) -> TargetVersion {
        match self {
            Self::Program(program) => {
                TargetVersion::Program { id: program.info.id, function: program.label.name.clone() }
            }
            Self::Kernel(function) => TargetVersion::of_kernel(function),
            Self::User(function) => TargetVersion::of_user(function),
            Self::Span(span) => TargetVersion::Span {
                points: span.key(),
                of_code: (span.functions().map(TargetVersion::of_kernel))
                    .chain(span.user.iter().map(TargetVersion::of_user))
                    .collect(),
            },
        }
    }
}

impl TargetVersion {
    fn of_kernel(function: &KernelFunction) -> Self {
        Self::Kernel {
            name: function.name.clone(),
            start: function.code.as_ref().map(|code| code.start),
            module: (function.module.as_ref())
                .and_then(|name| Some(fs::metadata(format!("/sys/module/{name}")).ok()?.ino())),
        }
    }

    fn of_user(function: &UserFunction) -> Self {
        let (file, start) = (function.binary.real_inode(), function.start);
        Self::User { file, start, checksum: function.checksum() }
    }
}
