//! Each CPU's model says what its data sources mean.

use recording::{Clock, Feature, Level, Metadata, NEOVERSE_N1, Operation, Record, Recording, Ring};

use crate::{
    run::{Via, report},
    scene::{CODE, Scene},
};

const AMPERE_ONE: u64 = 0xc00f_ac40;
const UNHEARD_OF: u64 = 0x990f_1230;
/// Its code means L2 on N1 and L1 on Ampere's cores. Its event bits prove only that L1 missed.
const LOAD: Record = Record::new(CODE, Operation::load(Level::L2));

fn on_cpus(metadata: Metadata, cpus: &[u32]) -> Scene {
    let mut scene = Scene::of(Recording::of_spe(8, Some(Clock::TYPICAL), metadata));
    for &cpu in cpus {
        scene.recording.records(Ring::Cpu(cpu), [LOAD.at_tick(1 << 32)]);
    }
    scene
}

#[test]
fn newer_metadata_gives_each_cpu_a_model() {
    let models = [(5, AMPERE_ONE), (2, NEOVERSE_N1), (7, UNHEARD_OF)];
    let report = on_cpus(Metadata::V2(&models), &[2, 5, 7]).report_every_way("--sort cpu,mem");
    assert_eq!(report.rows("cpu,mem"), ["2 l2", "5 l1", "7 beyond-l1"]);
}

#[test]
fn older_metadata_leaves_it_to_the_header() {
    for (model, level) in [(NEOVERSE_N1, "l2 2"), (AMPERE_ONE, "l1 2"), (UNHEARD_OF, "beyond-l1 2")]
    {
        let mut scene = on_cpus(Metadata::V1, &[0, 1]);
        scene.recording.describe(Feature::CpuId, &format!("{model:#018x}"));
        assert_eq!(scene.report_every_way("--sort mem").rows("mem,records"), [level]);
    }
}

#[test]
fn no_model_is_assumed_but_one_can_be_given() {
    let mut scene = on_cpus(Metadata::V1, &[0]);
    scene.recording.features.remove(&Feature::CpuId);
    let report = scene.report("--sort mem");
    assert_eq!(report.rows("mem"), ["beyond-l1"]);
    assert!(report.stderr.contains("--midr"), "{}", report.stderr);
    assert_eq!(scene.report("--sort mem --midr 0x413fd0c1").rows("mem"), ["l2"]);
}

#[test]
fn a_raw_buffer_takes_its_model_from_the_command_line() {
    let buffer = [LOAD.of(7).encode(), [0; 64], LOAD.of(7).at_tick(5).encode()].concat();
    for via in Via::BOTH {
        for (flags, row) in [
            ("", "beyond-l1 7 null 2"),
            ("--midr 0x00000000413fd0c1", "l2 7 null 2"),
            ("--midr C00FAC40", "l1 7 null 2"),
        ] {
            let report = report(&buffer, via, &format!("--raw --sort mem,tid,cpu {flags}"));
            assert_eq!(report.rows("mem,tid,cpu,records"), [row], "{flags}");
        }
    }
}

/// A pipe hands it over in pieces that end anywhere.
#[test]
fn a_long_raw_buffer_loses_no_record() {
    let mut buffer = vec![0; 3];
    buffer.extend(LOAD.at_tick(5).encode().repeat(150_000));
    for via in Via::BOTH {
        let report = report(&buffer, via, "--raw --sort mem");
        assert_eq!(report.totals("records,bad_bytes,damaged_records"), "150000 0 0", "{via:?}");
    }
}
