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
    Symoff,
    /// The address that the code was linked for, as objdump prints it.
    Addr,
    BranchFrom,
    BranchTo,
    Parent,
    Snoop,
    Locked,
    LocalWeight,
    /// The functions from a target down to a sample. Only a live run has it.
    Stack,
}

impl Dimension {
    pub const OF_RECORDINGS: [Self; 23] = [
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
        Self::Symoff,
        Self::Addr,
        Self::BranchFrom,
        Self::BranchTo,
        Self::Parent,
        Self::Snoop,
        Self::Locked,
        Self::LocalWeight,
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
            Self::Symoff => "symoff",
            Self::Addr => "addr",
            Self::BranchFrom => "branch_from",
            Self::BranchTo => "branch_to",
            Self::Parent => "parent",
            Self::Snoop => "snoop",
            Self::Locked => "locked",
            Self::LocalWeight => "local_weight",
            Self::Stack => "stack",
        }
    }

    /// Whether this key takes more work for each sample, and has its name in a [`super::Detail`].
    pub fn is_detail(self) -> bool {
        self >= Self::Line
    }

    /// Whether this is a drill-down key, whose rows rank by their stall.
    pub fn is_drilled(self) -> bool {
        matches!(self, Self::Line | Self::Data | Self::Cacheline | Self::Caller)
    }

    pub fn is_of_branch(self) -> bool {
        matches!(self, Self::BranchFrom | Self::BranchTo)
    }

    /// Whether a live run's samples must be of loads, where a timer's will not do.
    pub fn needs_loads(self) -> bool {
        matches!(self, Self::Data | Self::Cacheline)
    }
}
