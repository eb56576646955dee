//! `diff`, `-r`, `--baseline` and `--compare`, in an arm64 guest where counts repeat exactly.

use std::fs;

use crate::{
    agent::{Results, assert_contains, assert_near, load, shell, succeed, tell},
    workload::functions,
};

fn of_work(flags: &str, instructions: u32) -> String {
    let target = functions("branchy", &["work"]);
    format!(
        "spe-agent stat {target} --no-mem -e instructions:u {flags} -- branchy work {instructions}"
    )
}

#[test]
fn a_change_of_1_percent_fails_the_gate_and_a_twin_passes() {
    for (file, instructions) in [("old.csv", 10_000), ("twin.json", 10_000), ("new.csv", 10_100)] {
        succeed(&of_work(&format!("-r 3 -o /tmp/{file}"), instructions));
    }
    let old = Results::parse(&fs::read("/tmp/old.csv").unwrap(), String::new());
    assert_eq!(old.calls("work"), (2000, 0));
    assert_near(old.count("work", "instructions:u") as f64, 2000.0 * 10_000.0, 2000.0 * 5.0);

    let worse = shell("spe-agent diff /tmp/old.csv /tmp/new.csv --fail-above 0.5%");
    let text = String::from_utf8(worse.stdout).unwrap();
    tell(&format!("\n{text}"));
    assert_eq!(worse.status.code(), Some(3));
    assert_contains(&text, "+1.00%");
    assert_contains(
        &succeed("spe-agent diff /tmp/old.csv /tmp/twin.json --fail-above 0.5%").0,
        "passed",
    );
    assert_eq!(
        shell(&of_work("-r 2 --baseline /tmp/old.csv --fail-above 0.5%", 10_100)).status.code(),
        Some(3)
    );
}

#[test]
fn two_live_programs_are_set_side_by_side() {
    let [(_old, old), (_new, new)] = ["short_plus_1000", "short_plus_100"].map(load);
    let command = format!("sh -c 'spe-workload run {old} 20000; spe-workload run {new} 20000'");
    let (_, text) = succeed(&format!(
        "spe-agent stat -b {old},{new} --max-overhead 100 -e instructions --compare -r 3 -- {command}"
    ));
    let line =
        text.lines().find(|line| line.contains("better")).unwrap_or_else(|| panic!("{text}"));
    let figures: Vec<f64> =
        line.split_whitespace().take(2).map(|it| it.replace(',', "").parse().unwrap()).collect();
    assert_near(figures[0] - figures[1], 900.0, 5.0);
}
