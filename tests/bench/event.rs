//! The events that every tool is given.

use perf_event_open_sys::bindings::{self as perf, perf_event_attr};

use crate::case::Events;

pub struct Event {
    pub name: &'static str,
    kind: u32,
    config: u32,
    kernel_only: bool,
}

/// QEMU emulates only instructions and cycles, so four events are those two twice.
const HARDWARE: [Event; 4] = [
    hardware("instructions", perf::PERF_COUNT_HW_INSTRUCTIONS, false),
    hardware("cycles", perf::PERF_COUNT_HW_CPU_CYCLES, false),
    hardware("instructions:k", perf::PERF_COUNT_HW_INSTRUCTIONS, true),
    hardware("cycles:k", perf::PERF_COUNT_HW_CPU_CYCLES, true),
];

/// perf skips its sums while a counter is zero, so these are events that soon happen.
const SOFTWARE: [Event; 4] = [
    software("cpu-clock", perf::PERF_COUNT_SW_CPU_CLOCK),
    software("page-faults", perf::PERF_COUNT_SW_PAGE_FAULTS),
    software("context-switches", perf::PERF_COUNT_SW_CONTEXT_SWITCHES),
    software("minor-faults", perf::PERF_COUNT_SW_PAGE_FAULTS_MIN),
];

const fn hardware(name: &'static str, config: u32, kernel_only: bool) -> Event {
    Event { name, kind: perf::PERF_TYPE_HARDWARE, config, kernel_only }
}

const fn software(name: &'static str, config: u32) -> Event {
    Event { name, kind: perf::PERF_TYPE_SOFTWARE, config, kernel_only: false }
}

impl Event {
    pub fn attributes(&self) -> perf_event_attr {
        let mut attributes =
            perf_event_attr { type_: self.kind, config: self.config.into(), ..Default::default() };
        attributes.set_exclude_user(self.kernel_only.into());
        attributes
    }
}

impl Events {
    pub fn list(self) -> &'static [Event] {
        match self {
            Self::Default => &[],
            Self::Hardware(count) => &HARDWARE[..count],
            Self::Software(count) => &SOFTWARE[..count],
        }
    }

    /// Each name after `prefix`, as words of a command line.
    pub fn words(self, prefix: &str) -> String {
        let words: Vec<_> =
            self.list().iter().map(|event| [prefix, event.name].join(" ")).collect();
        words.join(" ")
    }
}
