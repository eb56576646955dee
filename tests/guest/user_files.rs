//! Finding a user function: in which file, and under which name.

use std::{fs, path::Path};

use crate::{
    agent::{assert_contains, assert_refused, stat_command, stat_during, succeed},
    workload::{BIN, MARKS, Workload, functions},
};

#[test]
fn executables_with_and_without_pie_and_symbols() {
    let (address, _) = succeed("requests-bare address");
    let copies = [
        ("requests", "work", 1),
        ("requests-fixed", "work", 2),
        ("requests-by-id", "work", 3),
        ("requests-by-link", "work", 4),
        ("requests-bare", address.trim(), 5),
    ];
    let targets = copies.map(|(file, name, _)| functions(file, &[name])).join(" ");
    let commands = copies.map(|(file, _, calls)| format!("{file} {calls}")).join(" && ");
    let results =
        stat_command(&format!("{targets} -e {MARKS}"), &format!("sh -c '{commands}'"), "");
    for (file, _, calls) in copies {
        let row = results.rows.iter().find(|row| row.target.ends_with(&format!(" ({file})")));
        let label = &*row.unwrap_or_else(|| panic!("no row for {file}")).target;
        assert_eq!(results.calls(label), (calls, 0), "{label}");
        assert_eq!(results.count(label, MARKS), 3 * calls, "{label}");
    }
}

#[test]
fn libraries_by_path_and_by_short_name() {
    let mut server = Workload::serving("exec requests");
    let targets = "-u /usr/local/lib/libwork.so:library_work -u libc:malloc";
    let results = stat_during(&format!("{targets} -e {MARKS} -p {}", server.pid()), |_| {
        server.request("main 25");
    });
    let own = "library_work (libwork.so)";
    assert_eq!((results.calls(own), results.count(own, MARKS)), ((25, 0), 50));
    assert_eq!(results.calls("malloc (libc.so.6)"), (25, 0));
}

fn assert_found_through_its_process(mut server: Workload, path: &str, in_cgroup: bool) {
    assert!(!Path::new(path).exists());
    let mut filters = vec![format!("-p {}", server.pid())];
    if in_cgroup {
        fs::create_dir("/sys/fs/cgroup/container").unwrap();
        fs::write("/sys/fs/cgroup/container/cgroup.procs", server.pid().to_string()).unwrap();
        filters.push("-G container".to_owned());
    }
    for filter in filters {
        let results =
            stat_during(&format!("-u {path}:work {filter}"), |_| server.request("main 6"));
        assert_eq!(results.calls("work"), (6, 0), "{filter}");
    }
}

#[test]
fn a_file_in_another_mount_namespace() {
    let server = Workload::serving(&format!(
        "mkdir /tmp/private && exec unshare -m sh -c 'mount -t tmpfs private /tmp/private && \
         cp {BIN}/requests /tmp/private && exec /tmp/private/requests'"
    ));
    assert_found_through_its_process(server, "/tmp/private/requests", true);
}

#[test]
fn containers_of_one_image_are_counted_once_and_an_odd_one_stops_no_other() {
    succeed(&format!(
        "insmod /overlay.ko && mkdir /tmp/pods /sys/fs/cgroup/pods && mount -t tmpfs pods /tmp/pods && \
         cd /tmp/pods && mkdir image root && cp {BIN}/requests image"
    ));
    let start = |(number, (metacopy, change)): (usize, (&str, &str))| {
        Workload::serving(&format!(
            "echo $$ >/sys/fs/cgroup/pods/cgroup.procs && cd /tmp/pods && mkdir up{number} work{number} && \
             exec unshare -m sh -c 'mount -t overlay -o lowerdir=image,upperdir=up{number},workdir=work{number},\
             metacopy={metacopy} pod root && {change} root/requests && exec root/requests'"
        ))
    };
    // The third has the same bytes under the same number, but in a copy of its own. The last looks
    // like it, but its bytes are still the image's.
    let (chmod, replace) = ("chmod 700", format!("cp {BIN}/requests-bare"));
    let changes =
        [("off", "test"), ("off", "test"), ("off", chmod), ("off", &replace), ("on", chmod)];
    let mut pods: Vec<_> = changes.into_iter().enumerate().map(start).collect();
    let results = stat_during("-u /tmp/pods/root/requests:work -G pods", |_| {
        for (pod, calls) in pods.iter_mut().zip([1, 20, 300, 4000, 500]) {
            pod.request(&format!("main {calls}"));
        }
    });
    let rows = results.rows.iter().filter(|row| row.event == "calls");
    let mut calls: Vec<_> = rows.map(|row| row.count.unwrap() as u64).collect();
    calls.sort_unstable();
    assert_eq!(calls, [300, 521], "{}", results.notes);
    assert_contains(&results.notes, &format!("the file of process {} is left out", pods[3].pid()));
}

#[test]
fn a_file_that_was_deleted() {
    let server = Workload::serving(&format!("cp {BIN}/requests /tmp/gone && exec /tmp/gone"));
    fs::remove_file("/tmp/gone").unwrap();
    assert_found_through_its_process(server, "/tmp/gone", false);
}

#[test]
fn what_would_read_zero_is_refused() {
    assert_refused(&functions("shapes", &["no_such_function"]), &["no_such_function"]);
    assert_refused(&functions("requests-bare", &["work"]), &["requests-bare"]);
    assert_refused(&functions("lots", &["lots_*", "one_more"]), &["1000"]);
}

#[test]
fn functions_are_listed_by_pattern_and_demangled() {
    let list = |pattern| succeed(&format!("spe-agent list functions '{BIN}/{pattern}'")).0;
    let listing = list("throws:shop::*");
    assert_contains(&listing, "shop::checkout");
    assert_contains(&listing, "shop::charge");
    assert!(!listing.contains("main") && !listing.contains(".cold"), "{listing}");
    assert_eq!(list("lots:lots_1*").lines().filter(|line| line.contains("lots_")).count(), 100);
}

#[test]
fn a_data_file_in_the_working_directory_does_not_hide_a_program() {
    let (_, text) = succeed(
        "mkdir -p /tmp/logs && cd /tmp/logs && echo log > slow && \
         spe-agent stat -u slow:lookup -- slow keys",
    );
    assert_contains(&text, " 29 calls ");
}
