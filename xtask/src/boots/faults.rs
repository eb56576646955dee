//! The guests in which things are made to go wrong.

use super::Boot;
use crate::{
    arch::Arch,
    vm::{Extra, Guest, Kernel},
};

pub fn boots() -> Vec<Boot> {
    let boot = |what: &str, arch, kernel: &str, modules: &[&'static str]| {
        let (spe, extras) = (arch == Arch::Arm64, vec![Extra::Workloads]);
        let guest = Guest { spe, extras, ..Guest::new(arch, kernel) };
        Boot::new(format!("{arch} {kernel} faults: {what}"), guest, modules.to_vec())
    };
    let (arm64, kernel) = (Arch::Arm64, Kernel::DEFAULT);
    let mixed =
        ["faults::clocks", "faults::disk", "faults::limits", "faults::rivals", "faults::targets"];
    let mut mixed = boot("mixed", arm64, kernel, &mixed);
    mixed.guest.extras.push(Extra::Module);
    let mut stall = boot("stall", arm64, kernel, &["faults::stall"]);
    (stall.guest.exact, stall.guest.spe) = (true, false);
    let mut boots = vec![
        boot("kills", arm64, kernel, &["faults::kills"]),
        mixed,
        stall,
        boot("lockdown", arm64, kernel, &["faults::lockdown"]),
    ];
    // What becomes of an offline CPU's events differs between kernels.
    for (arch, kernel) in [(arm64, "6.1"), (arm64, kernel), (Arch::Amd64, "latest")] {
        let mut boot = boot("hotplug", arch, kernel, &["faults::hotplug"]);
        (boot.guest.cpus, boot.guest.append) = (Some(3), "maxcpus=2".to_owned());
        boots.push(boot);
    }
    boots
}
