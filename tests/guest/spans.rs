//! Spans between points of every kind, system calls, and `--tree`.

use crate::{
    agent::{assert_contains, assert_near, assert_refused, stat_command, stat_during, succeed},
    kernel_functions::can_skip_probes,
    workload::{BIN, MARKS, Workload, functions},
};

const SOURCE: &str = include_str!("../workloads/spans.c");

fn line(comment: &str) -> String {
    let number = 1 + SOURCE.lines().position(|line| line.contains(comment)).unwrap();
    format!("u:{BIN}/spans:spans.c:{number}")
}

/// The flags of spans, each with its name. `@` stands for the workload's path.
fn spans(spans: &[(&str, &str, &str)]) -> String {
    let flags = spans.iter().map(|(name, from, to)| format!("--from '{name}={from}' --to '{to}'"));
    flags.collect::<Vec<_>>().join(" ").replace('@', &format!("{BIN}/spans"))
}

#[test]
fn spans_in_user_code_overlap_share_points_and_have_their_own_threads_marks() {
    let flags = spans(&[
        ("first", "u:@:begin", "u:@:middle"),
        ("second", "u:@:middle", "ur:@:end"),
        ("usdt", "usdt:@:shop:open", "U:@:close"),
        ("lines", &line("FIRST"), &line("SECOND")),
        ("round", "uprobe:@:middle", "uprobe:@:middle"),
    ]);
    let flags = format!("{flags} {} -e {MARKS}", functions("spans", &["middle", "marks"]));
    let results = stat_command(&flags, "spans marks", "done");
    for (span, marks) in [("first", 3), ("second", 2), ("usdt", 4), ("lines", 3)] {
        assert_eq!(
            (results.calls(span), results.count(span, MARKS)),
            ((200, 0), 200 * marks),
            "{span}"
        );
    }
    // Each thread's last round never ends.
    assert_eq!((results.count("round", "calls"), results.per_call("round", MARKS)), (200, 12.0));
    assert_eq!((results.calls("middle"), results.count("marks", MARKS)), ((200, 0), 2400));
}

#[test]
fn spans_reach_into_the_kernel_and_system_calls_go_by_their_names() {
    let flags = spans(&[
        ("sleeps", "u:@:middle", "t:syscalls:sys_exit_clock_nanosleep"),
        ("wakes", "t:timer:hrtimer_start", "u:@:end"),
        ("kernel", "k:hrtimer_nanosleep", "kr:hrtimer_nanosleep"),
    ]);
    let results = stat_command(
        &format!("{flags} -k 'sys:*' -e {MARKS},duration_time"),
        "spans marks",
        "done",
    );
    assert_eq!((results.calls("sys:getppid"), results.calls("sys:mount")), ((2400, 0), (0, 0)));
    assert_near(results.per_call("wakes", MARKS), 2.0, 0.0);
    for span in ["sleeps", "kernel", "sys:clock_nanosleep"] {
        if results.has_status(span, "skipped-probes") || results.calls(span).1 > 0 {
            assert!(span == "kernel" && can_skip_probes(), "{span}");
            let row = results.total(span, "calls");
            assert_near(row.count.unwrap(), 200.0, row.error.unwrap_or(0.0));
            continue;
        }
        assert_eq!((results.calls(span), results.count(span, MARKS)), ((200, 0), 0), "{span}");
        assert!(results.per_call(span, "duration_time") >= 100e3, "{span}");
    }
}

#[test]
fn a_span_that_begins_twice_is_lost_and_not_charged() {
    let flags = format!("{} -e {MARKS}", spans(&[("it", "u:@:begin", "u:@:end")]));
    let results = stat_command(&flags, "spans unended", "done");
    let marks = results.total("it", MARKS);
    assert_eq!((results.calls("it"), marks.raw_count, marks.count), ((10, 5), Some(5), None));
}

#[test]
fn a_span_belongs_to_its_goroutine() {
    let handle = format!("{BIN}/parks-newest:main.handle");
    let flags = format!("--from it=u:{handle} --to ur:{handle} -e {MARKS}");
    let results = stat_command(&flags, "parks-newest", "done");
    assert_eq!((results.calls("it"), results.count("it", MARKS)), ((400, 0), 4360));
}

#[test]
fn a_tree_has_the_present_and_the_later_children() {
    let mut server = Workload::start("exec spans prefork");
    server.expect("done");
    let flags = format!("{} -e {MARKS} -p {}", functions("spans", &["begin"]), server.pid());
    let alone = stat_during(&flags, |_| server.request("go"));
    assert_eq!(alone.calls("begin"), (0, 0));
    assert_contains(&alone.notes, "-p leaves out 3 child processes");
    let all =
        stat_during(&format!("{flags} --tree"), |_| (0..2).for_each(|_| server.request("go")));
    assert_eq!(all.calls("begin"), (4 + 5, 0));
}

#[test]
fn an_agent_in_a_pid_namespace_takes_its_ids_and_names_callers() {
    let stat = format!(
        "spe-agent stat {} -e {MARKS} --by caller -p \\$! -- sh -c 'echo > /tmp/in; sleep 2'",
        functions("spans", &["begin"]).replace('\'', "")
    );
    let inside = format!(
        "spans prefork <> /tmp/in > /tmp/out & until [ -s /tmp/out ]; do sleep 0.1; done; {stat}"
    );
    let inside = inside.replace(" -p ", " --tree -p ");
    let (table, notes) = succeed(&format!(
        "rm -f /tmp/in /tmp/out && mkfifo /tmp/in && unshare -p -f --mount-proc sh -c \"{inside}\""
    ));
    let row = (table + &notes).lines().find(|line| line.contains("[spans]")).map(str::to_owned);
    assert!(
        row.as_ref().is_some_and(|row| row.split_whitespace().any(|it| it == "3")),
        "{row:?} {notes}"
    );
}

#[test]
fn points_are_listed_and_unsafe_ones_refused() {
    assert_contains(&succeed(&format!("spe-agent list usdt {BIN}/spans")).0, "spans:shop:close");
    assert_contains(&succeed("spe-agent list tracepoints sched_wak").0, "sched:sched_wakeup");
    assert_refused("--from t:irq:softirq_entry --to t:irq:softirq_exit", &["own probes"]);
    assert_refused("-k syscalls:sys_enter_read", &["-k 'sys:read'"]);
    let results = stat_command("-k sys:write -e 'syscalls:sys_*_write'", "echo hi", "hi");
    assert_eq!(results.rows("sys:write", "syscalls:sys_exit_write", "total").count(), 1);
}
