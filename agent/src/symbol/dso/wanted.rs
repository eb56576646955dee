//! Checks that a file is the build that a recording names.

use std::path::Path;

use object::{LittleEndian, read::elf::FileHeader};

use super::{build_id::BuildId, identity::RecordingHost};
use crate::symbol::{Unknown, elf::file::ElfFile, open};

/// The build id and architecture that a file must have for its symbols to be used.
#[derive(Clone, Copy)]
pub struct RequiredBuild<'a> {
    pub build_id: Option<&'a BuildId>,
    pub host: &'a RecordingHost,
}

impl RequiredBuild<'_> {
    pub fn open(&self, path: &Path) -> Result<ElfFile, Unknown> {
        self.check(open::elf(path)?)
    }

    pub fn check(&self, file: ElfFile) -> Result<ElfFile, Unknown> {
        let machine = file.header.e_machine(LittleEndian);
        match (self.build_id, &file.build_id) {
            (Some(recorded), Some(found)) if recorded.matches(found) => Ok(file),
            _ if self.host.machine().is_some_and(|recorded| recorded != machine) => {
                Err(Unknown::OtherArchitecture)
            }
            (Some(_), _) => Err(Unknown::OtherBuild),
            (None, _) => Ok(file),
        }
    }
}
