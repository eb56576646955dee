//! Where the kernel and its modules are.

use std::{fs, ops::Range, path::Path};

use hashbrown::HashMap;
use nix::{libc, sys::utsname::uname};

use crate::{
    record::encode::{Mapping, Record},
    symbol::{BuildId, FileId, KERNEL_NAME, kallsyms::Line, module_name},
};

pub struct Kernel {
    pub kallsyms: String,
    pub build_id: Option<BuildId>,
    /// The symbol at which it starts, and its addresses. Nothing if they are hidden.
    extent: Option<(String, Range<u64>)>,
}

impl Kernel {
    pub fn of_host() -> Self {
        let kallsyms = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        Self { extent: extent(&kallsyms), build_id: BuildId::of_running_kernel(), kallsyms }
    }

    pub fn is_hidden(&self) -> bool {
        self.extent.is_none()
    }

    pub fn describe(&self) -> Vec<Record> {
        // Zeros are how a recording tells that the addresses were hidden.
        let (anchor, range) = self.extent.clone().unwrap_or(("_text".into(), 0..0));
        let name = format!("{KERNEL_NAME}{anchor}");
        let own =
            Mapping { file_offset: range.start, ..mapping(&name, range, self.build_id.clone()) };
        let listed = fs::read_to_string("/proc/modules").unwrap_or_default();
        let paths = module_paths().unwrap_or_default();
        let modules = modules(&listed).into_iter().map(|(name, range)| {
            let id = BuildId::of_loaded_module(name);
            mapping(paths.get(name).unwrap_or(&format!("[{name}]")), range, id)
        });
        [own].into_iter().chain(modules).map(|mapping| mapping.record()).collect()
    }
}

fn mapping(name: &str, range: Range<u64>, build_id: Option<BuildId>) -> Mapping {
    Mapping {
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

/// To its last symbol, so that its variables are within it where kallsyms lists them.
fn extent(kallsyms: &str) -> Option<(String, Range<u64>)> {
    let first = kallsyms
        .lines()
        .filter_map(Line::parse)
        .find(|it| matches!(it.name, "_text" | "_stext"))?;
    let last = kallsyms.lines().rev().filter_map(Line::parse).find(|it| it.owner.is_none())?;
    Some((first.name.into(), first.address?.0..last.address?.0))
}

/// Of `/proc/modules`, by address. A size counts the module's data too, which may lie elsewhere.
fn modules(listed: &str) -> Vec<(&str, Range<u64>)> {
    let mut modules: Vec<_> = (listed.lines())
        .filter_map(|line| {
            let mut fields = line.split(' ');
            let (name, size) = (fields.next()?, fields.next()?.parse::<u64>().ok()?);
            let start = u64::from_str_radix(fields.nth(3)?.strip_prefix("0x")?, 16).ok()?;
            (start != 0).then_some((name, start..start.saturating_add(size)))
        })
        .collect();
    modules.sort_by_key(|(_, range)| range.start);
    for index in 1..modules.len() {
        modules[index - 1].1.end = modules[index - 1].1.end.min(modules[index].1.start);
    }
    modules
}

/// By the names that the kernel gives them.
fn module_paths() -> Option<HashMap<String, String>> {
    let directory = Path::new("/lib/modules").join(uname().ok()?.release());
    let listed = fs::read_to_string(directory.join("modules.dep")).ok()?;
    let entry = |line: &str| {
        let path = directory.join(line.split_once(':')?.0);
        Some((module_name(&path), path.to_str()?.to_owned()))
    };
    Some(listed.lines().filter_map(entry).collect())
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

    #[test]
    fn a_module_ends_before_the_next() {
        let listed = "nft 4096 0 - Live 0x3000 (OE)\nxfs 16384 1 nft, Live 0x1000\n\
                      hidden 4096 0 - Live 0x0000000000000000\n";
        assert_eq!(modules(listed), [("xfs", 0x1000..0x3000), ("nft", 0x3000..0x4000)]);
    }
}
