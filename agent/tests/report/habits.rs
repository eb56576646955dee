//! What perf's users type by habit, beside perf's answers for a real recording.

use std::collections::BTreeMap;

use crate::{
    captures,
    run::{Via, report, run},
    scene::shop,
};

fn perf_on_pebs(flags: &str) -> Option<(Vec<u8>, Vec<Vec<String>>)> {
    let path = recording::captures::path("perf.data.weight_struct")?;
    let lines =
        captures::lines(recording::installed("perf")?.args(flags.split(' ')).arg("-i").arg(&path));
    let words =
        lines.iter().map(|line| line.split_whitespace().map(str::to_lowercase).collect::<Vec<_>>());
    Some((
        std::fs::read(path).unwrap(),
        words.filter(|words| words.first().is_some_and(|it| it != "#")).collect(),
    ))
}

#[test]
fn perf_mems_keys_have_perfs_values() {
    for key in ["snoop", "locked", "local_weight"] {
        let Some((file, lines)) = perf_on_pebs(&format!("mem report --stdio -n --sort {key}"))
        else {
            return;
        };
        let mut perfs = BTreeMap::<_, u64>::new();
        for words in lines {
            *perfs.entry(words[2].clone()).or_default() += words[1].parse::<u64>().unwrap();
        }
        let mut perfs: Vec<_> =
            perfs.into_iter().map(|(value, count)| format!("{value} {count}")).collect();
        let mut ours =
            report(&file, Via::Path, &format!("--sort {key}")).rows(&format!("{key},samples"));
        perfs.sort();
        ours.sort();
        assert!(!ours.is_empty());
        assert_eq!(ours, perfs, "{key}");
    }
}

#[test]
fn stats_counts_the_records_that_perf_counts() {
    let Some((file, lines)) = perf_on_pebs("report --stats") else { return };
    let ours = report(&file, Via::Path, "--stats").rows("type,count");
    let aggregated =
        lines.iter().skip(2).take_while(|words| words.get(1).is_some_and(|it| it == "events:"));
    let mut perfs: Vec<_> =
        aggregated.map(|words| format!("{} {}", words[0].to_uppercase(), words[2])).collect();
    perfs.sort();
    assert!(perfs.len() > 3);
    assert_eq!(ours, perfs);
    assert!(run(&file, Via::Path, "--stats").text().contains("14  SAMPLE"));
}

#[test]
fn itrace_names_the_event_to_rank_by() {
    let scene = shop();
    for (letters, event) in [("f", "l1d-miss"), ("Mi1i", "memory"), ("i1i", "instructions")] {
        assert_eq!(
            scene.run(&format!("--itrace={letters}")).text(),
            scene.run(&format!("-e {event}")).text()
        );
    }
    for letters in ["i100us", "é", ""] {
        assert!(scene.run(&format!("--itrace={letters}")).stderr.contains("letter"));
    }
}
