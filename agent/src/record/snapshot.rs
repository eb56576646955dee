//! Chooses which of a ring's samples go into a snapshot. Makes no system calls.

use hashbrown::HashMap;

use crate::{
    base::{Cpu, Ticks, Time},
    perfdata::Conversion,
    spe::Records,
};

/// Drops the samples that an earlier snapshot took, which the ring still holds, and those from
/// before the history's horizon, whose threads and mappings are unknown.
pub struct Trimmer {
    conversion: Option<Conversion>,
    rings: HashMap<Cpu, Taken>,
}

#[derive(Default)]
struct Taken {
    last: Option<Ticks>,
    bytes: u64,
}

impl Trimmer {
    pub fn new(conversion: Option<Conversion>) -> Self {
        Self { conversion, rings: HashMap::new() }
    }

    /// Returns the position in this CPU's AUX stream, and the tail of `bytes` to write there.
    pub fn trim<'a>(&mut self, cpu: Cpu, bytes: &'a [u8], horizon: Time) -> (u64, &'a [u8]) {
        let taken = self.rings.entry(cpu).or_default();
        let (mut records, mut start, earlier) = (Records::new(bytes), 0, taken.last);
        while let Some(record) = records.next() {
            let Some(ticks) = record.time else { continue };
            if Some(ticks) <= earlier || self.conversion.is_some_and(|it| it.time(ticks) < horizon)
            {
                start = records.offset();
            }
            taken.last = taken.last.max(Some(ticks));
        }
        // A ring that has yet to wrap is zeros for the most part.
        let padding = bytes[start..].iter().take_while(|&&byte| byte == 0).count();
        let (position, fresh) = (taken.bytes, &bytes[start + padding..]);
        taken.bytes += fresh.len() as u64;
        (position, fresh)
    }
}
