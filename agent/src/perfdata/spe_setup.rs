//! What it takes to understand a recording's SPE records: their CPU's model, and their clock.

use hashbrown::HashMap;

use super::fields::{ByteOrder, Fields};
use crate::{
    base::{Cpu, Ticks, Time},
    spe::Midr,
};

/// Each CPU's model, from an `AUXTRACE_INFO` record. Version 1 has just two words, and no models.
pub fn models(mut words: Fields<'_>) -> Option<HashMap<Cpu, Midr>> {
    let mut models = HashMap::new();
    if words.0.len() > 2 * 8 {
        let header_words = { words }.all_words().nth(1)?;
        let cpus = words.words(header_words)?.all_words().nth(3)?;
        for _ in 0..cpus {
            let (_magic, cpu, length) = (words.u64()?, words.u64()?, words.u64()?);
            models.insert(Cpu(cpu as u32), Midr(words.words(length)?.u64()?));
        }
    }
    Some(models)
}

/// From the timer's ticks to the recording's clock: a `TIME_CONV` record.
#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    shift: u32,
    multiplier: u64,
    zero: u64,
    /// `time_cycles`: the timer is narrower than 64 bits, and may have wrapped since this reading.
    epoch: u64,
    mask: u64,
}

impl Conversion {
    /// `body` follows the record's header.
    pub fn of_record(body: &[u8]) -> Option<Self> {
        Self::parse(Fields(body, ByteOrder::Little))
    }

    /// `None` if the kernel offered no conversion.
    pub(super) fn parse(mut fields: Fields<'_>) -> Option<Self> {
        let shift = u32::try_from(fields.u64()?).ok().filter(|&shift| shift < 64)?;
        let (multiplier, zero) = (fields.u64().filter(|&it| it != 0)?, fields.u64()?);
        let mut conversion = Self { shift, multiplier, zero, epoch: 0, mask: u64::MAX };
        if let (Some(epoch), Some(mask), Some(_), Some(1..)) =
            (fields.u64(), fields.u64(), fields.u8(), fields.u8())
        {
            (conversion.epoch, conversion.mask) = (epoch, mask);
        }
        Some(conversion)
    }

    #[inline]
    pub fn time(&self, ticks: Ticks) -> Time {
        let ticks = self.epoch.wrapping_add(ticks.0.wrapping_sub(self.epoch) & self.mask);
        let scaled = (u128::from(ticks) * u128::from(self.multiplier)) >> (self.shift % 64);
        Time(self.zero.wrapping_add(scaled as u64))
    }
}
