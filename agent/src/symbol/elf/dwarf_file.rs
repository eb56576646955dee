//! Loads a file's DWARF, with its dwz supplement and the units that were split off.

use std::{
    cell::OnceCell,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use gimli::{DwarfPackage, DwoId, EndianSlice, LittleEndian, SectionId};
use typed_arena::Arena;

use super::{debug_file, file::ElfFile};
use crate::symbol::Unknown;

const NEEDED: [SectionId; 12] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
    SectionId::DebugTuIndex,
];
/// A package's index gives each unit a share of these too, and is refused if one is absent.
const INDEXED: [SectionId; 5] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugTypes,
];
/// The limit on the `NEEDED` sections together, unpacked. A distribution's kernel has a quarter.
const MOST_BYTES: u64 = 2 << 30;

pub type DwarfSlice<'a> = EndianSlice<'a, LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<DwarfSlice<'a>>;

/// Holds the sections of all the files that have been read.
pub struct DwarfFile {
    file: ElfFile,
    sections: Arena<Vec<u8>>,
}

/// Finds the units that `-gsplit-dwarf` has put in other files.
pub struct SplitUnits<'a> {
    owner: &'a DwarfFile,
    package: OnceCell<Option<DwarfPackage<DwarfSlice<'a>>>>,
}

impl DwarfFile {
    pub fn of(file: &ElfFile) -> Result<Self, Unknown> {
        file.sections.stored(SectionId::DebugInfo.name()).ok_or(Unknown::NoDebugInfo)?;
        Ok(Self { file: file.try_clone().or(Err(Unknown::Unreadable))?, sections: Arena::new() })
    }

    /// The size of the largest section that would be read.
    pub fn largest_section(&self) -> u64 {
        NEEDED.iter().filter_map(|id| self.file.section_size(id.name())).max().unwrap_or(0)
    }

    /// `edit` is given each section of the file itself, and returns `None` if it fails.
    pub fn read(
        &self,
        edit: impl Fn(SectionId, &mut [u8]) -> Option<()>,
    ) -> Result<Dwarf<'_>, Unknown> {
        let mut dwarf = Dwarf::load(self.loader(&self.file, |id| Some(id.name()), edit)?)?;
        if let Some(supplement) = debug_file::supplement(&self.file) {
            dwarf.load_sup(self.loader(&supplement, |id| Some(id.name()), |_, _| Some(()))?)?;
        }
        Ok(dwarf)
    }

    pub fn split_units(&self) -> SplitUnits<'_> {
        SplitUnits { owner: self, package: OnceCell::new() }
    }

    fn loader<'a>(
        &'a self,
        file: &ElfFile,
        name_of: fn(SectionId) -> Option<&'static str>,
        edit: impl Fn(SectionId, &mut [u8]) -> Option<()>,
    ) -> Result<impl FnMut(SectionId) -> Result<DwarfSlice<'a>, Unknown>, Unknown> {
        let is_package = file.sections.stored(SectionId::DebugCuIndex.name()).is_some();
        let is_read = move |id| NEEDED.contains(&id) || is_package && INDEXED.contains(&id);
        let name =
            move |id| name_of(id).filter(|it| is_read(id) && file.sections.stored(it).is_some());
        let sizes = NEEDED.into_iter().chain(INDEXED).filter_map(|id| file.section_size(name(id)?));
        if sizes.fold(0, u64::saturating_add) > MOST_BYTES {
            return Err(Unknown::TooLarge);
        }
        Ok(move |id| {
            let Some(name) = name(id) else { return Ok(DwarfSlice::new(&[], LittleEndian)) };
            let mut bytes = file.section_data(name).ok_or(Unknown::Damaged)?;
            edit(id, &mut bytes).ok_or(Unknown::Damaged)?;
            Ok(DwarfSlice::new(self.sections.alloc(bytes), LittleEndian))
        })
    }
}

impl<'a> SplitUnits<'a> {
    /// The unit `id`, from the program's `.dwp` or else from the `.dwo` that the compiler wrote as
    /// `name` in `folder`. A file of another build has another id, and is passed over.
    pub fn load(
        &self,
        parent: &Dwarf<'a>,
        id: DwoId,
        [folder, name]: [Option<DwarfSlice<'a>>; 2],
    ) -> Option<Arc<Dwarf<'a>>> {
        let DwarfFile { file, .. } = self.owner;
        let package = self.package.get_or_init(|| {
            let paths = [file.path.with_added_extension("dwp"), file.path.with_extension("dwp")];
            let found = debug_file::open_any(file, &paths).next()?;
            let mut load = self.owner.loader(&found, SectionId::dwo_name, |_, _| Some(())).ok()?;
            let empty = DwarfSlice::new(&[], LittleEndian);
            DwarfPackage::load(|id| Ok::<_, gimli::Error>(load(id).unwrap_or(empty)), empty).ok()
        });
        if let Some(unit) = package.as_ref().and_then(|it| it.find_cu(id, parent).ok()?) {
            return Some(unit.into());
        }
        let path = |it: DwarfSlice<'_>| PathBuf::from(OsStr::from_bytes(it.slice()));
        let (folder, name) = (folder.map(path).unwrap_or_default(), path(name?));
        let paths = [&*folder.join(&name), &name, Path::new(name.file_name()?)]
            .map(|it| debug_file::beside(file, it));
        debug_file::open_any(file, &paths).find_map(|found| {
            let mut dwarf =
                Dwarf::load(self.owner.loader(&found, SectionId::dwo_name, |_, _| Some(())).ok()?)
                    .ok()?;
            dwarf.make_dwo(parent);
            let has_id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id == Some(id);
            has_id.then(|| dwarf.into())
        })
    }
}
