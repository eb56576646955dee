//! What the recording does not prove is left unknown, or gets a note.

use recording::{BuildId, Feature, Layout, Mapping, Mode, Record, Ring, Sideband, Task};

use crate::{
    run::Via,
    scene::{APP, CODE, KERNEL, OTHER, Scene, function, image, ms},
};

const MAIN: u64 = function(CODE, 0);

#[test]
fn the_thread_that_started_spe_for_a_whole_cpu_does_not_get_all_its_records() {
    let mut scene = Scene::new();
    scene.running(APP, "perf", &["main"]);
    scene.tell(APP, 5, &Sideband::TraceStart);
    scene.anonymous_loads(Ring::Cpu(0), &[10]);
    assert_eq!(scene.timeline("comm,sym"), ["10 [unknown] [unknown]"]);
    assert!(scene.report("").stderr.contains("--switch-events"));
    assert_eq!(scene.report("--sort cpu").stderr, "");
}

#[test]
fn the_last_switch_does_not_get_the_records_that_have_no_time() {
    let mut scene = Scene::new();
    scene.running(APP, "app", &["main"]);
    scene.switch(Task::IDLE.at(ms(5)), APP);
    let untimed = Record::new(MAIN, scene.load(0, 0).operation);
    scene.recording.records(Ring::Cpu(0), [untimed]);
    assert_eq!(scene.report("").rows("comm,records"), ["[unknown] 1"]);
}

#[test]
fn spe_data_is_not_named_from_another_architectures_file() {
    let mut scene = Scene::new();
    scene.recording.features.remove(&Feature::Architecture);
    scene.running(APP, "app", &["main"]);
    scene.recording.build_ids.clear();
    scene.loads_of(APP, 0, &[(10, MAIN)]);
    assert_eq!(scene.report("").rows("sym"), ["main"]);

    let (path, machine, x86_64) = (scene.folder.path().join("bin/app"), 18, 62);
    let mut file = std::fs::read(&path).unwrap();
    file[machine] = x86_64;
    std::fs::write(path, file).unwrap();
    assert_eq!(scene.report("").rows("sym_unknown"), ["other-architecture"]);
}

#[test]
fn the_running_kernel_does_not_name_another() {
    let mut scene = Scene::new();
    scene.loads_of(APP, 0, &[(10, function(KERNEL, 1))]);
    let report = scene.report("--kallsyms /proc/kallsyms");
    assert_eq!(report.rows("sym,sym_unknown"), ["[unknown] other-build"]);
}

#[test]
fn a_build_id_counts_when_it_comes_long_after_its_mapping() {
    let mut scene = Scene::new();
    scene.running(APP, "app", &["main"]);
    scene.recording.build_ids.clear();
    for round in 0..4 {
        for _ in 0..10_000 {
            scene.tell(OTHER, round, &Sideband::Name(b"other"));
        }
        scene.recording.end_round();
    }
    scene.recording.inject_build_id("/bin/app", BuildId([7; 20]));
    scene.loads_of(APP, 0, &[(10, MAIN)]);
    let pipe = (Layout { mode: Mode::Pipe, ..Layout::FILE }, Via::Stdin);
    assert_eq!(scene.run_as(pipe, "--format json").report().rows("sym_unknown"), ["other-build"]);
}

#[test]
fn a_path_that_led_to_two_files_is_in_doubt() {
    for (second_inode, is_in_doubt) in [(1, false), (2, true)] {
        let mut scene = Scene::new();
        scene.install("/bin/app", &["main"], CODE);
        for (task, inode) in [(APP, 1), (OTHER, second_inode)] {
            let mapping = Mapping { inode, ..image("/bin/app", &["main"]).mapped_at(CODE) };
            scene.recording.synthesize(task, &Sideband::Mmap2(mapping));
        }
        scene.loads_of(APP, 0, &[(10, MAIN)]);
        assert_eq!(scene.report("").stderr.contains("vouches for the names in app"), is_in_doubt);
    }
}
