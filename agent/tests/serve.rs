//! `serve --check`, which needs no privilege, on the shipped settings and on mistakes.

use std::{fs, process::Command};

fn check(file: &str, flags: &str) -> (Option<i32>, String) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("serve.toml");
    fs::write(&path, file).unwrap();
    let mut agent = Command::new(env!("CARGO_BIN_EXE_spe-agent"));
    agent.args(["serve", "--check", "--config"]).arg(path).args(flags.split_whitespace());
    let output = agent.output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_shipped_settings_are_valid_once_they_name_targets() {
    let example = include_str!("../../deploy/serve.toml");
    assert!(check(example, "").1.contains("nothing to count"));
    let uncommented: String = example
        .split_inclusive('\n')
        .map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line))
        .collect();
    let (_, config_map) =
        include_str!("../../deploy/daemonset.yaml").split_once("serve.toml: |").unwrap();
    for file in [&uncommented, config_map.split_once("---").unwrap().0] {
        assert_eq!(check(file, ""), (Some(0), "the settings are valid\n".to_owned()), "{file}");
    }
}

#[test]
fn flags_complete_a_file() {
    assert_eq!(check("every = 8\nmem = true", "-k vfs_read --every 2 --no-mem").0, Some(0));
}

#[test]
fn mistakes_get_one_line_with_a_remedy() {
    let too_many = format!("bpf-prog = {:?}", (1..=1025).collect::<Vec<_>>());
    for (file, flags, remedy) in [
        ("bpf-prog = 'xdp_lb'", "", "write -b name:xdp_lb"),
        ("bpf-prog = 1\nevent = 'cyles'", "", "did you mean cycles?"),
        ("bpf-prog = 1\ncpu = 65000", "", "choose among"),
        ("bpf-prog = 1\nevent = 'cpu-clock'", "-e cpu-clock", "cpu-clock is counted twice"),
        ("user-function = 'libc'", "", "write PATH:FUNCTION"),
        ("\"\\u001b[2J\" = 1", "", "\\u{1b}[2J"),
        ("", "-b 1 --by line", "use `spe-agent stat --by`"),
        ("", "-b 1 --config /nonexistent", "check --config"),
        ("", "-b 1 --config /dev/zero", "larger than 1 MiB"),
        (&too_many, "", "at most 1024 values"),
    ] {
        let (status, stderr) = check(file, flags);
        assert_eq!((status, stderr.lines().count()), (Some(1), 1), "{stderr}");
        assert!(stderr.contains(remedy), "{stderr}");
    }
}
