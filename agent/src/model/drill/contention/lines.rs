//! The contended lines, named and ranked.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
};

use serde::{Deserialize, Serialize};

use super::{
    AccessKey, Contention, LINE_BYTES, LineId, Traffic,
    sharing::{Sharing, Votes, Writers},
};
use crate::{
    base::{Address, Cpu, Process, Thread},
    model::drill::Ranking,
};

const DROPPED: &str = "[dropped]";

/// The names of what an access touched, and of the code that made it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AccessLabel {
    pub data: String,
    pub sym: String,
    pub line: Option<String>,
}

/// Some accesses, and who made them.
#[derive(Clone, Debug, Default)]
pub struct Users {
    pub traffic: Traffic,
    pub readers: BTreeSet<Thread>,
    pub writers: BTreeSet<Thread>,
    pub cpus: BTreeSet<Cpu>,
    votes: Votes,
}

impl Users {
    /// The cause of most contended loads. `None` if there are no such loads.
    pub fn sharing(&self) -> Option<Sharing> {
        self.votes.verdict()
    }

    fn add<S>(&mut self, touch: &AccessKey<S>, traffic: Traffic, sharing: Option<Sharing>) {
        self.traffic += traffic;
        self.readers.extend(touch.thread.filter(|_| traffic.loads > 0));
        self.writers.extend(touch.thread.filter(|_| traffic.stores > 0));
        self.cpus.extend(touch.cpu);
        if let Some(sharing) = sharing {
            self.votes.add(sharing, traffic.contended());
        }
    }
}

/// The accesses to one offset that have one label.
#[derive(Clone, Debug)]
pub struct OffsetAccesses {
    /// `None` for the contended loads whose detail was dropped for lack of room.
    pub offset: Option<u8>,
    pub label: AccessLabel,
    pub users: Users,
}

#[derive(Clone, Debug)]
pub struct Contended {
    /// `None` for a kernel address, or if the process is unknown.
    pub space: Option<Process>,
    pub address: Address,
    pub users: Users,
    /// Sorted by offset.
    pub parts: Vec<OffsetAccesses>,
}

impl Contended {
    /// The names of the data accessed in this line, in order of offset.
    pub fn data(&self) -> String {
        let names: indexmap::IndexSet<_> = self.parts.iter().map(|it| &*it.label.data).collect();
        Vec::from_iter(names).join(", ")
    }
}

impl<S: Clone + Ord + Hash> Contention<S> {
    /// The lines with a load that another core's cache served. `label` is called only for those.
    pub fn ranked(
        &self,
        ranking: Ranking,
        mut label: impl FnMut(Option<Process>, Address, &S) -> AccessLabel,
    ) -> Vec<Contended> {
        let mut touches: Vec<_> = self.of_contended_lines().collect();
        touches.sort_unstable_by_key(|&(touch, _)| touch);
        let by_line = touches.chunk_by(|a, b| a.0.line() == b.0.line());
        let detail: hashbrown::HashMap<_, _> = by_line.map(|it| (it[0].0.line(), it)).collect();
        let with_detail = |(id, &whole): (&LineId, &Traffic)| {
            line(*id, whole, detail.get(id).copied().unwrap_or_default(), &mut label)
        };
        let mut lines: Vec<_> = self.lines.iter().map(with_detail).collect();
        lines.sort_unstable_by_key(|line| {
            let traffic = line.users.traffic;
            // SPE's `remote` may be another socket's DRAM, which is slow without any sharing.
            let may_be_dram =
                traffic.peer == 0 && line.users.sharing().is_none_or(|it| it == Sharing::NoWriter);
            let rank = match ranking {
                Ranking::Stall => (traffic.stall, traffic.contended()),
                Ranking::Latency => (traffic.cycles, traffic.contended()),
                Ranking::Samples => (traffic.contended(), traffic.cycles),
            };
            (may_be_dram, Reverse(rank), line.space, line.address)
        });
        lines
    }
}

fn line<S>(
    (space, address): LineId,
    whole: Traffic,
    touches: &[(&AccessKey<S>, &Traffic)],
    label: &mut impl FnMut(Option<Process>, Address, &S) -> AccessLabel,
) -> Contended {
    let writers = Writers::among(touches);
    let (mut users, mut parts) = (Users::default(), BTreeMap::<_, Users>::new());
    for &(touch, &traffic) in touches {
        let sharing = (traffic.contended() > 0).then(|| writers.explain(touch));
        let offset = (touch.address.0 % LINE_BYTES) as u8;
        let part = parts.entry((offset, label(touch.space, touch.address, &touch.site)));
        part.or_default().add(touch, traffic, sharing);
        users.add(touch, traffic, sharing);
    }
    let part = |((offset, label), users)| OffsetAccesses { offset: Some(offset), label, users };
    let mut parts: Vec<_> = parts.into_iter().map(part).collect();
    let rest = whole.contended_beyond(users.traffic);
    if rest.contended() > 0 {
        users.traffic += rest;
        let label = AccessLabel { data: DROPPED.to_owned(), sym: DROPPED.to_owned(), line: None };
        parts.push(OffsetAccesses {
            offset: None,
            label,
            users: Users { traffic: rest, ..Users::default() },
        });
    }
    Contended { space, address, users, parts }
}
