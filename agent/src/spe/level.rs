//! Finds a load's memory level from its record and the CPU's model.

use std::str::FromStr;

use super::{Events, Record};
use crate::base::Level;

impl Level {
    /// A load's level: from its data source if the CPU's table has that, else from the event bits.
    /// [`super::Kinds`] does the same without a branch, and is tested against this.
    pub fn of_load(record: &Record, table: Option<SourceTable>) -> Self {
        let by_source = table.zip(record.source).and_then(|(table, code)| table.level(code));
        by_source.unwrap_or_else(|| Self::proved_by(record.events))
    }

    /// The level that the event bits prove. No bit proves DRAM: Neoverse N1 reports a last-level
    /// miss for system-cache hits too.
    pub fn proved_by(events: Events) -> Self {
        let hit = |access, miss| events.contains(access) && !events.intersects(miss);
        let past_l1 = Events::L1_MISS | Events::L2_MISS | Events::LLC_MISS;
        if events.contains(Events::REMOTE) {
            Self::Remote
        } else if events.contains(Events::SNOOPED) {
            Self::Peer
        } else if hit(Events::L1_ACCESS, past_l1) {
            Self::L1
        } else if hit(Events::L2_ACCESS, Events::L2_MISS | Events::LLC_MISS) {
            Self::L2
        } else if hit(Events::LLC_ACCESS, Events::LLC_MISS) {
            Self::Llc
        } else if events.intersects(past_l1) {
            Self::BeyondL1
        } else {
            Self::Unknown
        }
    }
}

/// A CPU's model: the value of `MIDR_EL1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{_0:#x}")]
pub struct Midr(pub u64);

impl Midr {
    /// The implementer and the part, without the revision.
    pub(super) fn core(self) -> (u64, u64) {
        (self.0 >> 24 & 0xff, self.0 >> 4 & 0xfff)
    }

    pub fn is_same_core(self, other: Self) -> bool {
        self.core() == other.core()
    }
}

/// In hexadecimal, as sysfs and perf write it.
impl FromStr for Midr {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let value = u32::from_str_radix(text.trim_start_matches("0x"), 16).map(u64::from);
        value.ok().map(Self).filter(|midr| midr.core().0 != 0).ok_or(
            "write all of MIDR_EL1 in hexadecimal, such as 0x413fd0c1; the recording host has it in \
             /sys/devices/system/cpu/cpu0/regs/identification/midr_el1",
        )
    }
}

/// What a CPU means by its data source codes. The same code differs between tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceTable {
    Common,
    AmpereOne,
    HiSiliconHip12,
}

impl SourceTable {
    /// A bound on data source codes. No table lists `CODES - 1` or any higher code.
    pub const CODES: usize = 32;

    /// The table of a CPU model, if it is published. A related model's table is never assumed.
    pub fn of(midr: Midr) -> Option<Self> {
        const ARM: u64 = 0x41;
        const HISILICON: u64 = 0x48;
        const NVIDIA: u64 = 0x4e;
        const AMPERE: u64 = 0xc0;
        const NEOVERSE: [u64; 5] = [0xd0c, 0xd40, 0xd49, 0xd4f, 0xd84];
        const CORTEX_A: [u64; 5] = [0xd4b, 0xd4d, 0xd81, 0xd87, 0xd89];
        const CORTEX_X: [u64; 5] = [0xd44, 0xd4c, 0xd4e, 0xd82, 0xd85];

        match midr.core() {
            (ARM, part) if [NEOVERSE, CORTEX_A, CORTEX_X].as_flattened().contains(&part) => {
                Some(Self::Common)
            }
            (NVIDIA, 0x010) => Some(Self::Common),
            (AMPERE, 0xac4) => Some(Self::AmpereOne),
            (HISILICON, 0xd06) => Some(Self::HiSiliconHip12),
            _ => None,
        }
    }

    pub const fn level(self, source: u64) -> Option<Level> {
        use Level::{Dram, Io, L1, L2, Llc, Peer, Remote};

        Some(match self {
            Self::Common => match source {
                0 => L1,
                8 => L2,
                11 => Llc,
                9 | 10 | 12 => Peer,
                14 => Dram,
                13 => Remote,
                _ => return None,
            },
            Self::AmpereOne => match source {
                8 => L1,
                9 => L2,
                3 => Llc,
                0 => Peer,
                7 => Dram,
                5 => Remote,
                _ => return None,
            },
            Self::HiSiliconHip12 => match source {
                18 => L1,
                16 | 17 => L2,
                2 | 3 => Llc,
                0 | 1 | 4 | 5 => Peer,
                8 => Dram,
                6 | 7 | 9 => Remote,
                13 => Io,
                _ => return None,
            },
        })
    }
}
