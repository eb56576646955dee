//! What samples and calls can be grouped by, in a live run (`--by`) and in a recording (`--sort`).

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Dimension {
    Comm,
    Pid,
    Tid,
    Cpu,
    Dso,
    Sym,
    Pc,
    Mem,
    Tlb,
    Daddr,
    Paddr,
    Line,
    Data,
    /// Has a view of its own instead of rows.
    Cacheline,
    Caller,
}

impl Dimension {
    pub const ALL: [Self; 15] = [
        Self::Comm,
        Self::Pid,
        Self::Tid,
        Self::Cpu,
        Self::Dso,
        Self::Sym,
        Self::Pc,
        Self::Mem,
        Self::Tlb,
        Self::Daddr,
        Self::Paddr,
        Self::Line,
        Self::Data,
        Self::Cacheline,
        Self::Caller,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Comm => "comm",
            Self::Pid => "pid",
            Self::Tid => "tid",
            Self::Cpu => "cpu",
            Self::Dso => "dso",
            Self::Sym => "sym",
            Self::Pc => "pc",
            Self::Mem => "mem",
            Self::Tlb => "tlb",
            Self::Daddr => "daddr",
            Self::Paddr => "paddr",
            Self::Line => "line",
            Self::Data => "data",
            Self::Cacheline => "cacheline",
            Self::Caller => "caller",
        }
    }

    /// Whether this is a drill-down key, which takes more work for each sample.
    pub fn is_detail(self) -> bool {
        matches!(self, Self::Line | Self::Data | Self::Cacheline | Self::Caller)
    }

    /// Whether a live run needs SPE samples for this key. The probes count callers themselves.
    pub fn needs_spe(self) -> bool {
        self != Self::Caller
    }
}
