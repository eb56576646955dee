//! Low limits on open files.

use super::{SPIN, work};
use crate::{
    agent::{Results, assert_contains, assert_one_line, load, shell, succeed},
    serve::Server,
    workload::{Workload, functions},
};

/// The number in the refusal of a command line under a hard limit that is too low.
fn files_needed(line: &str) -> u32 {
    let output = shell(&format!("ulimit -n 32; {line}"));
    assert_one_line(&output, &["open files, and the hard limit is 32", "ulimit -n"]);
    let message = String::from_utf8(output.stderr).unwrap();
    message.split_once("needs up to ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn stat_raises_a_soft_limit_and_names_a_hard_limit_that_is_enough() {
    let (_program, id) = load("caller");
    let command = format!("-- sh -c 'spe-workload run {id} 100 >/dev/null; requests 100'");
    // The second has all that takes a descriptor.
    let everything = format!(
        "-b name:caller {SPIN} {} {} --by caller,line,data --hist cs -e cycles,cpu-clock",
        work(),
        functions("lots", &["lots_01?", "lots_02?"])
    );
    for flags in [format!("-b {id}"), everything] {
        let line = format!("spe-agent stat --format csv --mem -a {flags} {command}");
        let needed = files_needed(&line);
        for limit in ["-Sn 8".to_owned(), format!("-n {needed}")] {
            let (csv, notes) = succeed(&format!("ulimit {limit}; exec {line}"));
            assert!(!notes.contains("open files") && !notes.contains("EMFILE"), "{notes}");
            let results = Results::parse(csv.as_bytes(), notes);
            assert_eq!(results.calls(id), (100, 0));
            assert!(!results.has_status(id, "uncalibrated"), "{}", results.notes);
        }
    }
}

#[test]
fn serve_does_the_same() {
    let (program, id) = load("caller");
    let line = format!("spe-agent serve -b {id} --mem -I 200 --max-overhead 100");
    for limit in ["-Sn 20".to_owned(), format!("-n {}", files_needed(&line))] {
        let server = Server::run(&format!("ulimit {limit}; exec {line}"));
        program.run(100).unwrap();
        server.assert_calls("caller", 100);
        server.stop();
    }
}

#[test]
fn serve_counts_the_targets_that_a_hard_limit_has_room_for() {
    let line = format!(
        "spe-agent serve {} --no-mem -I 200 --max-overhead 100",
        functions("lots", &["lots_0*", "lots_1*"])
    );
    let server = Server::run(&format!("ulimit -n {}; exec {line}", files_needed(&line) / 4));
    succeed("lots");
    server.assert_calls("lots_002", 2);
    assert_eq!(server.scrape().get("target_attached", "target=lots_199"), Some(0.0));
    assert_contains(&server.stop(), "needs up to");
}

#[test]
fn record_does_the_same() {
    let mut server = Workload::serving("exec requests");
    server.request("hand over");
    for scope in ["-a".to_owned(), format!("-p {}", server.pid())] {
        let line = format!("spe-agent record {scope} -o /tmp/limited.data -- requests 100");
        for limit in ["-Sn 16".to_owned(), format!("-n {}", files_needed(&line))] {
            let (_, notes) = succeed(&format!("ulimit {limit}; exec {line}"));
            assert!(notes.starts_with("wrote ") && notes.lines().count() == 1, "{notes}");
            std::fs::remove_file("/tmp/limited.data").unwrap();
        }
    }
}
