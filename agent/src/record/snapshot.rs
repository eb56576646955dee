//! Which of a ring's samples go into a snapshot. Pure.

use hashbrown::HashMap;

use crate::{
    base::{Cpu, Ticks, Time},
    perfdata::Conversion,
    spe::Records,
};

/// A ring still holds what an earlier snapshot took, and can hold samples that are older than all
/// that is known of threads and mappings. Neither is written.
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

    /// The end of `bytes` that is to be written, and its position among all of this ring's.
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
