//! Operations, drawn at random and encoded as Neoverse N1 does.

use fastrand::Rng;
use spe_agent::spe::{Address, Events, Level, Midr, Thread, Ticks};

pub const MIDR: Midr = Midr(0x413f_d0c1);
const RECORD_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub enum Operation {
    Load { level: Level, tlb_miss: bool },
    Store,
    Branch { missed: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub loads: [u64; Level::ALL.len()],
    pub stores: u64,
    pub branch_misses: u64,
    pub tlb_misses: u64,
    pub all: u64,
}

impl Operation {
    /// The kinds have a real program's shares. Each draw is independent, so that no branch
    /// predictor can learn the order.
    pub fn draw(random: &mut Rng) -> Self {
        let level = match random.u8(..100) {
            0..90 => Level::L1,
            90..95 => Level::L2,
            95..97 => Level::Llc,
            97 => Level::Peer,
            _ => Level::Dram,
        };
        match random.u8(..100) {
            0..46 => Self::Load { level, tlb_miss: random.u8(..100) == 0 },
            46..59 => Self::Store,
            _ => Self::Branch { missed: random.u8(..100) < 2 },
        }
    }

    pub fn is_slow_load(self) -> bool {
        matches!(self, Self::Load { level, .. } if level != Level::L1)
    }

    pub fn encode(
        self,
        (pc, thread, time): (Address, Thread, Ticks),
        random: &mut Rng,
    ) -> [u8; RECORD_BYTES] {
        let mut record = [0; RECORD_BYTES];
        let mut put = |at: usize, header: u8, value: u64| {
            let size = 1 << (header >> 4 & 3);
            record[at] = header;
            record[at + 1..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
        };
        let mut events = Events::RETIRED;
        if let Self::Branch { missed } = self {
            events.set(Events::MISPREDICTED, missed);
            put(19, 0x4a, random.u64(..3));
            put(30, 0xb1, pc.0 + 4);
        } else {
            events |= Events::L1_ACCESS | Events::TLB_ACCESS;
            put(19, 0x49, matches!(self, Self::Store).into());
            put(30, 0xb2, random.u64(..1 << 48));
            put(39, 0x9a, 1);
        }
        if let Self::Load { level, tlb_miss } = self {
            events.set(Events::L1_MISS, self.is_slow_load());
            events.set(Events::TLB_MISS, tlb_miss);
            put(51, 0x43, data_source(level));
        }
        put(0, 0xb0, pc.0 << 8 >> 8 | 0xc0 << 56);
        put(14, 0x65, thread.0.into());
        put(21, 0x52, events.bits());
        put(24, 0x99, random.u64(1..20));
        put(27, 0x98, random.u64(20..400));
        put(55, 0x71, time.0);
        record
    }
}

fn data_source(level: Level) -> u64 {
    match level {
        Level::L1 => 0,
        Level::L2 => 8,
        Level::Peer => 9,
        Level::Llc => 11,
        _ => 14,
    }
}

impl Counts {
    pub fn count(&mut self, operation: Operation) {
        self.all += 1;
        match operation {
            Operation::Load { level, tlb_miss } => {
                self.loads[level as usize] += 1;
                self.tlb_misses += u64::from(tlb_miss);
            }
            Operation::Store => self.stores += 1,
            Operation::Branch { missed } => self.branch_misses += u64::from(missed),
        }
    }
}
