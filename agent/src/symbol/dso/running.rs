//! This host and its kernel, in the terms of a recording.

use std::{
    fs::{self, File},
    io::{BufRead, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    process,
    sync::LazyLock,
};

use hashbrown::HashMap;
use nix::sys::{
    memfd::{MFdFlags, memfd_create},
    utsname::uname,
};
use object::{LittleEndian, read::elf::NoteIterator};

use super::{BuildId, Dso, RecordingHost, VDSO_NAME, identity::module_name};
use crate::{
    base::{Address, Process},
    symbol::{
        MappingFilter, ProcMaps,
        elf::{file::ElfFile, sections},
        kallsyms::{self, KallsymsLine},
    },
};

const ANCHOR: &str = "_stext";
const NOTE_ALIGNMENT: u64 = 4;

impl RecordingHost {
    pub fn running() -> Self {
        let Ok(own) = uname() else { return Self::default() };
        let [architecture, name, release] = [own.machine(), own.nodename(), own.release()]
            .map(|field| Some(field.to_string_lossy().into_owned()));
        Self { architecture, name, release }
    }

    /// The build id of this host's vDSO, if the recording was made under the kernel that runs here.
    /// Newer perf records none for it. `kernel` is the recorded kernel's build id.
    pub fn running_vdso_id(&self, kernel: Option<&BuildId>) -> Option<BuildId> {
        static OWN: LazyLock<(RecordingHost, Option<BuildId>, Option<BuildId>)> =
            LazyLock::new(|| {
                let vdso = running_vdso().and_then(|image| BuildId::of_image(&image));
                (RecordingHost::running(), BuildId::of_running_kernel(), vdso)
            });
        let (own, own_kernel, vdso) = &*OWN;
        let is_running = match kernel.zip(own_kernel.as_ref()) {
            Some((recorded, running)) => recorded.matches(running.bytes()),
            None => self.name.is_some() && (&self.name, &self.release) == (&own.name, &own.release),
        };
        vdso.clone().filter(|_| is_running)
    }
}

impl Dso {
    pub fn running_kernel() -> Self {
        let anchor = running_address(ANCHOR).map(|address| (ANCHOR.to_owned(), address));
        Self::Kernel { build_id: BuildId::of_running_kernel(), anchor }
    }
}

/// Reads kallsyms only up to `anchor`, which comes early. The kernel is slow to list it all.
pub(super) fn running_address(anchor: &str) -> Option<Address> {
    let mut lines = kallsyms::open_host().ok()?.lines().map_while(Result::ok);
    lines.find_map(|text| {
        KallsymsLine::parse(&text)
            .filter(|line| line.name == anchor)
            .map(|line| line.address.unwrap_or(Address(0)))
    })
}

impl BuildId {
    pub fn of_running_kernel() -> Option<Self> {
        Self::of_notes("/sys/kernel/notes")
    }

    fn of_loaded_module(name: &str) -> Option<Self> {
        Self::of_notes(&format!("/sys/module/{name}/notes/.note.gnu.build-id"))
    }

    /// Reads the build id from a file of bare ELF notes.
    fn of_notes(path: &str) -> Option<Self> {
        let notes = fs::read(path).ok()?;
        let notes = NoteIterator::new(LittleEndian, NOTE_ALIGNMENT, &notes).ok()?;
        Self::new(sections::build_id_among(notes)?)
    }
}

/// The image of the vDSO that this kernel gives its 64-bit processes.
pub fn running_vdso() -> Option<Vec<u8>> {
    let maps = ProcMaps::of(Process(process::id())).ok()?;
    let range =
        maps.lines(MappingFilter::Code).find(|line| line.name == VDSO_NAME.as_bytes())?.range;
    let mut image = vec![0; (range.end.0 - range.start.0) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, range.start.0).ok()?;
    Some(image)
}

pub(super) fn open_running_vdso() -> Option<ElfFile> {
    let mut copy = File::from(memfd_create(c"vdso", MFdFlags::MFD_CLOEXEC).ok()?);
    copy.write_all(&running_vdso()?).ok()?;
    ElfFile::parse(copy, Path::new(VDSO_NAME)).ok()
}

/// Whether a vDSO at `start` is the image of [`running_vdso`]. A 32-bit process has another.
pub fn has_running_vdso(start: Address) -> bool {
    start.0 > u32::MAX.into()
}

pub struct LoadedModule {
    pub name: String,
    /// The path of its file, or `[NAME]` if that is not known.
    pub path: String,
    pub range: Range<u64>,
    pub build_id: Option<BuildId>,
}

impl LoadedModule {
    pub fn all() -> Vec<Self> {
        let listed = fs::read_to_string("/proc/modules").unwrap_or_default();
        let mut paths = module_paths().unwrap_or_default();
        let describe = |(name, range): (&str, _)| Self {
            name: name.to_owned(),
            path: paths.remove(name).unwrap_or_else(|| format!("[{name}]")),
            range,
            build_id: BuildId::of_loaded_module(name),
        };
        modules(&listed).into_iter().map(describe).collect()
    }

    pub fn into_dso(self) -> Dso {
        let Self { path, range, build_id, .. } = self;
        Dso::Module { path: path.into(), build_id, start: Address(range.start), kernel: None }
    }
}

/// Parses `/proc/modules`, and sorts by address. A range is cut at the next module, since a size
/// counts the module's data too, which may lie elsewhere.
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

/// The paths in `modules.dep`, by the kernel's name for each module.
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
    fn a_module_ends_before_the_next() {
        let listed = "nft 4096 0 - Live 0x3000 (OE)\nxfs 16384 1 nft, Live 0x1000\n\
                      hidden 4096 0 - Live 0x0000000000000000\n";
        assert_eq!(modules(listed), [("xfs", 0x1000..0x3000), ("nft", 0x3000..0x4000)]);
    }
}
