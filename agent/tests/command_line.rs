//! Mistakes on the command line. Each is caught before the agent asks the kernel for anything.

use std::{fs, os::unix::fs::symlink, process::Command};

fn run(arguments: &[&str]) -> (Option<i32>, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_spe-agent")).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}

#[test]
fn bad_values_get_one_line_with_a_remedy() {
    for (arguments, remedy) in [
        ("-b 1 -e cyles", "did you mean cycles?"),
        ("-b xdp_lb", "write -b name:xdp_lb"),
        ("-b 1 -C 65000", "choose among"),
        ("-b 1 --format html --append", "leave out --append"),
        ("-b 1 --vmlinux /etc/passwd", "name an uncompressed 64-bit vmlinux"),
        ("-b 1 -C ,", "choose among"),
        ("-b 1 --hist cycles --hist cpu-clock", "a run has one histogram"),
        ("-b \x1b[2J", "name:\\u{1b}[2J"),
    ] {
        let arguments: Vec<_> = ["stat"].into_iter().chain(arguments.split(' ')).collect();
        let (status, stdout, stderr) = run(&arguments);
        assert_eq!((status, &*stdout, stderr.lines().count()), (Some(1), "", 1), "{stderr}");
        assert!(stderr.contains(remedy), "{stderr}");
    }
}

#[test]
fn flags_that_cannot_work_are_usage_errors() {
    for (flags, named) in [
        ("--interval-count 3", "--interval-print"),
        ("-I 100 --timeout 500", "--timeout"),
        ("-I 0", "--interval-print"),
        ("--timeout 5", "--timeout"),
        ("-x, -j", "--json-output"),
        ("--format xml", "csv"),
        ("-C 3-1", "write 1-3"),
        ("--spe-buffer 4T", "8K to 1G"),
        ("--spe-min-latency 5000", "4095"),
        ("--per-die", "`perf stat` has --per-die, and spe-agent does not; use --per-socket"),
    ] {
        let arguments: Vec<_> = ["stat", "-b", "1"].into_iter().chain(flags.split(' ')).collect();
        let (status, _, stderr) = run(&arguments);
        assert_eq!(status, Some(2), "{flags}: {stderr}");
        assert!(stderr.contains(named), "{flags}: {stderr}");
    }
}

#[test]
fn events_are_listed_with_their_aliases() {
    let (status, stdout, _) = run(&["list", "events", "MIGRATIONS"]);
    assert_eq!(status, Some(0));
    assert!(stdout.starts_with("Software events\n  cpu-migrations or migrations"), "{stdout}");
    assert_eq!(stdout.trim_end().lines().count(), 2);
}

#[test]
fn top_without_a_terminal_points_to_stat() {
    let (status, stdout, stderr) = run(&["top"]);
    assert_eq!((status, &*stdout, stderr.lines().count()), (Some(1), "", 1), "{stderr}");
    assert!(stderr.contains("needs a terminal") && stderr.contains("spe-agent stat"), "{stderr}");
}

#[test]
fn completions_end_quietly_when_their_reader_has_gone() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&["completions", shell]).1.contains("bpf-prog"));
        let (_, writer) = std::io::pipe().unwrap();
        let mut agent = Command::new(env!("CARGO_BIN_EXE_spe-agent"));
        let output = agent.args(["completions", shell]).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
    }
}

#[test]
fn man_pages_need_a_directory() {
    let (status, _, stderr) = run(&["manual", "/dev/null/man1"]);
    assert_eq!((status, stderr.lines().count()), (Some(1), 1), "{stderr}");
    assert!(stderr.contains("cannot write to /dev/null/man1"), "{stderr}");
}

/// The target is malformed, so that nothing is attached even if a file is not refused.
#[test]
fn no_run_writes_over_a_program_or_what_its_command_reads() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let files = [("script", "#!/bin/sh\n"), ("plain", "echo\n"), ("old", "PERFILE2h\0")];
    for (name, text) in files {
        fs::write(at(name), text).unwrap();
    }
    fs::copy("/bin/true", at("app")).unwrap();
    fs::hard_link(at("plain"), at("hard")).unwrap();
    symlink("app", at("link")).unwrap();

    let (stat, record) = ("stat -b no-id", "record -p no-id");
    for (command, flags, words) in [
        (stat, "-o app", "holds a program"),
        (stat, "-o link --append", "holds a program"),
        (stat, "-o script", "holds a program"),
        (stat, "-o old --append", "holds a recording"),
        (stat, "-o plain -- ./plain", "is the input"),
        (stat, "-o hard -- plain", "is the input"),
        (stat, "-o hard -- sh plain", "is the input"),
        (stat, "-o plain -- dd if=plain", "is the input"),
        (stat, "-o new.svg", "does not write"),
        (stat, "-o new.csv.gz --format csv", "compress"),
        (stat, "-o plain", "no-id"),
        (stat, "-o new", "no-id"),
        (record, "-o link", "holds a program"),
        (record, "-o plain -- sh hard", "is the input"),
        (record, "-o new.data.zst", "compress"),
        (record, "-o new.csv", "does not write"),
        (record, "-o old -- ls old", "no-id"),
        (record, "-o perf.data", "no-id"),
    ] {
        let mut agent = Command::new(env!("CARGO_BIN_EXE_spe-agent"));
        agent.current_dir(&folder).env("PATH", folder.path());
        let output = agent.args(command.split(' ').chain(flags.split(' '))).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && stderr.contains(words), "{flags}: {stderr}");
    }
    for (name, text) in files {
        assert_eq!(fs::read_to_string(at(name)).unwrap(), text);
    }
    assert_eq!(fs::read(at("app")).unwrap(), fs::read("/bin/true").unwrap());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 6);
}
