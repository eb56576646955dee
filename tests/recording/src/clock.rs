//! The SPE timer's relation to the recording's clock.

use crate::wire::{Kind, record, words};

/// A timer whose tick is a whole number of nanoseconds, so that planted times convert exactly.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub tick: u64,
    /// The time at tick 0. It is negative if the timer started before the kernel.
    pub zero: i64,
    /// Without it, `TIME_CONV` has its old length of 32 bytes.
    pub wrap: Option<Wrap>,
}

/// A timer of `bits` bits, which counted `epoch` when the recording began.
#[derive(Clone, Copy, Debug)]
pub struct Wrap {
    pub epoch: u64,
    pub bits: u32,
}

impl Clock {
    /// 25 MHz, and started 20 seconds before the kernel.
    pub const TYPICAL: Self =
        Self { tick: 40, zero: -20_000_000_000, wrap: Some(Wrap { epoch: 0, bits: 56 }) };

    /// What the timer shows at `time`.
    pub fn ticks(self, time: u64) -> u64 {
        (time.wrapping_sub(self.zero as u64) / self.tick) & self.wrap.map_or(u64::MAX, Wrap::mask)
    }

    pub(crate) fn record(self) -> Vec<u8> {
        const SHIFT: u64 = 21;
        const HAS_ZERO_AND_IS_SHORT: u64 = 0x0101;
        let mut body = vec![SHIFT, self.tick << SHIFT, self.zero as u64];
        if let Some(wrap) = self.wrap {
            body.extend([wrap.epoch, wrap.mask(), HAS_ZERO_AND_IS_SHORT]);
        }
        record(Kind::TimeConv, 0, &words(&body))
    }
}

impl Wrap {
    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }
}
