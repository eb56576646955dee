//! The stated limits: 1,000 targets, 4,096 threads and 255 nested calls.

use crate::{
    agent::{Results, assert_contains, stat_command, succeed},
    workload::{MARKS, functions},
};

const THREADS: u64 = 4096;
/// There are records for 5,120, of which the last are hard to find.
const TOO_MANY: u64 = 5200;

fn count_threads(name: &str, mode: &str, usual_output: &str) -> Results {
    let command = format!("threads {mode} {TOO_MANY} </dev/null");
    stat_command(&format!("{} -e {MARKS}", functions("threads", &[name])), &command, usual_output)
}

#[test]
fn a_glob_gives_1000_targets_their_own_rows_and_a_ranked_table() {
    let arguments = format!("{} -e {MARKS}", functions("lots", &["lots_*"]));
    let (_, text) = succeed(&format!("spe-agent stat {arguments} -- lots"));
    let calls = text.lines().filter(|line| line.ends_with("(lots)"));
    let calls: Vec<_> = calls.map(|line| line.split_whitespace().next().unwrap()).collect();
    assert_eq!(calls, [["2"; 333], ["1"; 333]].concat(), "{text}");
    assert_contains(&text, "334 more had no calls");

    let results = stat_command(&arguments, "lots", "done");
    for number in 0..1000 {
        let (name, calls) = (&*format!("lots_{number:03}"), number % 3);
        assert_eq!(
            (results.calls(name), results.count(name, MARKS)),
            ((calls, 0), calls),
            "{name}"
        );
    }
}

#[test]
fn threads_that_have_exited_leave_room_for_others() {
    let results = count_threads("last_call", "churn", "done");
    assert_eq!(results.calls("last_call"), (TOO_MANY, TOO_MANY / 10));
    assert_eq!(results.count("last_call", "calls-in-flight"), 0);
    assert!(!results.has_status("last_call", "map-full"));
}

#[test]
fn more_threads_at_once_than_fit_are_counted_and_reported() {
    let results = count_threads("doze", "sleep", "asleep\ndone");
    let (calls, lost) = results.calls("doze");
    assert_eq!((calls, results.count("doze", "calls-in-flight")), (TOO_MANY, 0));
    assert!((80..=TOO_MANY - THREADS).contains(&lost), "{lost}");
    assert!(results.has_status("doze", "map-full"));
    assert_eq!(results.total("doze", MARKS).per_call, Some(1.0));
}

#[test]
fn calls_nested_too_deep_are_counted_and_reported() {
    let results = stat_command(&functions("shapes", &["ping", "pong"]), "shapes deep", "done");
    let [odd, even] = ["ping", "pong"].map(|name| results.calls(name));
    assert_eq!((odd.0, even.0, odd.1 + even.1), (150, 150, 0));
    for name in ["ping", "pong"] {
        assert!(results.has_status(name, "map-full"), "{name}");
        assert_eq!(results.count(name, "calls-in-flight"), 0, "{name}");
    }
}
