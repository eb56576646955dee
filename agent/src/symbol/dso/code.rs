//! Reads the machine code of a function.

use std::{fs::File, os::unix::fs::FileExt, path::Path, time::SystemTime};

use object::{LittleEndian, elf, read::elf::FileHeader};

use super::{Dso, DsoLoader, RecordingHost, wanted::RequiredBuild};
use crate::{base::Process, disassembly::Architecture, symbol::elf::file::ElfFile};

const LONGEST_FUNCTION: u64 = 1 << 20;

pub struct MachineCode {
    pub architecture: Architecture,
    pub bytes: Vec<u8>,
    /// When its file was written.
    pub modified: Option<SystemTime>,
    /// False for a module's file, whose branches to other sections are filled in when it is loaded.
    pub is_linked: bool,
}

impl MachineCode {
    pub(super) fn of(file: &ElfFile, bytes: Vec<u8>) -> Option<Self> {
        let architecture = match file.header.e_machine(LittleEndian) {
            elf::EM_AARCH64 => Architecture::Arm64,
            elf::EM_X86_64 => Architecture::X86_64,
            _ => return None,
        };
        Some(Self { architecture, bytes, modified: file.modified, is_linked: true })
    }

    /// Code that lay in memory, and in no file.
    pub fn of_memory(architecture: Architecture, bytes: Vec<u8>) -> Self {
        Self { architecture, bytes, modified: None, is_linked: true }
    }

    /// Reads the memory of a running process, which takes the right to trace it.
    pub(in crate::symbol) fn of_process(process: Process, address: u64, size: u64) -> Option<Self> {
        let memory = File::open(format!("/proc/{process}/mem")).ok()?;
        let mut bytes = vec![0; size as usize];
        memory.read_exact_at(&mut bytes, address).ok()?;
        let is_arm = cfg!(target_arch = "aarch64");
        Some(Self::of_memory(
            if is_arm { Architecture::Arm64 } else { Architecture::X86_64 },
            bytes,
        ))
    }

    /// Reads the memory of the running kernel, which takes root.
    pub(in crate::symbol) fn of_running_kernel(address: u64, size: u64) -> Option<Self> {
        let path = Path::new("/proc/kcore");
        let core = ElfFile::parse(File::open(path).ok()?, path).ok()?;
        Self::of(&core, core.loaded(address, size)?)
    }
}

impl DsoLoader {
    /// `None` if the code cannot be found, or is longer than any function should be.
    pub fn code(
        &self,
        dso: &Dso,
        host: &RecordingHost,
        place: u64,
        size: u64,
    ) -> Option<MachineCode> {
        (size <= LONGEST_FUNCTION).then_some(())?;
        let wanted = |build_id| RequiredBuild { build_id: Option::as_ref(build_id), host };
        let parts = match dso {
            Dso::File { path, build_id } => {
                self.file_parts(path, wanted(build_id), |_| Ok(())).ok()?
            }
            Dso::Vdso { build_id } => self.vdso_parts(wanted(build_id), |_| Ok(())),
            Dso::Kernel { build_id, anchor } => {
                return self.kernel_code(anchor.as_ref(), wanted(build_id), place, size);
            }
            Dso::Module { path, build_id, start, .. } => {
                return self.module_code((path, *start), wanted(build_id), place, size);
            }
            Dso::Jit(_) | Dso::Ksymbol { .. } => return None,
        };
        let file = parts.code?;
        MachineCode::of(&file, file.bytes(place, size)?)
    }
}
