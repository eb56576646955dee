//! `doctor` without privileges, so that it attaches nothing to the host.

use std::{
    fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::Path,
    process::Command,
};

use serde_json::Value;

const NOBODY: u32 = 65534;

fn doctor(arguments: &[&str]) -> (Option<i32>, String) {
    let agent = Path::new(env!("CARGO_BIN_EXE_spe-agent"));
    // Nobody may be unable to reach the checkout.
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(agent);
    if fs::metadata(&folder).unwrap().uid() == 0 {
        let copy = folder.path().join("spe-agent");
        fs::copy(agent, &copy).unwrap();
        command = Command::new(copy);
        command.uid(NOBODY).gid(NOBODY);
    }
    let output = command.arg("doctor").args(arguments).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn a_user_gets_a_remedy_for_each_failure_and_the_manual_has_each_check() {
    let (status, json) = doctor(&["--format", "json", "--self-test"]);
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((status, &report["stat"]["programs"]), (Some(4), &"no".into()), "{json}");

    let (text_status, text) = doctor(&[]);
    assert_eq!(text_status, status);
    let (checks, manual) =
        (report["checks"].as_array().unwrap(), include_str!("../../docs/reference/doctor.md"));
    let status_of = |id: &Value| &checks.iter().find(|check| check["id"] == *id).unwrap()["status"];
    assert_eq!(status_of(&"capabilities".into()), "failed");
    for check in checks {
        assert!(manual.contains(&format!("| `{}` |", check["id"].as_str().unwrap())), "{check}");
        match check["status"].as_str().unwrap() {
            "failed" => assert!(text.contains(check["remedy"].as_str().unwrap()), "{check}"),
            "not-tried" => assert_eq!(status_of(&check["needs"]), "failed", "{check}"),
            status => assert_eq!(status, "ok"),
        }
    }
    for comparison in report["self_test"]["comparisons"].as_array().unwrap() {
        assert_eq!(comparison["status"], "not-tried");
        assert!(
            manual.contains(&format!("`{}`", comparison["figure"].as_str().unwrap())),
            "{comparison}"
        );
    }
}
