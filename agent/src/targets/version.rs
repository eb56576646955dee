//! Tells a target from the one that takes its name later, without keeping either loaded.

use std::{fs, os::unix::fs::MetadataExt};

use super::TargetKind;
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
}

impl TargetKind {
    /// The target's version, from the current state of its module or file.
    pub fn version(&self) -> TargetVersion {
        match self {
            Self::Program(program) => {
                TargetVersion::Program { id: program.info.id, function: program.label.name.clone() }
            }
            Self::Kernel(function) => TargetVersion::Kernel {
                name: function.name.clone(),
                start: function.code.as_ref().map(|code| code.start),
                module: (function.module.as_ref())
                    .and_then(|name| Some(fs::metadata(format!("/sys/module/{name}")).ok()?.ino())),
            },
            Self::User(function) => TargetVersion::User {
                file: function.binary.real_inode(),
                start: function.start,
                checksum: function.checksum(),
            },
        }
    }
}
