//! The bounds of functions according to `.eh_frame`, which stripping leaves in place.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};

use super::{file::ElfFile, range_of};
use crate::base::Address;

/// The address range of each FDE, sorted. Damaged entries are left out.
pub fn extents(file: &ElfFile) -> Vec<Range<Address>> {
    let (Some(range), Some(data)) =
        (file.section_range(".eh_frame"), file.section_data(".eh_frame"))
    else {
        return Vec::new();
    };
    let section = EhFrame::new(&data, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(range.start.0);
    let (mut entries, mut extents) = (section.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
            && fde.len() > 0
        {
            extents.push(range_of(fde.initial_address(), fde.len()));
        }
    }
    extents.sort_unstable_by_key(|extent| extent.start);
    extents
}
