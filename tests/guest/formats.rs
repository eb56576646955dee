//! Where each format goes and what it holds. The agent's own tests have the exact layouts.

use std::fs;

use crate::agent::{Results, Row, assert_contains, load, shell, succeed};

/// Two programs, and a command that calls them 300 and 400 times.
fn two_targets(flags: &str) -> (String, String, [u32; 2]) {
    let [(_first, a), (_second, b)] = ["short", "caller"].map(load);
    let work =
        format!("sh -c 'spe-workload run {a} 300 --cpu 0; spe-workload run {b} 400 --cpu 1'");
    let (stdout, stderr) = succeed(&format!("spe-agent stat -b {a},{b} {flags} {work}"));
    (stdout, stderr, [a, b])
}

fn without_comments(text: &str) -> Vec<&str> {
    text.lines().filter(|line| !line.starts_with('#') && !line.is_empty()).collect()
}

#[test]
fn text_goes_to_stderr() {
    let (stdout, stderr, [a, _]) = two_targets("");
    assert_eq!(stdout, "");
    assert_contains(&stderr, &format!("short (prog {a})    300 calls    0 lost"));
}

#[test]
fn perfs_csv_sums_targets_unless_told_not_to() {
    let (stdout, stderr, _) = two_targets("-x, -e calls,cs");
    assert_eq!(stdout, "");
    let rows = without_comments(&stderr);
    assert_eq!((rows.len(), rows[0]), (2, "700,,calls,0,100.00,,"));
    assert_eq!(rows[1].split(',').count(), 7);

    let (_, stderr, [a, b]) = two_targets("-x '\\t' -e calls --per-target -A -C 0-1");
    let starts: Vec<_> =
        without_comments(&stderr).iter().map(|row| row.split("\t\t").next().unwrap()).collect();
    let expected =
        [("short", a, 0, 300), ("short", a, 1, 0), ("caller", b, 0, 0), ("caller", b, 1, 400)];
    assert_eq!(
        starts,
        expected.map(|(name, id, cpu, calls)| format!("{name}-{id}\tCPU{cpu}\t{calls}"))
    );
}

#[test]
fn both_kinds_of_json_parse() {
    let (_, stderr, _) = two_targets("-j -e calls");
    let row: serde_json::Value = serde_json::from_str(without_comments(&stderr)[0]).unwrap();
    assert_eq!(row["counter-value"], "700.000000");

    let (stdout, notes, [_, b]) = two_targets("--format json");
    let rows = stdout.lines().map(|line| serde_json::from_str::<Row>(line).unwrap()).collect();
    assert_eq!(Results { rows, notes }.count(b, "calls"), 400);
}

#[test]
fn a_file_is_replaced_or_appended_to_and_survives_a_failed_start() {
    fs::write("out.csv", "x".repeat(10_000)).unwrap();
    let (stdout, _, [first, _]) = two_targets("-o out.csv");
    let (_, _, [second, _]) = two_targets("--format csv -o out.csv --append");
    succeed("! spe-agent stat -b 999999 --format csv -o out.csv");
    let (_program, id) = load("short");
    for file in ["out.csv", "new.csv"] {
        let output = shell(&format!("spe-agent stat -b {id} -I 10 -o {file} -- ./typo"));
        assert_eq!(output.status.code(), Some(127));
    }
    assert!(!fs::exists("new.csv").unwrap());
    assert_eq!(stdout, "");
    let results = Results::parse(&fs::read("out.csv").unwrap(), String::new());
    assert_eq!([first, second].map(|id| results.count(id, "calls")), [300, 300]);

    two_targets("-x, -e calls -o out.csv");
    let file = fs::read_to_string("out.csv").unwrap();
    assert!(
        file.starts_with("# started on ") && file.ends_with("\n\n700,,calls,0,100.00,,\n"),
        "{file}"
    );
}

#[test]
fn a_descriptor_is_written_as_the_shell_opened_it() {
    for flags in ["/dev/stdout >>log", "/dev/stderr 2>>log", "/proc/self/fd/3 3>>log"] {
        succeed("ln -sf /proc/self/fd/1 /dev/stdout; ln -sf /proc/self/fd/2 /dev/stderr");
        fs::write("log", "earlier\n").unwrap();
        two_targets(&format!("-x, -e calls -o {flags}"));
        let log = fs::read_to_string("log").unwrap();
        assert_eq!(without_comments(&log), ["earlier", "700,,calls,0,100.00,,"], "{flags}");
    }
}

/// `report` replaces a file with another, so it takes root to see what could go wrong.
#[test]
fn a_replaced_file_keeps_its_owner_and_its_mount() {
    // One load, as a raw SPE buffer.
    fs::write("/tmp/raw", b"\xb0\0\x10\0\0\0\0\0\x80\x49\0\x01").unwrap();
    let (status, _) = succeed(
        "cd /tmp && echo old | tee theirs outside >inside && chown 1000:1001 theirs && \
         chmod 640 theirs && mount -o bind outside inside && \
         for file in theirs inside; do spe-agent report --raw -i raw -o $file; done; \
         umount inside && stat -c '%u %g %a' theirs",
    );
    assert_eq!(status, "1000 1001 640\n");
    for file in ["/tmp/theirs", "/tmp/outside"] {
        assert_contains(&fs::read_to_string(file).unwrap(), "1 SPE record");
    }
}
