//! However perf wrapped a recording, its contents count the same.

use std::{collections::BTreeMap, fs};

use recording::{
    Compression, Event, Kind, Layout, Metadata, Recording, Ring, SampleType, record,
    server::{Plan, Server},
};

use crate::{
    run::{Folder, Via},
    scene::{APP, CODE, Scene, shop},
};

const SERVER: Plan = Plan {
    records: 30_000,
    cpus: 4,
    services: 12,
    functions: 20,
    watermark: 64 << 10,
    context_packets: false,
};

fn staged(plan: Plan) -> (Scene, Vec<String>) {
    let Server { recording, software, by_function, .. } = plan.simulate();
    let scene = Scene::of(recording);
    software.install(scene.folder.path()).unwrap();
    let row = |(names, count): (&[String; 3], _)| format!("{} {count}", names.join(" "));
    let mut rows: Vec<_> = by_function.iter().map(row).collect();
    rows.sort();
    (scene, rows)
}

#[test]
fn a_busy_server_by_its_switches() {
    let (scene, planted) = staged(SERVER);
    assert_eq!(scene.report_every_way("").rows("comm,dso,sym,records"), planted);
}

#[test]
fn a_busy_server_by_its_context_packets_in_large_payloads() {
    let plan = Plan { records: 150_000, context_packets: true, watermark: 2 << 20, ..SERVER };
    let (scene, planted) = staged(plan);
    for delivery in [(Layout::FILE, Via::Path), (Layout::PIPE, Via::Stdin)] {
        let report = scene.run_as(delivery, "--format json").report();
        assert_eq!(report.rows("comm,dso,sym,records"), planted);
    }
}

/// This checks the writer, on which all the other tests rest.
#[test]
fn perf_finds_what_was_planted() {
    let Some(mut perf) = recording::installed("perf") else { return };
    let (scene, planted) = staged(SERVER);
    let compressed = Layout { compression: Compression::Zstd, ..Layout::FILE };
    fs::write(scene.folder.path().join("perf.data"), scene.recording.encode(compressed).bytes)
        .unwrap();
    perf.current_dir(scene.folder.path());
    perf.args("script --itrace=i1i --symfs . --kallsyms kallsyms -F comm,ip,sym,dso".split(' '));
    let mut found = BTreeMap::<String, u64>::new();
    for line in crate::captures::lines(&mut perf) {
        let [command, _, function, path] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let file = path.trim_matches(['(', ')']).rsplit('/').next().unwrap();
        *found.entry(format!("{command} {file} {function}")).or_default() += 1;
    }
    let mut found: Vec<_> = found.iter().map(|(names, count)| format!("{names} {count}")).collect();
    found.sort();
    assert_eq!(found, planted);
}

#[test]
fn an_attr_may_have_any_size() {
    let scene = shop();
    let usual = scene.report("");
    for attr_bytes in [64, 72, 96, 112, 136, 144, 1024] {
        for layout in [Layout::FILE, Layout::PIPE] {
            let delivery = (Layout { attr_bytes, ..layout }, Via::Path);
            assert_eq!(
                scene.run_as(delivery, "--format json").report().json,
                usual.json,
                "{delivery:?}"
            );
        }
    }
}

#[test]
fn records_of_kinds_yet_to_come_are_passed_over() {
    let mut scene = shop();
    for kind in [40_u32, 120] {
        let mut unknown = record(Kind::Comm, 0, &[0xff; 48]);
        unknown[..4].copy_from_slice(&kind.to_le_bytes());
        scene.recording.raw(unknown);
    }
    scene.loads_of(APP, 0, &[(200, CODE)]);
    assert_eq!(scene.report_every_way("")["records"], 13);
}

#[test]
fn another_kind_of_trace_is_skipped_with_a_note() {
    const CORESIGHT: u32 = 3;
    let mut scene = Scene::of(Recording::new(1, vec![Event::dummy(SampleType::PER_CPU)]));
    scene.recording.aux_info(CORESIGHT, &[0; 8]);
    scene.anonymous_loads(Ring::Cpu(0), &[10, 20]);
    let report = scene.report_every_way("");
    assert_eq!(report.totals("records,bad_bytes,damaged_records,rows"), "0 0 0 []");
    assert!(report.stderr.contains("CoreSight"), "{}", report.stderr);
}

#[test]
fn a_recording_of_nothing_is_an_empty_report() {
    let report = Scene::of(Recording::of_spe(1, None, Metadata::V1)).report_every_way("");
    assert_eq!(report.totals("records,samples,rows"), "0 0 []");
}

#[test]
fn the_input_is_perf_data_unless_named() {
    let folder = Folder::new();
    fs::write(folder.path().join("perf.data"), shop().recording.encode(Layout::FILE).bytes)
        .unwrap();
    let output = folder.command().args(["--format", "json"]).output().unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["records"], 12);
}

/// As with `-i <(zcat perf.data.gz)`.
#[test]
fn a_path_may_lead_to_a_pipe() {
    let file = shop().recording.encode(Layout::FILE).bytes;
    let report = Folder::new().run_with(["-i", "/dev/stdin", "--format", "json"], &file).report();
    assert_eq!(report["records"], 12);
}
