//! What `cargo xtask bench` asks a guest to measure, and the answers. Both programs include it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Case {
    /// What a tool adds to each call of a load.
    Cost(Load, Tool, Events),
    /// What the agent itself takes to watch a load.
    Footprint(Load),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Load {
    /// The XDP program `short`, which only returns.
    ShortProgram,
    /// The XDP program `caller`, which calls a helper.
    CallingProgram,
    KernelFunction,
    UserFunction,
    /// Context switches between two threads, while a kernel function that neither calls is counted.
    SwitchOutside,
    /// The same switches, made inside a user function that is counted.
    SwitchInside,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tool {
    EmptyPair,
    MinimalPair,
    Bpftool,
    Perf,
    Agent(Mode),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Plain,
    /// With a budget that the load never reaches, as most runs with default flags are.
    Budget,
    Every(u32),
    Histogram,
    /// With `--slowest`, whose list is full, so that hardly a call is kept.
    Slowest,
    /// With a kernel function that nobody calls as a second target.
    BesideFunction,
    /// Memory levels, with the stand-in interrupting as often as the default period says.
    Spe,
    /// Memory levels at so long a period that the stand-in's interrupts vanish from the figure.
    SparseSpe,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Events {
    /// The tool's own choice.
    Default,
    /// `instructions`, and then others of the core's PMU up to this many.
    Hardware(usize),
    Software(usize),
}

/// A case's answer is a list of these, each with a value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Figure {
    /// Instructions that a call takes beyond those that it takes with nothing attached.
    Added,
    /// Instructions per call, according to the tool.
    Reported,
    /// Instructions per call, according to the JIT's output.
    Truth,
    FirstProbeMs,
    CountingMs,
    PeakResidentMib,
    IdleWakeups,
}

pub type Answer = Vec<(Figure, f64)>;
