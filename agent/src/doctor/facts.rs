//! The settings of the host and of this process. They explain a failure, and never decide one.

use std::{fs, path::Path};

use caps::{CapSet, Capability, CapsHashSet};

use crate::{perf::is_virtual_machine, probe::Tracing};

/// The lockdown mode that restricts the probes.
pub const CONFIDENTIALITY: &str = "confidentiality";

/// The settings. One that cannot be read is `None` or false.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub capabilities: CapsHashSet,
    pub in_user_namespace: bool,
    pub has_seccomp_filter: bool,
    pub is_virtual: bool,
    pub paranoid: Option<i64>,
    pub kptr_restrict: Option<i64>,
    pub mlock_kb: Option<i64>,
    /// `none`, `integrity` or `confidentiality`.
    pub lockdown: Option<String>,
    pub tracing: Tracing,
}

impl Facts {
    pub fn of_host() -> Self {
        let text = |path| Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned());
        let number = |path| text(path)?.trim().parse::<i64>().ok();
        let maps_some_users = |map: String| !map.split_whitespace().eq(["0", "0", "4294967295"]);
        let chosen = |modes: String| Some(modes.split_once('[')?.1.split_once(']')?.0.to_owned());
        Self {
            capabilities: caps::read(None, CapSet::Effective).unwrap_or_default(),
            in_user_namespace: text("/proc/self/uid_map").is_some_and(maps_some_users),
            has_seccomp_filter: text("/proc/self/status")
                .is_some_and(|status| status.contains("\nSeccomp:\t2")),
            is_virtual: is_virtual_machine(Path::new("/")),
            paranoid: number("/proc/sys/kernel/perf_event_paranoid"),
            kptr_restrict: number("/proc/sys/kernel/kptr_restrict"),
            mlock_kb: number("/proc/sys/kernel/perf_event_mlock_kb"),
            lockdown: text("/sys/kernel/security/lockdown").and_then(chosen),
            tracing: Tracing::of_host(),
        }
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    pub fn is_confidential(&self) -> bool {
        self.lockdown.as_deref() == Some(CONFIDENTIALITY)
    }
}

/// Describes a sysctl as `kernel.NAME is VALUE`.
pub fn setting(name: &str, value: Option<i64>) -> String {
    value.map_or_else(
        || format!("kernel.{name} cannot be read"),
        |value| format!("kernel.{name} is {value}"),
    )
}
