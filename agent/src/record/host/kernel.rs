//! Where the kernel and its modules are.

use std::{fs, ops::Range};

use nix::libc;

use crate::{
    base::FileId,
    record::encode::{Mmap2, PerfRecord},
    symbol::{BuildId, KERNEL_NAME, LoadedModule, kallsyms::KallsymsLine},
};

pub struct KernelImage {
    pub kallsyms: String,
    pub build_id: Option<BuildId>,
    /// The kernel's start symbol and address range. `None` if addresses are hidden.
    extent: Option<(String, Range<u64>)>,
}

impl KernelImage {
    pub fn of_host() -> Self {
        let kallsyms = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        Self { extent: extent(&kallsyms), build_id: BuildId::of_running_kernel(), kallsyms }
    }

    pub fn is_hidden(&self) -> bool {
        self.extent.is_none()
    }

    pub fn describe(&self) -> Vec<PerfRecord> {
        // Zeros are how a recording tells that the addresses were hidden.
        let (anchor, range) = self.extent.clone().unwrap_or(("_text".into(), 0..0));
        let name = format!("{KERNEL_NAME}{anchor}");
        let own =
            Mmap2 { file_offset: range.start, ..mapping(&name, range, self.build_id.clone()) };
        let modules =
            LoadedModule::all().into_iter().map(|it| mapping(&it.path, it.range, it.build_id));
        [own].into_iter().chain(modules).map(|mapping| mapping.record()).collect()
    }
}

fn mapping(name: &str, range: Range<u64>, build_id: Option<BuildId>) -> Mmap2 {
    Mmap2 {
        task: None,
        range,
        file_offset: 0,
        file: FileId::default(),
        build_id,
        protection: libc::PROT_READ | libc::PROT_EXEC,
        flags: 0,
        name: name.as_bytes().into(),
    }
}

/// The range ends at the kernel's last symbol, so that it covers the variables that kallsyms lists.
fn extent(kallsyms: &str) -> Option<(String, Range<u64>)> {
    let first = kallsyms
        .lines()
        .filter_map(KallsymsLine::parse)
        .find(|it| matches!(it.name, "_text" | "_stext"))?;
    let last =
        kallsyms.lines().rev().filter_map(KallsymsLine::parse).find(|it| it.owner.is_none())?;
    Some((first.name.into(), first.address?.0..last.address?.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_ends_at_its_own_last_symbol() {
        let kallsyms = "ffff800080010000 T _stext\nffff800082000000 B _end\n\
                        ffff800083000000 t bpf_prog_3b185187f1855c4c_lb\t[bpf]\n";
        let range = 0xffff_8000_8001_0000..0xffff_8000_8200_0000;
        assert_eq!(extent(kallsyms), Some(("_stext".into(), range)));
        assert_eq!(extent("0000000000000000 T _stext\n"), None);
    }
}
