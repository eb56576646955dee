//! The host's switches for ftrace and kprobes. While one is off, its probes attach but see nothing.

use std::fs;

use super::Hook;

/// A switch that cannot be read is taken to be on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tracing {
    pub ftrace_is_off: bool,
    pub kprobes_are_off: bool,
}

impl Tracing {
    pub fn of_host() -> Self {
        let is_off = |path| fs::read_to_string(path).is_ok_and(|text| text.trim() == "0");
        Self {
            ftrace_is_off: is_off("/proc/sys/kernel/ftrace_enabled"),
            kprobes_are_off: is_off("/sys/kernel/debug/kprobes/enabled"),
        }
    }

    pub fn silences(self, hook: Hook) -> bool {
        match hook.as_pair() {
            Hook::Fentry => self.ftrace_is_off,
            // On x86, a kprobe at the start of a function goes through ftrace.
            Hook::Kprobe => {
                self.kprobes_are_off || cfg!(target_arch = "x86_64") && self.ftrace_is_off
            }
            _ => false,
        }
    }

    /// `None` for a hook that has no switch.
    pub fn how_to_switch_on(hook: Hook) -> Option<&'static str> {
        match hook.as_pair() {
            Hook::Fentry => Some("set kernel.ftrace_enabled=1"),
            Hook::Kprobe => Some(
                "write 1 to /sys/kernel/debug/kprobes/enabled, and set kernel.ftrace_enabled=1",
            ),
            _ => None,
        }
    }
}
