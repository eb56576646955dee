//! Replays each bundle in `agent/tests/bundles`.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    bundle::WorkloadRecording,
    judge::{Agreement, compare},
    *,
};
use crate::{
    base::{CpuSet, Level, Ticks},
    doctor::own_stat::StatRow,
    event::{Resolver, SpePmuEvent},
    model::Counts,
    profile::Sample,
    spe::{Damage, Decoder, Kinds, SourceTable},
};

fn bundles() -> Vec<(String, Bundle)> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/bundles")).unwrap();
    let read = |path: &Path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    let bundles: Vec<_> = paths.map(|path| (path.display().to_string(), read(&path))).collect();
    assert!(!bundles.is_empty());
    bundles
}

fn table(recording: &WorkloadRecording) -> Option<SourceTable> {
    SourceTable::of(recording.midr.as_ref()?.parse().unwrap())
}

/// The rows that `stat` would make of a recording.
fn rows(recording: &WorkloadRecording) -> Vec<StatRow> {
    let (kinds, mut counts) = (Kinds::new(table(recording)), Counts::default());
    let damage =
        Decoder::default().decode(&BASE64_STANDARD.decode(&recording.spe).unwrap(), |record| {
            assert!(!record.pc.unwrap().is_kernel());
            let sample = Sample::<Ticks>::of_spe(record, &kinds, record.time);
            counts.add(sample.category(), sample.amount());
        });
    assert_eq!(damage, Damage::default());
    let row = |event, count, raw_count| StatRow {
        target: recording.workload.clone(),
        scope: "total".into(),
        event,
        count,
        raw_count,
    };
    let levels = Level::ALL.into_iter().flat_map(|level| {
        let loads = counts.memory.at(level);
        let operations = loads.all.operations * recording.mean_interval;
        [
            row(format!("mem-{}", level.name()), Some(operations), Some(loads.all.records)),
            row(format!("latency-{}", level.name()), loads.mean_latency(), None),
        ]
    });
    levels.chain([row("calls".into(), Some(recording.calls as f64), None)]).collect()
}

/// The figures of a bundle's recordings that are out of the self-test's bounds, and how many are within.
fn judged(bundle: &Bundle) -> (Vec<String>, usize) {
    let Some(first) = bundle.recordings.first() else { return Default::default() };
    let short = StatRow { target: Workload::Short.to_string(), ..StatRow::default() };
    let rows: Vec<_> = [short].into_iter().chain(bundle.recordings.iter().flat_map(rows)).collect();
    let uncounted = Err(Id::Stat);
    let conditions = Conditions {
        counts: uncounted,
        cycles: uncounted,
        instructions: uncounted,
        levels: Ok(()),
        knows_sources: table(first).is_some(),
        outgrows_caches: bundle.doctor["self_test"]["chase_bytes"] != L1_BYTES,
    };
    let comparisons = compare(&WorkloadRows::new(&rows), conditions);
    let failed = comparisons.iter().filter(|it| it.has_failed());
    let passed = comparisons.iter().filter(|it| it.agreement == Agreement::Passed).count();
    (failed.map(|it| format!("{} {}", it.workload, it.figure)).collect(), passed)
}

#[test]
fn the_records_of_each_bundle_give_the_levels_of_its_workloads() {
    for (name, bundle) in bundles() {
        let (failed, passed) = judged(&bundle);
        assert_eq!((bundle.version, failed), (1, Vec::new()), "{name}");
        assert!(passed >= 3 || bundle.recordings.is_empty(), "{name}");
    }
}

#[test]
fn a_bundle_fails_if_its_data_sources_are_misread() {
    let (_, mut bundle) =
        bundles().into_iter().find(|(name, _)| name.contains("stand-in")).unwrap();
    // On AmpereOne, the code of Neoverse's L1 means another core's cache.
    bundle.recordings.iter_mut().for_each(|it| it.midr = Some("0xc00fac40".into()));
    assert!(judged(&bundle).0.contains(&"l1-loop l1-percent".to_owned()));
}

#[test]
fn the_default_events_resolve_on_the_pmus_of_each_bundle() {
    for (name, bundle) in bundles() {
        let sysfs = tempfile::tempdir().unwrap();
        for (path, text) in &bundle.pmus {
            assert!(!path.contains("..") && !path.starts_with('/'), "{name}: {path}");
            let path = sysfs.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let pmus = &Pmus::read(sysfs.path()).unwrap();
        let all = bundle
            .models
            .values()
            .flat_map(|cpus| cpus.parse::<CpuSet>().unwrap().iter().collect::<Vec<_>>());
        let cpus = &all.chain([crate::base::Cpu(0)]).collect();
        Resolver { pmus, cpus, tracefs: Path::new("/") }
            .resolve(&["cycles,instructions"])
            .expect(&name);
        let event = ["arm_spe/jitter,load_filter,store_filter,branch_filter/"];
        let has_spe = SpePmuEvent::resolve(&event, 4096, pmus, cpus).is_ok();
        assert!(has_spe || bundle.recordings.is_empty(), "{name}");
    }
}
