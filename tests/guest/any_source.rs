//! `record` without SPE, beside perf's reading of the same file.

use crate::{
    agent::{assert_contains, shell, succeed},
    workload::Workload,
};

const WORK: &str = "dd if=/dev/zero of=/dev/null bs=64k count=4000";

/// Each event's samples in `function`, as perf and as the agent read them.
fn samples_in(function: &str, events: &[&str]) -> Vec<usize> {
    let (perfs, _) = succeed("perf script -i /tmp/own -G -F event,ip,sym");
    let of = |&event: &&str| {
        let is_wanted = |line: &&str| line.trim().starts_with(event) && line.ends_with(function);
        let json = succeed(&format!("spe-agent report /tmp/own -S {function} --format json")).0;
        let report: serde_json::Value = serde_json::from_str(&json).unwrap();
        let count = perfs.lines().filter(is_wanted).count();
        assert_eq!(
            report["sampled"][event]["samples"].as_u64().unwrap_or(0),
            count as u64,
            "{event}"
        );
        count
    };
    events.iter().map(of).collect()
}

#[test]
fn a_host_without_a_pmu_records_its_timer_with_call_chains() {
    for scope in ["", "-a"] {
        let (_, notes) = succeed(&format!("spe-agent record -g {scope} -o /tmp/own -- {WORK}"));
        assert_contains(&notes, "sampling cpu-clock");
        let own = samples_in("read_zero", &["cpu-clock"])[0];
        assert!(own > 0);
        let (folded, _) = succeed("spe-agent report /tmp/own -S read_zero --format folded");
        assert!(folded.lines().all(|line| line.contains("vfs_read;read_zero ")), "{folded}");
    }
}

#[test]
fn several_events_keep_their_own_samples_and_periods() {
    // The kernel can give two copies of one software event the same id in their samples.
    let events = "-e page-faults/period=1,name=all/,minor-faults/period=4,name=some/";
    succeed(&format!("spe-agent record {events} -d -o /tmp/own -- {WORK}"));
    let (perfs, _) = succeed("perf script -i /tmp/own -F event,addr");
    let count = |event| perfs.lines().filter(|line| line.trim().starts_with(event)).count();
    // Each CPU's counter keeps a remainder.
    assert!(count("all") > 20 && count("all").abs_diff(4 * count("some")) <= 12, "{perfs}");
    let (summary, _) = succeed("spe-agent report /tmp/own");
    assert_contains(&summary, &format!("all {}, some {}", count("all"), count("some")));
}

#[test]
fn a_thread_is_recorded_without_its_siblings_and_children() {
    let busy = Workload::start("exec sh -c 'yes > /dev/null & while :; do /bin/true; done'");
    succeed(&format!("spe-agent record -F 499 -t {} -o /tmp/own -- sleep 2", busy.pid()));
    let (threads, _) = succeed("killall yes; perf script -i /tmp/own -F tid | sort -u");
    assert_eq!(threads.trim(), busy.pid().to_string());
}

#[test]
fn what_cannot_be_sampled_is_refused_with_a_remedy() {
    for (flags, remedy) in
        [("-e cycles", "try cpu-clock"), ("-S", "--switch-output"), ("-e arm_spe//", "SPE")]
    {
        let output = shell(&format!("spe-agent record {flags} -o /tmp/none -- true"));
        assert_eq!(output.status.code(), Some(1));
        assert_contains(&String::from_utf8_lossy(&output.stderr), remedy);
    }
}
