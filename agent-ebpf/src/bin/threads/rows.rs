//! The maps of `--by caller`.

use agent_common::threads::{NewRow, RowKey, ThreadTotals};
use aya_ebpf::{
    bindings::{BPF_NOEXIST, BPF_RB_NO_WAKEUP},
    btf_maps::{HashMap, RingBuf},
    helpers::generated::bpf_map_update_elem,
    macros::btf_map,
};

use crate::{kernel::erased, windows};

/// The value of a new row.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.blank")]
static BLANK: [u8; size_of::<ThreadTotals>()] = [0; _];

/// The agent sizes both, and cuts the values short as it does the targets' totals.
#[btf_map]
static ROWS: HashMap<RowKey, ThreadTotals, 1> = HashMap::new();
#[btf_map]
static NEW_ROWS: RingBuf<(), 4096> = RingBuf::new();

#[inline(always)]
pub fn find(key: &RowKey) -> Option<&'static ThreadTotals> {
    // SAFETY: the agent removes a row only after its process has ended.
    unsafe { ROWS.get(key) }
}

#[inline(always)]
pub fn add(key: &RowKey) -> Option<&'static ThreadTotals> {
    // A probe that has interrupted this one may have added it, and counted a call there.
    let flags = BPF_NOEXIST.into();
    // SAFETY: the key is the map's, and `BLANK` is as long as any value.
    if unsafe { bpf_map_update_elem(erased(&ROWS), erased(key), erased(&BLANK), flags) } == 0 {
        let new = NewRow { key: *key, time: windows::now() };
        // If the ring is full, the agent still finds the row, only later.
        let _ = NEW_ROWS.output_untyped::<NewRow>(&new, BPF_RB_NO_WAKEUP.into());
    }
    find(key)
}
