//! Turns a piece into samples: SPE records and ordinary samples, in one shape.

use super::piece::{Prefix, WorkContent, WorkItem};
use crate::{
    base::{Cpu, EventIndex, Time},
    model::SampleFindings,
    perfdata::{Header, RingOwner, SampleRecord},
    profile::Sample,
    spe::{Decoder, Kinds, SourceTable},
};

/// The last time in a piece of a CPU's ring.
pub type Reached = Option<(Cpu, Time)>;

/// Receives each sample. `visit` should be inlined, so that no field is decoded that it does not use.
pub trait Visitor {
    fn visit(&mut self, sample: &Sample<'_>);

    /// Whether an ordinary sample is to be visited as the entries of its branch stack.
    fn wants_branches(&self) -> bool {
        false
    }
}

#[derive(Default)]
pub struct Walker {
    decoder: Decoder,
    pub findings: SampleFindings,
}

impl Walker {
    pub fn walk(&mut self, header: &Header, piece: &WorkItem, visitor: &mut impl Visitor) {
        match piece.content {
            WorkContent::Spe { ring, written } => {
                self.records(header, &piece.bytes, ring, written, visitor);
            }
            WorkContent::Samples => samples(header, &piece.bytes, visitor),
        }
    }

    fn records(
        &mut self,
        header: &Header,
        bytes: &[u8],
        ring: RingOwner,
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
        let (event, written) = (EventIndex(prefix.member), Time(prefix.written));
        if visitor.wants_branches() {
            Sample::of_branch_stack(&sample, event, written).for_each(|it| visitor.visit(&it));
        } else {
            visitor.visit(&Sample::of_overflow(&sample, event, written));
        }
    }
}
