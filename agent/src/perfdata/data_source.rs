//! The kernel's description of a sampled memory access, as PEBS and IBS give it.

use perf_event_open_sys::bindings as abi;

use crate::{
    base::Level,
    spe::{Events, Kind},
};

/// A `perf_mem_data_src`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataSource(pub u64);

impl DataSource {
    pub fn kind(self) -> Kind {
        match self.field(abi::PERF_MEM_OP_SHIFT, 5) {
            operation if operation & abi::PERF_MEM_OP_LOAD != 0 => Kind::load(self.level()),
            operation if operation & abi::PERF_MEM_OP_STORE != 0 => Kind::STORE,
            _ => Kind::OTHER,
        }
    }

    /// The SPE event bits that this data source implies.
    pub fn events(self) -> Events {
        let tlb = self.field(abi::PERF_MEM_TLB_SHIFT, 7);
        let mut events = Events::empty();
        events.set(Events::TLB_ACCESS, tlb & (abi::PERF_MEM_TLB_HIT | abi::PERF_MEM_TLB_MISS) != 0);
        events.set(Events::TLB_MISS, tlb & abi::PERF_MEM_TLB_MISS != 0);
        if let Some(level) = self.kind().level() {
            let past_llc = matches!(level, Level::Dram | Level::Remote);
            events.set(Events::L1_ACCESS, !matches!(level, Level::Io | Level::Unknown));
            events.set(Events::L1_MISS, level.missed_l1() && level != Level::Io);
            events.set(Events::LLC_ACCESS, past_llc || level == Level::Llc);
            events.set(Events::LLC_MISS, past_llc);
            events.set(Events::REMOTE, level == Level::Remote);
        }
        events
    }

    /// Whether another core had written the line, or at least held it where that is not told. A
    /// level of `peer` or `remote` also covers clean copies and another socket's memory.
    pub fn is_contended(self) -> bool {
        self.field(abi::PERF_MEM_SNOOP_SHIFT, 5) & abi::PERF_MEM_SNOOP_HITM != 0
            || self.field(abi::PERF_MEM_SNOOPX_SHIFT, 2) & abi::PERF_MEM_SNOOPX_PEER != 0
    }

    pub fn is_locked(self) -> bool {
        self.field(abi::PERF_MEM_LOCK_SHIFT, 2) & abi::PERF_MEM_LOCK_LOCKED != 0
    }

    /// What the other cores' caches answered. `None` if the source does not tell.
    pub fn snoop(self) -> Option<&'static str> {
        let (snoop, extended) =
            (self.field(abi::PERF_MEM_SNOOP_SHIFT, 5), self.field(abi::PERF_MEM_SNOOPX_SHIFT, 2));
        let answers = [
            (snoop & abi::PERF_MEM_SNOOP_HITM, "hitm"),
            (extended & abi::PERF_MEM_SNOOPX_PEER, "peer"),
            (extended & abi::PERF_MEM_SNOOPX_FWD, "fwd"),
            (snoop & abi::PERF_MEM_SNOOP_HIT, "hit"),
            (snoop & abi::PERF_MEM_SNOOP_MISS, "miss"),
            (snoop & abi::PERF_MEM_SNOOP_NONE, "none"),
        ];
        answers.into_iter().find(|&(bits, _)| bits != 0).map(|(_, name)| name)
    }

    /// `None` if the source does not tell.
    pub fn lock(self) -> Option<bool> {
        let is_told = self.field(abi::PERF_MEM_LOCK_SHIFT, 2) & abi::PERF_MEM_LOCK_NA == 0;
        (is_told && self.kind().touches_memory()).then(|| self.is_locked())
    }

    fn level(self) -> Level {
        let flags = self.field(abi::PERF_MEM_LVL_SHIFT, 14);
        let level = self.numbered_level().unwrap_or_else(|| level_by_flags(flags));
        let from_peer = self.field(abi::PERF_MEM_SNOOP_SHIFT, 5) & abi::PERF_MEM_SNOOP_HITM != 0
            || self.field(abi::PERF_MEM_SNOOPX_SHIFT, 2) != 0;
        let missed =
            flags & (abi::PERF_MEM_LVL_HIT | abi::PERF_MEM_LVL_MISS) == abi::PERF_MEM_LVL_MISS;
        // AMD calls another core complex of the same socket remote, and says so in the hops.
        let is_near = matches!(
            self.field(abi::PERF_MEM_HOPS_SHIFT, 3),
            abi::PERF_MEM_HOPS_0 | abi::PERF_MEM_HOPS_1
        );
        let is_remote = self.field(abi::PERF_MEM_REMOTE_SHIFT, 1) != 0;
        match level {
            Level::Dram if is_remote && is_near => Level::Dram,
            _ if is_remote && is_near => Level::Peer,
            _ if is_remote => Level::Remote,
            Level::L1 | Level::L2 | Level::Llc if missed => Level::BeyondL1,
            Level::L2 | Level::Llc | Level::BeyondL1 if from_peer => Level::Peer,
            level => level,
        }
    }

    fn numbered_level(self) -> Option<Level> {
        Some(match self.field(abi::PERF_MEM_LVLNUM_SHIFT, 4) {
            abi::PERF_MEM_LVLNUM_L1 => Level::L1,
            abi::PERF_MEM_LVLNUM_L2 => Level::L2,
            abi::PERF_MEM_LVLNUM_L3 | abi::PERF_MEM_LVLNUM_L4 | abi::PERF_MEM_LVLNUM_MSC => {
                Level::Llc
            }
            abi::PERF_MEM_LVLNUM_RAM | abi::PERF_MEM_LVLNUM_PMEM | abi::PERF_MEM_LVLNUM_CXL => {
                Level::Dram
            }
            abi::PERF_MEM_LVLNUM_IO | abi::PERF_MEM_LVLNUM_UNC => Level::Io,
            // A miss was already under way, and nothing says where it ended.
            abi::PERF_MEM_LVLNUM_LFB | abi::PERF_MEM_LVLNUM_L2_MHB => Level::BeyondL1,
            abi::PERF_MEM_LVLNUM_ANY_CACHE => Level::Peer,
            _ => return None,
        })
    }

    fn field(self, shift: u32, bits: u32) -> u32 {
        (self.0 >> shift) as u32 & ((1 << bits) - 1)
    }
}

/// The level from the `mem_lvl` bits, which are all that older kernels give.
fn level_by_flags(flags: u32) -> Level {
    let remote = abi::PERF_MEM_LVL_REM_RAM1
        | abi::PERF_MEM_LVL_REM_RAM2
        | abi::PERF_MEM_LVL_REM_CCE1
        | abi::PERF_MEM_LVL_REM_CCE2;
    let outermost_first = [
        (abi::PERF_MEM_LVL_IO | abi::PERF_MEM_LVL_UNC, Level::Io),
        (remote, Level::Remote),
        (abi::PERF_MEM_LVL_LOC_RAM, Level::Dram),
        (abi::PERF_MEM_LVL_L3, Level::Llc),
        (abi::PERF_MEM_LVL_L2, Level::L2),
        (abi::PERF_MEM_LVL_LFB, Level::BeyondL1),
        (abi::PERF_MEM_LVL_L1, Level::L1),
    ];
    let found = outermost_first.into_iter().find(|(mask, _)| flags & mask != 0);
    found.map_or(Level::Unknown, |(_, level)| level)
}
