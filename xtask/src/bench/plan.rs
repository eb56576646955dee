//! What is measured, and in which guest.

use super::{
    case::{Case, Events, Load, Mode, Tool},
    lab::Lab,
};

pub const AGENT: Tool = Tool::Agent(Mode::Plain);
pub const EVERY_64: Mode = Mode::Every(64);
pub const ONE_EVENT: Events = Events::Hardware(1);
pub const EMPTY_PAIR: Case = Case::Cost(Load::ShortProgram, Tool::EmptyPair, Events::Default);

/// Where the tools stand side by side, and with which events.
pub const COMPARISONS: [(Lab, Events); 6] = [
    (Lab::Main, Events::Hardware(1)),
    (Lab::Main, Events::Hardware(2)),
    (Lab::Main, Events::Hardware(4)),
    (Lab::Amd64, Events::Software(1)),
    (Lab::Amd64, Events::Software(2)),
    (Lab::Amd64, Events::Software(4)),
];

/// The agent's other uses.
pub const USES: [(Lab, Load, Mode, Events); 17] = [
    (Lab::Main, Load::ShortProgram, Mode::Plain, Events::Default),
    (Lab::Main, Load::ShortProgram, Mode::Budget, ONE_EVENT),
    (Lab::Main, Load::ShortProgram, EVERY_64, ONE_EVENT),
    (Lab::Main, Load::ShortProgram, Mode::Histogram, ONE_EVENT),
    (Lab::Main, Load::ShortProgram, Mode::BesideFunction, ONE_EVENT),
    (Lab::Spe, Load::CallingProgram, Mode::SparseSpe, Events::Default),
    (Lab::Spe, Load::CallingProgram, Mode::Spe, Events::Default),
    (Lab::Main, Load::KernelFunction, Mode::Plain, ONE_EVENT),
    (Lab::Main, Load::KernelFunction, Mode::Budget, ONE_EVENT),
    (Lab::Main, Load::KernelFunction, EVERY_64, ONE_EVENT),
    (Lab::Main, Load::KernelFunction, Mode::Slowest, ONE_EVENT),
    (Lab::Kprobes, Load::KernelFunction, Mode::Plain, ONE_EVENT),
    (Lab::Kprobes, Load::KernelFunction, EVERY_64, ONE_EVENT),
    (Lab::Main, Load::UserFunction, Mode::Plain, ONE_EVENT),
    (Lab::Main, Load::UserFunction, EVERY_64, ONE_EVENT),
    (Lab::Main, Load::SwitchOutside, Mode::Plain, ONE_EVENT),
    (Lab::Main, Load::SwitchInside, Mode::Plain, ONE_EVENT),
];

pub const FUNCTIONS: [Load; 2] = [Load::KernelFunction, Load::UserFunction];

/// Each kind of target, with its flag.
pub const FOOTPRINTS: [(Load, &str); 3] =
    [(Load::ShortProgram, "-b"), (Load::KernelFunction, "-k"), (Load::UserFunction, "-u")];

pub fn full() -> Vec<(Lab, Case)> {
    let mut plan = vec![(Lab::Main, EMPTY_PAIR), (Lab::Amd64, EMPTY_PAIR)];
    for (lab, events) in COMPARISONS {
        // QEMU has only two of bpftool's metrics.
        let bpftool = matches!(events, Events::Hardware(..=2)).then_some(Tool::Bpftool);
        let tools = [Tool::MinimalPair, AGENT, Tool::Perf].into_iter().chain(bpftool);
        plan.extend(tools.map(|tool| (lab, Case::Cost(Load::ShortProgram, tool, events))));
    }
    plan.extend(
        USES.map(|(lab, load, mode, events)| (lab, Case::Cost(load, Tool::Agent(mode), events))),
    );
    plan.extend(FUNCTIONS.map(|load| (Lab::Main, Case::Cost(load, Tool::MinimalPair, ONE_EVENT))));
    plan.extend(FOOTPRINTS.map(|(load, _)| (Lab::Main, Case::Footprint(load))));
    plan
}

/// What repeats from run to run, and needs one guest and no peer.
pub fn guarded() -> Vec<(Lab, Case)> {
    let is_own_cost = |case| {
        matches!(
            case,
            Case::Cost(_, Tool::Agent(_), _)
                | Case::Cost(Load::ShortProgram, Tool::EmptyPair | Tool::MinimalPair, _)
        )
    };
    full().into_iter().filter(|&(lab, case)| lab == Lab::Main && is_own_cost(case)).collect()
}
