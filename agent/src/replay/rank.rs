//! Chooses the figure by which rows are ranked.

use anyhow::{Result, bail, ensure};

use super::Query;
use crate::{
    base::EventIndex,
    model::{Counts, Rank, SpeEvent, drill::Ranking},
    perfdata::Header,
};

impl Rank {
    pub(super) fn choose(query: &Query, total: &Counts, header: &Header) -> Result<Self> {
        let is_drilled = query.keys.iter().any(|key| key.is_drilled()) && query.stacks.is_none();
        match query.ranking {
            Some(ranking @ (Ranking::Latency | Ranking::Stall)) => {
                ensure!(
                    total.memory.mean_latency().is_some() || total.records + total.samples() == 0,
                    "that --rank needs the latencies of loads, and no sample has one; record loads with SPE or with `perf mem record`"
                );
                Ok(if ranking == Ranking::Stall { Self::Stall } else { Self::Latency })
            }
            None if is_drilled && query.event.is_none() && total.memory.stall().cycles > 0.0 => {
                Ok(Self::Stall)
            }
            _ => Self::named(query.event.as_deref(), total, header),
        }
    }

    /// Ranks by the event `name`. The default is SPE records, or else the first event with samples.
    fn named(name: Option<&str>, total: &Counts, header: &Header) -> Result<Self> {
        let mut sampled = total.sampled.keys().copied();
        let Some(name) = name.map(str::trim) else {
            return Ok(sampled
                .next()
                .filter(|_| total.records == 0)
                .map_or(Self::Records, Self::Sampled));
        };
        let is_exactly = |&event: &EventIndex| header.events.name(event) == name;
        // `cycles` is to find `cycles:Pu` and `cpu_core/cycles/`.
        let is_part = |&event: &EventIndex| {
            header.events.name(event).split([':', '/', ',']).any(|it| it == name)
        };
        let recorded = || (0..header.events.names().len()).map(|index| EventIndex(index as u16));
        let of_spe = SpeEvent::ALL.into_iter().find(|event| event.name.eq_ignore_ascii_case(name));
        let rank = (sampled.clone().find(is_exactly).map(Self::Sampled))
            .or(of_spe.map(Self::Event))
            .or_else(|| sampled.clone().find(is_part).map(Self::Sampled))
            .or_else(|| {
                (header.has_spe && (name == "instructions" || name.starts_with("arm_spe")))
                    .then_some(Self::Records)
            })
            .or_else(|| {
                recorded().find(|event| is_exactly(event) || is_part(event)).map(Self::Sampled)
            });
        let Some(rank) = rank else {
            let names = SpeEvent::ALL.iter().map(|event| event.name);
            let names: Vec<_> =
                names.chain(sampled.map(|event| header.events.name(event))).collect();
            let names = names.join(", ");
            bail!("the recording has no event {name}; choose among {}", names.escape_debug());
        };
        Ok(rank)
    }
}
