//! Tests that need something which the host may lack.

use std::{
    env,
    fmt::Display,
    io::{self, Write},
    process::Command,
};

/// Says that a test leaves something out. With `SPE_AGENT_NO_SKIPS` set, the test fails instead.
#[track_caller]
pub fn skip(what: impl Display) {
    assert!(
        env::var_os("SPE_AGENT_NO_SKIPS").is_none(),
        "SPE_AGENT_NO_SKIPS forbids skipping {what}"
    );
    // The harness would hide `eprintln!` for a test that passes.
    let _ = writeln!(io::stderr(), "SKIPPED {what}");
}

/// Gives nothing, and [skips](skip), if `program` does not run on this host.
#[track_caller]
pub fn installed(program: &str) -> Option<Command> {
    if Command::new(program).arg("--version").output().is_ok_and(|output| output.status.success()) {
        return Some(Command::new(program));
    }
    skip(format_args!("what needs {program}, which is not installed"));
    None
}

/// Whether `script` succeeds here. If not, says that a test is skipped.
pub fn can_run(script: &str) -> bool {
    let output = Command::new("sh").args(["-ec", script]).output();
    let succeeds = output.is_ok_and(|output| output.status.success());
    if !succeeds {
        skip(format_args!("what needs `{script}`, which fails here"));
    }
    succeeds
}
