//! The levels of the memory hierarchy.

/// Where a load's data came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    L1,
    L2,
    Llc,
    /// Another core's or cluster's cache.
    Peer,
    Dram,
    /// Another socket.
    Remote,
    Io,
    /// The load missed L1, and nothing says where it was served.
    BeyondL1,
    Unknown,
}

impl Level {
    pub const ALL: [Self; 9] = [
        Self::L1,
        Self::L2,
        Self::Llc,
        Self::Peer,
        Self::Dram,
        Self::Remote,
        Self::Io,
        Self::BeyondL1,
        Self::Unknown,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::L1 => "l1",
            Self::L2 => "l2",
            Self::Llc => "llc",
            Self::Peer => "peer",
            Self::Dram => "dram",
            Self::Remote => "remote",
            Self::Io => "io",
            Self::BeyondL1 => "beyond-l1",
            Self::Unknown => "unknown",
        }
    }

    #[inline]
    pub const fn missed_l1(self) -> bool {
        !matches!(self, Self::L1 | Self::Unknown)
    }
}
