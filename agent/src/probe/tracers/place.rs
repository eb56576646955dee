//! Tells whether a link is on a target's code.

use std::{
    ffi::OsStr,
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use crate::{
    base::{Address, FileId},
    symbol::without_deleted_mark,
    sys::bpf::LinkTarget,
    targets::{KernelFunction, Program, Span, TargetKind, UserFunction},
};

/// A target's code, in the terms in which the kernel describes links.
#[derive(PartialEq, Eq)]
pub enum LinkPoint {
    Program(Option<Typed>),
    Kernel {
        typed: Option<Typed>,
        /// Empty if the kernel hides addresses.
        code: Vec<Range<Address>>,
        names: Vec<String>,
    },
    User {
        file: FileId,
        path: PathBuf,
        offsets: Vec<Range<u64>>,
    },
}

/// A function as a trampoline knows it.
#[derive(PartialEq, Eq)]
pub struct Typed {
    /// The id of its program, or of the kernel's or a module's BTF.
    object: u32,
    type_id: u32,
}

impl LinkPoint {
    pub fn of(code: &TargetKind) -> Self {
        match code {
            TargetKind::Program(program) => Self::Program(Typed::in_program(program)),
            TargetKind::Kernel(function) => Self::Kernel {
                typed: Typed::in_kernel(function),
                code: code.own(),
                names: function.aliases.clone(),
            },
            TargetKind::User(function) | TargetKind::Span(Span { user: Some(function), .. }) => {
                Self::in_file(function)
            }
            TargetKind::Span(span) => match span.functions().next() {
                Some(function) => Self::of(&TargetKind::Kernel(function.clone())),
                None => Self::Program(None),
            },
        }
    }

    fn in_file(function: &UserFunction) -> Self {
        let binary = &function.binary;
        let code =
            function.implementations().flat_map(|UserFunction { start, own_code, .. }| {
                // All that is known of a function without bounds is where it starts.
                own_code
                    .iter()
                    .cloned()
                    .chain(own_code.is_empty().then_some(*start..Address(start.0 + 1)))
            });
        let offsets = code.filter_map(|code| {
            let offset = binary.offset_of(code.start)?;
            Some(offset..offset + (code.end.0 - code.start.0))
        });
        Self::User {
            file: binary.identity(),
            path: binary.path().into(),
            offsets: offsets.collect(),
        }
    }

    pub fn has(&self, link: &LinkTarget) -> bool {
        match link {
            &LinkTarget::Trampoline { object, type_id } => {
                let target = Some(Typed { object, type_id });
                matches!(self, Self::Program(typed) | Self::Kernel { typed, .. } if *typed == target)
            }
            LinkTarget::Kprobes { addresses, symbol } => {
                let symbol = symbol.as_deref().and_then(OsStr::to_str);
                addresses.iter().any(|&address| self.has_kprobe(Address(address), symbol))
            }
            LinkTarget::Uprobes { path, offsets } => self.has_uprobe(path.as_deref(), offsets),
            LinkTarget::Other => false,
        }
    }

    /// `symbol` is `NAME` or `MODULE:NAME`, and decides only where an address is unknown.
    fn has_kprobe(&self, address: Address, symbol: Option<&str>) -> bool {
        let Self::Kernel { code, names, .. } = self else { return false };
        if code.is_empty() || address == Address(0) {
            let symbol = symbol.and_then(|symbol| symbol.rsplit(':').next());
            names.iter().any(|name| symbol == Some(name))
        } else {
            code.iter().any(|code| code.contains(&address))
        }
    }

    fn has_uprobe(&self, probed_path: Option<&Path>, probed: &[u64]) -> bool {
        let (Self::User { file, path, offsets }, Some(probed_path)) = (self, probed_path) else {
            return false;
        };
        // An event keeps the path as its owner gave it, and such paths mean another file to us.
        let is_owners_own = probed_path.is_relative() || probed_path.starts_with("/proc/self");
        // A file that is deleted or in another mount namespace can be told only by its path.
        let is_same_file = || {
            without_deleted_mark(probed_path) == path
                || fs::metadata(probed_path).is_ok_and(|found| FileId::of(&found) == *file)
        };
        let is_inside = |offset| offsets.iter().any(|code| code.contains(offset));
        !is_owners_own && probed.iter().any(is_inside) && is_same_file()
    }
}

impl Typed {
    fn in_program(program: &Program) -> Option<Self> {
        Some(Self { object: program.info.id.0, type_id: program.function()?.type_id })
    }

    fn in_kernel(function: &KernelFunction) -> Option<Self> {
        let btf = function.btf.as_ref()?;
        Some(Self { object: btf.object_id()?, type_id: btf.type_id })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kprobe_is_told_by_its_address_or_else_by_its_name() {
        let place = |code: Option<_>| LinkPoint::Kernel {
            typed: None,
            code: Vec::from_iter(code),
            names: vec!["display".into(), "show".into()],
        };
        let (shown, hidden) = (place(Some(Address(0x100)..Address(0x140))), place(None));
        assert!(shown.has_kprobe(Address(0x104), Some("alias")));
        assert!(!shown.has_kprobe(Address(0x140), Some("show")));
        assert!(hidden.has_kprobe(Address(0), Some("veth:show")));
        assert!(!hidden.has_kprobe(Address(0), Some("show_all")));
        assert!(!hidden.has_kprobe(Address(0), None));
    }

    #[test]
    fn a_uprobe_is_told_by_its_offset_and_any_name_of_its_file() {
        let folder = tempfile::tempdir().unwrap();
        let [path, alias, other] = ["a", "b", "c"].map(|name| folder.path().join(name));
        fs::write(&path, "").and(fs::write(&other, "")).and(fs::hard_link(&path, &alias)).unwrap();
        let file = FileId::of(&fs::metadata(&path).unwrap());
        let offsets = Vec::from_iter(Some(0x10..0x20));
        let place = LinkPoint::User { file, path: path.clone(), offsets };
        assert!(place.has_uprobe(Some(&alias), &[0x8, 0x1c]));
        assert!(place.has_uprobe(Some(&folder.path().join("a (deleted)")), &[0x10]));
        assert!(!place.has_uprobe(Some(&path), &[0x20]));
        assert!(!place.has_uprobe(Some(&other), &[0x10]));
        assert!(!place.has_uprobe(
            Some(&Path::new("/proc/self/root").join(path.strip_prefix("/").unwrap())),
            &[0x10]
        ));
    }
}
