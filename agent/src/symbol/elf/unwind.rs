//! The entries of `.eh_frame`, which stripping leaves in place.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian,
    UnwindSection, Vendor,
};

use super::{file::ElfFile, range_of};
use crate::base::Address;

type UnwindBytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Default)]
pub struct UnwindData {
    data: Vec<u8>,
    pub bases: BaseAddresses,
}

impl UnwindData {
    pub fn of(file: &ElfFile) -> Self {
        let found = file.section_range(".eh_frame").zip(file.section_data(".eh_frame"));
        found.map_or_else(Self::default, |(range, data)| Self {
            data,
            bases: BaseAddresses::default().set_eh_frame(range.start.0),
        })
    }

    pub fn section(&self) -> EhFrame<UnwindBytes<'_>> {
        let mut section = EhFrame::new(&self.data, LittleEndian);
        section.set_vendor(if cfg!(target_arch = "aarch64") {
            Vendor::AArch64
        } else {
            Vendor::Default
        });
        section
    }

    /// What `take` makes of each FDE and its address range, sorted by that. Damaged ones are left out.
    pub fn entries<T>(
        &self,
        take: impl Fn(&FrameDescriptionEntry<UnwindBytes<'_>>) -> T,
    ) -> Vec<(Range<Address>, T)> {
        let section = self.section();
        let (mut entries, mut found) = (section.entries(&self.bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
                && fde.len() > 0
            {
                found.push((range_of(fde.initial_address(), fde.len()), take(&fde)));
            }
        }
        found.sort_unstable_by_key(|(extent, _)| extent.start);
        found
    }
}

/// The address range of each FDE, sorted.
pub fn extents(file: &ElfFile) -> Vec<Range<Address>> {
    UnwindData::of(file).entries(|_| ()).into_iter().map(|(extent, ())| extent).collect()
}
