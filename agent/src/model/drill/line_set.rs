//! The cache lines that one target touched in a way that can be contention. Pure.

use std::ops::AddAssign;

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use super::{AccessLabel, Contended, Contention, Ranking, SampledAccess, contention::LINE_BYTES};
use crate::{
    base::{Address, Level, Process},
    spe::Kind,
};

/// The most lines kept. Stores may fill only half, to leave room for the contended loads.
const MOST: usize = 1 << 14;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LineSet(#[serde(with = "crate::model::list")] HashSet<(Option<Process>, Address)>);

impl LineSet {
    pub fn note<S>(&mut self, access: &SampledAccess<S>) {
        let room = match access.kind.level() {
            Some(Level::Peer | Level::Remote) => MOST,
            _ if access.kind == Kind::STORE || access.is_atomic => MOST / 2,
            _ => 0,
        };
        if self.0.len() < room {
            let space = access.space.filter(|_| !access.address.is_kernel());
            self.0.insert((space, Address(access.address.0 & !(LINE_BYTES - 1))));
        }
    }

    /// The contended lines that are in this set, ranked by their stall.
    pub fn of(&self, contention: &Contention<AccessLabel>) -> Vec<Contended> {
        let mut lines = contention.ranked(Ranking::Stall, |_, _, label| label.clone());
        lines.retain(|line| self.has(line));
        lines
    }

    fn has(&self, line: &Contended) -> bool {
        self.0.contains(&(line.space, line.address))
    }

    #[must_use]
    pub fn among(&self, lines: &[Contended]) -> Self {
        Self(lines.iter().filter(|it| self.has(it)).map(|it| (it.space, it.address)).collect())
    }
}

impl AddAssign for LineSet {
    fn add_assign(&mut self, other: Self) {
        let room = MOST.saturating_sub(self.0.len());
        self.0.extend(other.0.into_iter().take(room));
    }
}
