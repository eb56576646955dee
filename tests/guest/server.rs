//! Debian's redis, as it is shipped, under its own load generator.

use crate::{
    agent::{Running, assert_contains, shell, stat_during, succeed, tell},
    running::wait_until,
    workload::Workload,
};

const ADDRESS: &str = "-h 127.0.0.1 -p 6379";

pub fn start() -> Workload {
    let server = Workload::start(
        "exec redis-server --bind 127.0.0.1 --port 6379 --save '' --logfile /tmp/redis.log \
         --enable-debug-command yes",
    );
    wait_until("redis", || shell(&format!("redis-cli {ADDRESS} ping")).stdout == b"PONG\n");
    server
}

/// Leaves out the INFO that asks, and includes all before it.
fn commands_processed() -> u64 {
    let (info, _) = succeed(&format!("redis-cli {ADDRESS} info stats"));
    let count = info.lines().find_map(|line| line.strip_prefix("total_commands_processed:"));
    count.unwrap().trim().parse().unwrap()
}

#[test]
fn the_calls_of_the_command_function_equal_the_servers_own_count() {
    let server = start();
    let before = commands_processed();
    let mut after = 0;
    let results =
        stat_during(&format!("-u /usr/bin/redis-server:call -p {}", server.pid()), |_| {
            succeed(&format!("redis-benchmark {ADDRESS} -q -n 300 -c 4 -t set,get"));
            // The probes see this INFO, and the server's figures differ by the earlier one.
            after = commands_processed();
        });
    assert!(after - before > 600, "{before} and {after}");
    assert_eq!(results.calls("call"), (after - before, 0));
}

#[test]
fn without_a_target_the_slow_command_is_found_among_the_traffic_and_counted() {
    let server = start();
    succeed(&format!("redis-cli {ADDRESS} debug populate 50000"));
    let traffic =
        Workload::start(&format!("exec redis-benchmark {ADDRESS} -l -c 2 -t set,get > /dev/null"));
    let slow = format!("redis-cli {ADDRESS} -i 0.1 -r");
    let hidden = Workload::start(&format!("exec {slow} -1 keys 'none*' > /dev/null"));
    let pid = server.pid();
    let (_, notes) = succeed(&format!("spe-agent stat -p {pid} --timeout 100"));
    drop(hidden);
    tell(&format!("\n{notes}"));
    let chosen: Vec<_> = notes.lines().filter(|line| line.contains("chose ")).take(3).collect();
    assert_contains(&chosen.join("\n"), "chose keysCommand (redis-");

    // The same choice, while the slow command comes a known number of times.
    let repeat =
        notes.lines().find_map(|line| line.split_once("choice: spe-agent stat ")).unwrap().1;
    let agent = Running::start_by_default(&repeat.replace("--timeout 100", "--format csv"));
    succeed(&format!("{slow} 10 keys 'none*'"));
    let results = agent.results();
    assert_eq!(results.calls("keysCommand"), (10, 0));
    // On a busy host too, the interrupts take a small part of a call.
    let event = if cfg!(target_arch = "aarch64") { "cycles" } else { "cpu-clock" };
    assert!(!results.total("keysCommand", event).has_status("below-noise"));
    drop(traffic);
}

#[test]
fn without_a_target_a_command_keeps_its_output_and_status_however_soon_it_ends() {
    let soon = shell("spe-agent stat -- sh -c 'echo out; exit 3'");
    assert_eq!((soon.status.code(), &*soon.stdout), (Some(3), &b"out\n"[..]));
    let idle = shell("spe-agent stat -- sh -c 'sleep 5; echo out; exit 3'");
    assert_eq!((idle.status.code(), &*idle.stdout), (Some(3), &b"out\n"[..]));
    let (_, notes) =
        succeed("spe-agent stat --timeout 300 -- sh -c 'redis-server --test-memory 8 > /dev/null'");
    assert_contains(&notes, "chose memtest_");
    // Eight megabytes are 2,048 pages, or four huge ones.
    let faults = notes.lines().find(|line| line.contains(" page-faults ")).unwrap();
    assert!(
        faults.split_whitespace().next().unwrap().replace(',', "").parse::<u64>().unwrap() > 100
    );
    assert_contains(&notes, "seconds elapsed");
}

#[test]
fn the_one_slow_command_is_the_slowest_call_and_lasts_as_long_as_the_server_says() {
    let server = start();
    let flags = format!("-u /usr/bin/redis-server:call -p {} --slowest 1", server.pid());
    let results = stat_during(&flags, |_| {
        succeed(&format!("redis-benchmark {ADDRESS} -q -n 300 -c 4 -t set,get"));
        succeed(&format!("redis-cli {ADDRESS} debug sleep 3"));
    });
    let [call] = &crate::slow_calls::slow_calls(&results, "call")[..] else {
        panic!("{:?}", results.rows)
    };
    let (log, _) = succeed(&format!("redis-cli {ADDRESS} slowlog get 1"));
    let logged = 1e3 * log.lines().nth(2).unwrap().parse::<f64>().unwrap();
    tell(&format!("\n{call}\n"));
    crate::agent::assert_near(call["time-blocked"].as_f64().unwrap(), logged, 0.2 * logged);
    assert_contains(&call["longest_block"]["stack"].to_string(), "nanosleep");
}
