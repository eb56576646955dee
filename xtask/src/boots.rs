//! Which guests the tests boot, and what runs in each.

mod faults;

use crate::{
    arch::Arch,
    vm::{Extra, Guest, Kernel},
};

/// Only there to end a hang, so it leaves room for a slow and busy host.
const TIMEOUT_SECONDS: u64 = 1200;

/// What differs between kernels in counting functions.
const CORE_FUNCTIONS: [&str; 8] = [
    "callers",
    "kernel_functions",
    "keys",
    "long_calls",
    "other_tracers",
    "slow_calls",
    "spans",
    "user_functions",
];
/// What keeps uprobes from doing harm, which takes other means on each kernel.
const HARMLESS: [&str; 3] = ["bystanders", "moved_code", "overwrites"];
const MORE_FUNCTIONS: [&str; 8] = [
    "escapes",
    "filters",
    "kernel_names",
    "marked_calls",
    "programs",
    "server",
    "shipped",
    "user_files",
];

/// What differs between kernels in the probes' cost.
const CORE_EXACT: [&str; 5] =
    ["exact", "function_accuracy", "interrupts", "program_accuracy", "span_accuracy"];
const MORE_EXACT: [&str; 12] = [
    "budget",
    "calibration",
    "caller_accuracy",
    "comparisons",
    "guides::exact",
    "histograms",
    "idle",
    "known_loops",
    "nesting",
    "rotation",
    "sampling",
    "slow_accuracy",
];

/// What `cargo xtask test` boots without `--all`: both architectures, the oldest and the newest
/// kernel, the figures' accuracy, the guides, and what keeps the probes harmless.
const ESSENTIAL: [&str; 8] = [
    "arm64 6.12 functions",
    "arm64 6.12 exact",
    "arm64 no-read-value exact",
    "amd64 6.1",
    "amd64 6.12 guides",
    "arm64 latest",
    "arm64 6.1 harmless",
    "amd64 latest harmless",
];

/// One guest, and the modules of tests/guest that suit it.
pub struct Boot {
    pub name: String,
    pub guest: Guest,
    pub modules: Vec<&'static str>,
}

impl Boot {
    pub fn is_essential(&self) -> bool {
        ESSENTIAL.contains(&self.name.as_str())
    }

    fn new(name: String, guest: Guest, modules: Vec<&'static str>) -> Self {
        Self { name, guest: Guest { timeout: TIMEOUT_SECONDS, ..guest }, modules }
    }
}

pub fn all() -> Vec<Boot> {
    // The longest come first, so that the others fill the time beside them.
    let mut boots = Vec::from(Arch::ALL.map(functions));
    boots.extend(faults::boots());
    boots.extend([recordings(), newest_perf(), guides()]);
    boots.extend(serving());
    boots.extend(servers());
    boots.extend([0x410f_d490, 0x410f_d493, 0xc00f_ac30, 0x480f_d010].map(|midr| {
        let guest = Guest { midr: Some(midr), ..Guest::new(Arch::Arm64, Kernel::DEFAULT) };
        Boot::new(format!("arm64 model {midr:x}"), guest, vec!["models"])
    }));
    for kernel in Kernel::aliases() {
        boots.extend(Arch::ALL.map(|arch| general(arch, kernel)));
        boots.push(exact(kernel));
        if has_standin(kernel) {
            let extras = vec![Extra::Workloads];
            let guest = Guest { spe: true, extras, ..Guest::new(Arch::Arm64, kernel) };
            let modules = vec!["doctor_spe", "guides::spe", "privileges", "rings", "sharing"];
            boots.push(Boot::new(format!("arm64 {kernel} spe"), guest, modules));
        }
    }
    for kernel in ["6.1", Kernel::DEFAULT, "latest"] {
        boots.extend(Arch::ALL.map(|arch| {
            let guest = Guest { extras: vec![Extra::Workloads], ..Guest::new(arch, kernel) };
            Boot::new(format!("{arch} {kernel} harmless"), guest, HARMLESS.into())
        }));
    }
    let kernel = Kernel::DEFAULT;
    let guest =
        Guest { exact: true, extras: vec![Extra::Workloads], ..Guest::new(Arch::Amd64, kernel) };
    boots.push(Boot::new(format!("amd64 {kernel} exact"), guest, vec!["known_loops"]));
    boots
}

fn recordings() -> Boot {
    let extras = vec![Extra::Workloads, Extra::Perf];
    let guest = Guest { spe: true, extras, ..Guest::new(Arch::Arm64, Kernel::DEFAULT) };
    Boot::new(
        format!("arm64 {} perf", Kernel::DEFAULT),
        guest,
        vec!["record", "record_files", "recordings"],
    )
}

/// Only x86 defers the call chains of user code.
fn newest_perf() -> Boot {
    let extras = vec![Extra::Workloads, Extra::NewestPerf];
    let guest = Guest { extras, ..Guest::new(Arch::Amd64, "latest") };
    Boot::new("amd64 latest perf".into(), guest, vec!["any_source", "newest_perf"])
}

