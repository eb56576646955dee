//! Turns a piece into hits: SPE records and ordinary samples, in one shape.

use std::{iter::Sum, ops::Add};

use super::piece::{Content, Piece, Prefix};
use crate::{
    base::{Cpu, EventIndex, Time},
    perfdata::{Header, Ring, SampleRecord},
    profile::Sample,
    spe::{Damage, Decoder, Kinds, SourceTable},
};

/// The last time in a piece of a CPU's ring.
pub type Reached = Option<(Cpu, Time)>;

/// Receives each hit. `visit` should be inlined, so that no field is decoded that it does not use.
pub trait Visitor {
    fn visit(&mut self, hit: &Sample<'_>);
}

/// What walking has found besides counts.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub damage: Damage,
    pub filtered_out: u64,
    /// How many of `filtered_out` had no time for `--time` to judge.
    pub untimed: u64,
    /// Whether some SPE data came from a CPU whose data sources are not known.
    pub lacks_table: bool,
    /// Whether SPE timestamps could not be converted, although the other records have times.
    pub lacks_conversion: bool,
    /// Whether the thread of some hits could not be found.
    pub lacks_threads: bool,
    /// How many of the hits whose callers were wanted had a call chain, and how many had none.
    pub chained: u64,
    pub unchained: u64,
}

impl Add for Findings {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.damage += other.damage;
        self.filtered_out += other.filtered_out;
        self.untimed += other.untimed;
        self.chained += other.chained;
        self.unchained += other.unchained;
        self.lacks_table |= other.lacks_table;
        self.lacks_conversion |= other.lacks_conversion;
        self.lacks_threads |= other.lacks_threads;
        self
    }
}

impl Sum for Findings {
    fn sum<I: Iterator<Item = Self>>(findings: I) -> Self {
        findings.fold(Self::default(), Add::add)
    }
}

#[derive(Default)]
pub struct Walker {
    decoder: Decoder,
    pub findings: Findings,
}

impl Walker {
    pub fn walk(&mut self, header: &Header, piece: &Piece, visitor: &mut impl Visitor) {
        match piece.content {
            Content::Spe { ring, written } => {
                self.records(header, &piece.bytes, ring, written, visitor);
            }
            Content::Samples => samples(header, &piece.bytes, visitor),
        }
    }

    fn records(
        &mut self,
        header: &Header,
        bytes: &[u8],
        ring: Ring,
        written: Time,
        visitor: &mut impl Visitor,
    ) {
        let table = header.model_of(ring.cpu).and_then(SourceTable::of);
        let (conversion, is_timed) = (header.conversion(), header.is_timed());
        let (kinds, mut without_pc) = (Kinds::new(table), 0);
        self.findings.lacks_table |= table.is_none();
        self.findings.lacks_conversion |= is_timed && conversion.is_none();
        self.findings.damage += self.decoder.decode(
            bytes,
            #[inline(always)]
            |record| {
                // Hardware gives every record a PC, so this is the tail of one that was overwritten.
                if record.pc.is_none() {
                    return without_pc += 1;
                }
                let time = conversion.zip(record.time).map(|(it, ticks)| it.time(ticks));
                visitor.visit(&Sample {
                    moment: time.filter(|_| is_timed).unwrap_or(written),
                    is_dated: is_timed && time.is_some(),
                    cpu: ring.cpu,
                    ..Sample::of_spe(record, &kinds, time)
                });
            },
        );
        self.findings.damage.records += without_pc;
    }
}

fn samples(header: &Header, mut piece: &[u8], visitor: &mut impl Visitor) {
    while let Some(prefix) = piece.split_off(..size_of::<Prefix>()) {
        let prefix: Prefix = bytemuck::pod_read_unaligned(prefix);
        let record = piece.split_off(..usize::from(prefix.size)).unwrap_or_default();
        let attr = header.events.attr(EventIndex(prefix.event));
        let Some(mut sample) = SampleRecord::parse(attr, record) else { continue };
        sample.period = (prefix.has_period != 0).then_some(prefix.period);
        // The access is the leader's, and would otherwise be counted for each member of a group.
        sample.data_source = sample.data_source.filter(|_| prefix.member == prefix.event);
        visitor.visit(&Sample::of_overflow(
            &sample,
            EventIndex(prefix.member),
            Time(prefix.written),
        ));
    }
}
