//! Finding a kernel function: clones, duplicates, modules, and those that are unsafe to probe.

use std::{fs, sync::LazyLock};

use crate::{
    agent::{
        Results, assert_contains, assert_one_line, assert_refused, shell, stat, stat_during,
        succeed,
    },
    workload::system_call,
};

/// The address and name of each function. Reading them takes seconds in a guest.
static FUNCTIONS: LazyLock<Vec<(u64, String)>> = LazyLock::new(|| {
    let parse = |line: &str| {
        let (address, rest) = line.split_once(' ')?;
        let name = rest.strip_prefix(['t', 'T'])?.trim();
        Some((u64::from_str_radix(address, 16).ok()?, name.to_owned()))
    };
    fs::read_to_string("/proc/kallsyms").unwrap().lines().filter_map(parse).collect()
});

/// Many sysfs files named `type` are served by a function of this name.
const DUPLICATE: &str = "type_show";

fn addresses(wanted: &str) -> impl Iterator<Item = u64> {
    FUNCTIONS.iter().filter(move |(_, name)| name == wanted).map(|(address, _)| *address)
}

/// The duplicate that serves a network device's `type`, known by a neighbour in its source file.
fn device_type_show() -> u64 {
    let neighbour = addresses("addr_assign_type_show").next().unwrap();
    addresses(DUPLICATE).min_by_key(|address| address.abs_diff(neighbour)).unwrap()
}

/// A function that exists only as one `.isra.0` clone, in code that may be probed.
fn only_a_clone() -> &'static str {
    let clones = FUNCTIONS.iter().filter_map(|(_, name)| name.strip_suffix(".isra.0"));
    let is_alone =
        |base: &&str| FUNCTIONS.iter().filter(|(_, name)| name.starts_with(base)).count() == 1;
    clones
        .filter(|base| ["tcp_", "ip_", "ipv6_"].iter().any(|area| base.starts_with(area)))
        .find(is_alone)
        .expect("this kernel has no such clone")
}

#[test]
fn a_duplicate_name_is_refused_with_its_candidates() {
    let output = shell(&format!("spe-agent stat --timeout 10 -k {DUPLICATE}"));
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{message}");
    let listed = addresses(DUPLICATE).filter(|address| message.contains(&format!("{address:#x}")));
    assert!(listed.count() >= 2, "{message}");
}

#[test]
fn a_duplicate_by_address_a_clone_by_its_plain_name_and_a_modules_function() {
    succeed("insmod /dummy.ko && ip link set dummy0 up");
    let (address, clone) = (device_type_show(), only_a_clone());
    let arguments = format!("-a -k {address:#x},{clone} -k dummy:dummy_change_carrier");
    let results = stat_during(&arguments, |_| {
        for turn in 0..7 {
            fs::write("/sys/class/net/dummy0/carrier", (turn % 2).to_string()).unwrap();
        }
        for _ in 0..5 {
            fs::read("/sys/class/net/lo/type").unwrap();
            // Another function of the same name serves this one.
            fs::read("/sys/bus/event_source/devices/software/type").unwrap();
        }
    });
    succeed("ip link set dummy0 down");
    assert_eq!(results.calls("dummy_change_carrier (module dummy)"), (7, 0));
    assert_eq!(results.calls(&*format!("{DUPLICATE}@{address:#x}")), (5, 0));

    let row = results.rows.iter().find(|row| row.target.starts_with(clone) && row.event == "calls");
    assert!(row.is_some_and(|row| row.count.is_some()), "{clone}: {:#?}", results.rows);
}

#[test]
fn functions_are_listed_by_pattern() {
    let (listing, _) = succeed(&format!("spe-agent list functions '{}'", system_call("getp*")));
    assert_contains(&listing, &system_call("getpgid"));
    assert_contains(&listing, &system_call("getpriority"));
    assert!(!listing.contains(&system_call("kill")), "{listing}");
}

#[test]
fn without_btf_calls_are_counted_and_the_probes_cost_is_unknown() {
    let name = system_call("getpgid");
    let (csv, notes) = succeed(&format!(
        "unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf && \
         spe-agent stat --format csv -k {name} -- requests 5'"
    ));
    assert_contains(&notes, "probes took an unknown share, at least");
    assert_eq!(Results::parse(csv.as_bytes(), notes).calls(&*name), (5, 0));
}

#[test]
fn a_pmus_driver_is_refused_in_spite_of_force_hidden_addresses_and_missing_btf() {
    // The second has nothing but its neighbours to give it away.
    let is_arm = cfg!(target_arch = "aarch64");
    let names =
        [if is_arm { "armv8pmu_read_counter" } else { "x86_perf_event_update" }, "ctx_sched_out"];
    let setting = "/proc/sys/kernel/kptr_restrict";
    let usual = fs::read(setting).unwrap();
    fs::write(setting, "2").unwrap();
    let outputs = names.map(|name| {
        shell(&format!(
            "unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf && \
             spe-agent stat --force -k {name} -- true'"
        ))
    });
    fs::write(setting, usual).unwrap();
    for (name, output) in names.iter().zip(&outputs) {
        assert_one_line(output, &[name, "can hang the host", "count a function that calls it"]);
    }
}

#[test]
fn a_glob_takes_nothing_of_a_pmus_driver() {
    let glob = if cfg!(target_arch = "aarch64") { "armv8pmu_*" } else { "x86_pmu_*" };
    assert_refused(&format!("--force -k '{glob}'"), &["nothing", "list functions"]);
}

#[test]
fn a_helper_that_the_probes_call_is_taken_by_force_and_the_others_calls_stay_exact() {
    let name = system_call("getpgid");
    let arguments = format!("--force -k htab_map_update_elem,{name}");
    assert_eq!(stat(&format!("{arguments} -- requests 5")).count(&*name, "calls"), 5);
}