/// The plain VM of the guides, which has no PMU.
fn guides() -> Boot {
    let extras = vec![Extra::Workloads, Extra::Redis];
    let guest = Guest { extras, ..Guest::new(Arch::Amd64, Kernel::DEFAULT) };
    Boot::new(format!("amd64 {} guides", Kernel::DEFAULT), guest, vec!["guides::plain"])
}

fn serving() -> [Boot; 3] {
    let kernel = Kernel::DEFAULT;
    let guest =
        |arch| Guest { extras: vec![Extra::Workloads, Extra::Module], ..Guest::new(arch, kernel) };
    let [arm64, amd64] = [Arch::Arm64, Arch::Amd64].map(|arch| {
        Boot::new(
            format!("{arch} {kernel} serve"),
            guest(arch),
            vec!["serve::settings", "serve::targets"],
        )
    });
    let exact = Guest { exact: true, ..guest(Arch::Arm64) };
    [arm64, amd64, Boot::new(format!("arm64 {kernel} serve exact"), exact, vec!["serve::exact"])]
}

/// Guests like real Arm servers: at EL2, with pointer authentication, BTI and large pages.
fn servers() -> [Boot; 5] {
    let guest = |kernel| Guest {
        server: true,
        spe: true,
        extras: vec![Extra::Workloads],
        ..Guest::new(Arch::Arm64, kernel)
    };
    let mut modules = vec!["counting", "maps", "server_features", "sharing"];
    modules.extend(CORE_FUNCTIONS);
    let exact = Guest { exact: true, ..guest("6.12-16k") };
    let append = "sysctl.net.core.bpf_jit_harden=2".to_owned();
    let hardened = Guest { exact: true, append, ..guest("latest") };
    let append = "kpti=on".to_owned();
    let kpti = Guest { spe: true, append, ..Guest::new(Arch::Arm64, "6.1") };
    [
        Boot::new("arm64 latest-16k server".into(), guest("latest-16k"), modules),
        Boot::new("arm64 latest-16k server harmless".into(), guest("latest-16k"), HARMLESS.into()),
        Boot::new("arm64 6.12-16k server exact".into(), exact, vec!["drill", "levels", "sealed"]),
        Boot::new("arm64 latest server hardened".into(), hardened, vec!["hardened"]),
        Boot::new("arm64 6.1 kpti".into(), kpti, vec!["kpti"]),
    ]
}

/// Mirrors lack the default kernel's headers.
fn has_standin(kernel: &str) -> bool {
    kernel != Kernel::DEFAULT
}

fn general(arch: Arch, kernel: &str) -> Boot {
    // Four possible CPUs and three online, so that a test can also unplug a middle one.
    let append = "maxcpus=3 preempt=full".to_owned();
    let mut guest = Guest { cpus: Some(4), append, ..Guest::new(arch, kernel) };
    let mut modules = vec!["counting", "cpus", "doctor", "maps", "targets"];
    match kernel {
        Kernel::DEFAULT => modules.extend(["formats", "lifetime", "refusals", "top_terminal"]),
        "6.1" | "latest" => {
            guest.extras.push(Extra::Workloads);
            modules.extend(CORE_FUNCTIONS);
            modules.push("sources");
        }
        _ => {}
    }
    Boot::new(format!("{arch} {kernel}"), guest, modules)
}

fn functions(arch: Arch) -> Boot {
    let kernel = Kernel::DEFAULT;
    let guest = Guest {
        extras: vec![Extra::Workloads, Extra::Redis, Extra::Shipped, Extra::Module],
        // A probe that reads a page while khugepaged moves it can lose calls, by chance.
        append: "transparent_hugepage=never".to_owned(),
        ..Guest::new(arch, kernel)
    };
    let mut modules = [&CORE_FUNCTIONS[..], &MORE_FUNCTIONS].concat();
    modules.extend(match arch {
        Arch::Arm64 => &["caller_limits", "capacity"][..],
        Arch::Amd64 => &["sources"],
    });
    Boot::new(format!("{arch} {kernel} functions"), guest, modules)
}

fn exact(kernel: &str) -> Boot {
    let spe = has_standin(kernel);
    let extras = vec![Extra::Workloads];
    let guest = Guest { exact: true, spe, extras, ..Guest::new(Arch::Arm64, kernel) };
    let mut modules = Vec::from(CORE_EXACT);
    if spe {
        modules.extend(["drill", "levels", "periods", "spe_accuracy"]);
    }
    match kernel {
        Kernel::DEFAULT => modules.extend(MORE_EXACT),
        // The stand-in does not build for the default kernel, so its twin takes the memory levels.
        // Its probes cannot read running times, which rotation must do without.
        "no-read-value" => {
            modules.extend(["function_levels", "rotation", "sampled_calls", "self_test", "top"]);
            modules.push("guides::exact_spe");
        }
        _ => {}
    }
    Boot::new(format!("arm64 {kernel} exact"), guest, modules)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_essential_guest_exists() {
        let essential = super::all().into_iter().filter(super::Boot::is_essential);
        assert_eq!(essential.count(), super::ESSENTIAL.len());
    }
}
