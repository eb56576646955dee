//! Finds the code of a source line, from DWARF's line table.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use gimli::{ColumnType, UnitRef};

use super::dwarf_file::{Dwarf, DwarfSlice};
use crate::base::Address;

/// Where statements begin, in the source files whose paths end alike.
#[derive(Default)]
pub struct Statements {
    /// By file and line: each address, with its column.
    pub starts: BTreeMap<PathBuf, BTreeMap<u64, BTreeSet<(Address, ColumnType)>>>,
}

impl Statements {
    pub fn read(dwarf: &Dwarf<'_>, ending: &Path) -> gimli::Result<Self> {
        let (mut found, mut headers) = (Self::default(), dwarf.units());
        while let Some(header) = headers.next()? {
            found.read_unit(dwarf.unit(header)?.unit_ref(dwarf), ending)?;
        }
        Ok(found)
    }

    fn read_unit(&mut self, unit: UnitRef<'_, DwarfSlice<'_>>, ending: &Path) -> gimli::Result<()> {
        let Some(program) = unit.line_program.clone() else { return Ok(()) };
        let (header, mut files) = (program.header(), BTreeMap::new());
        let path = |bytes: DwarfSlice<'_>| PathBuf::from(OsStr::from_bytes(bytes.slice()));
        for index in 0..=header.file_names().len() as u64 {
            let Some(file) = header.file(index) else { continue };
            let mut whole = unit.comp_dir.map(path).unwrap_or_default();
            for part in file.directory(header).into_iter().chain([file.path_name()]) {
                whole.push(unit.attr_string(part).map(path).unwrap_or_default());
            }
            files.extend(
                Some(normal(&whole)).filter(|it| it.ends_with(ending)).map(|it| (index, it)),
            );
        }
        let (mut rows, mut previous, mut is_discarded) = (program.rows(), None, None);
        while !files.is_empty()
            && let Some((_, row)) = rows.next_row()?
        {
            // The linker puts the code that it has discarded at address 0.
            let is_left_out = *is_discarded.get_or_insert(row.address() <= 1);
            let place = (row.file_index(), row.line());
            if row.end_sequence() {
                (previous, is_discarded) = (None, None);
            } else if row.is_stmt()
                && previous.replace(place) != Some(place)
                && !is_left_out
                && let Some((file, line)) = files.get(&place.0).zip(place.1)
            {
                let lines = self.starts.entry(file.clone()).or_default();
                lines.entry(line.get()).or_default().insert((Address(row.address()), row.column()));
            }
        }
        Ok(())
    }
}

/// The path without `.` and `..`, as far as its text tells.
pub fn normal(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, part| {
        match part.as_os_str().as_bytes() {
            b"." => {}
            b".." => _ = normal.pop(),
            _ => normal.push(part),
        }
        normal
    })
}
