//! Sampled operations, encoded as Neoverse N1 does.

use fastrand::Rng;

use crate::wire::is_kernel;

pub const RECORD_BYTES: usize = 64;

/// The value is the data source code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    L1 = 0,
    L2 = 8,
    Llc = 11,
    Peer = 9,
    Dram = 14,
    Remote = 13,
}

impl Level {
    pub const ALL: [Self; 6] =
        [Self::L1, Self::L2, Self::Llc, Self::Peer, Self::Dram, Self::Remote];

    pub fn name(self) -> &'static str {
        match self {
            Self::L1 => "l1",
            Self::L2 => "l2",
            Self::Llc => "llc",
            Self::Peer => "peer",
            Self::Dram => "dram",
            Self::Remote => "remote",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Load { level: Level, tlb_miss: bool },
    Store,
    Branch { missed: bool },
    Other,
}

impl Operation {
    pub const fn load(level: Level) -> Self {
        Self::Load { level, tlb_miss: false }
    }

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

    /// What `--sort mem` calls it.
    pub fn mem(self) -> &'static str {
        match self {
            Self::Load { level, .. } => level.name(),
            Self::Store => "store",
            Self::Branch { .. } => "branch",
            Self::Other => "other",
        }
    }

    /// N1 gives a store no cache bit, and calls every load from beyond L2 a last-level miss.
    fn event_bits(self) -> u64 {
        let bit = |number: u32, is_set: bool| u64::from(is_set) << number;
        let retired = bit(1, true);
        match self {
            Self::Load { level, tlb_miss } => {
                let beyond_l2 = !matches!(level, Level::L1 | Level::L2);
                let l1 = bit(2, true) | bit(3, level != Level::L1);
                let tlb = bit(4, true) | bit(5, tlb_miss);
                let llc = bit(8, beyond_l2) | bit(9, beyond_l2);
                retired | l1 | tlb | llc | bit(10, level == Level::Remote)
            }
            Self::Store => retired | bit(4, true),
            Self::Branch { missed } => retired | bit(7, missed),
            Self::Other => retired,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub pc: u64,
    pub operation: Operation,
    /// For a context packet.
    pub thread: Option<u32>,
    /// Without it, an End packet closes the record.
    pub ticks: Option<u64>,
    pub latency: u16,
    /// Only a load or a store has these two.
    pub data_address: u64,
    pub physical_address: Option<u64>,
    pub is_atomic: bool,
    /// Makes a branch a plain one to this address.
    pub target: Option<u64>,
}

impl Record {
    pub const fn new(pc: u64, operation: Operation) -> Self {
        Self {
            pc,
            operation,
            thread: None,
            ticks: None,
            latency: 10,
            data_address: 0x1000,
            physical_address: None,
            is_atomic: false,
            target: None,
        }
    }

    /// Has a random latency and data address.
    pub fn draw(pc: u64, operation: Operation, random: &mut Rng) -> Self {
        let record = Self::new(pc, operation);
        Self { latency: random.u16(20..400), data_address: random.u64(..1 << 48), ..record }
    }

    #[must_use]
    pub const fn of(self, thread: u32) -> Self {
        Self { thread: Some(thread), ..self }
    }

    #[must_use]
    pub const fn at_tick(self, ticks: u64) -> Self {
        Self { ticks: Some(ticks), ..self }
    }

    pub fn encode(&self) -> [u8; RECORD_BYTES] {
        const NON_SECURE: u64 = 1 << 63;
        const EL2: u64 = 2 << 61;
        let untagged = |address: u64| address << 8 >> 8;
        let code = |pc| untagged(pc) | NON_SECURE | if is_kernel(pc) { EL2 } else { 0 };

        let mut record = [0; RECORD_BYTES];
        let mut put = |at: usize, header: u8, value: Option<u64>| {
            let Some(value) = value else { return };
            let size = 1 << (header >> 4 & 3);
            record[at] = header;
            record[at + 1..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
        };
        put(0, 0xb0, Some(code(self.pc)));
        put(14, 0x65, self.thread.map(u64::from));
        put(21, 0x52, Some(self.operation.event_bits()));
        put(24, 0x99, Some((self.latency / 4).into()));
        put(27, 0x98, Some(self.latency.into()));
        put(55, 0x71, self.ticks);
        match self.operation {
            Operation::Other => put(19, 0x48, Some(0)),
            Operation::Branch { .. } => {
                // Plain, conditional or indirect.
                put(19, 0x4a, Some(if self.target.is_some() { 0 } else { self.pc / 4 % 3 }));
                put(30, 0xb1, Some(code(self.target.unwrap_or(self.pc + 4))));
            }
            Operation::Load { .. } | Operation::Store => {
                const ATOMIC: u64 = 0b110;
                let atomic = if self.is_atomic { ATOMIC } else { 0 };
                put(19, 0x49, Some(atomic | u64::from(self.operation == Operation::Store)));
                put(30, 0xb2, Some(untagged(self.data_address)));
                put(39, 0x9a, Some(1));
                put(42, 0xb3, self.physical_address.map(|address| address | NON_SECURE));
            }
        }
        if let Operation::Load { level, .. } = self.operation {
            put(51, 0x43, Some(level as u64));
        }
        if self.ticks.is_none() {
            record[RECORD_BYTES - 1] = 0x01;
        }
        record
    }
}
