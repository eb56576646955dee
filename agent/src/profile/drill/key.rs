//! What loads can be broken down by.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, clap::ValueEnum)]
pub enum Key {
    /// The function that made the load
    #[value(alias = "symbol")]
    Sym,
    /// Its source line
    #[value(alias = "srcline")]
    Line,
    /// The variable, heap, stack, file or BPF map that it read
    Data,
    /// Cache lines that CPUs take from each other
    #[value(alias = "dcacheline")]
    Cacheline,
    /// The function that called the target
    Caller,
}

impl Key {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sym => "sym",
            Self::Line => "line",
            Self::Data => "data",
            Self::Cacheline => "cacheline",
            Self::Caller => "caller",
        }
    }

    /// Callers are counted by the probes.
    pub fn needs_spe(self) -> bool {
        self != Self::Caller
    }
}
