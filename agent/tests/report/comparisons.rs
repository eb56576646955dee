//! `diff` of two recordings, and a recording's branches as a compiler's profile.

use std::{fs, iter::repeat_n};

use recording::{Event, Layout, Recording, Sample, SampleType};

use crate::{
    annotate::objdump,
    program::Program,
    run::Folder,
    scene::{APP, CODE, Scene, function, ms},
};

fn with_branch_stacks() -> Scene {
    let fields = SampleType::PER_CPU | SampleType::BRANCH_STACK;
    Scene::of(Recording::new(1, vec![Event::hardware("cycles", 0, fields)]))
}

fn save(scene: &Scene, folder: &Folder, name: &str) {
    fs::write(folder.path().join(name), scene.recording.encode(Layout::FILE).bytes).unwrap();
}

fn agent(folder: &Folder, arguments: &str) -> String {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_spe-agent"));
    let output = command.args(arguments.split(' ')).current_dir(folder.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_function_a_branch_and_a_chain_that_have_grown_are_named() {
    let [main, parse, copy] = [0, 1, 2].map(|place| function(CODE, place));
    let [old, new] = [200, 500].map(|copies| {
        let mut scene = with_branch_stacks();
        scene.running(APP, "app", &["main", "parse", "copy"]);
        let copying = (copy, [[parse, copy, 0], [main, parse, 0]]);
        let parsing = (parse, [[parse + 8, parse, 0], [main, parse, 0]]);
        for (pc, branches) in repeat_n(copying, copies).chain(repeat_n(parsing, 1000 - copies)) {
            let sample = Sample { stamp: APP.at(ms(1)), pc, branches, ..Sample::default() };
            scene.recording.sample(&sample);
        }
        scene
    });
    save(&old, &old.folder, "old.data");
    save(&new, &old.folder, "new.data");
    let csv = agent(&old.folder, "diff old.data new.data --symfs . --format csv");
    for (by, key, expected) in [
        ("functions", "copy", "20 50 changed"),
        ("functions", "parse", "80 50 changed"),
        ("branches", "parse+0x8 -> copy+0x8", "10 25 changed"),
        ("chains", "main > parse > copy", "20 50 changed"),
    ] {
        let rows = csv.lines().map(|line| line.split(',').collect::<Vec<_>>());
        let row = rows.into_iter().find(|row| row[2..4] == [by, key]).expect(&csv);
        assert_eq!([row[7], row[8], row[13]].join(" "), expected, "{csv}");
    }
    let same = agent(&old.folder, "diff old.data old.data --symfs . --format csv");
    assert!(!same.contains("changed"), "{same}");

    let mut gzip = std::process::Command::new("gzip");
    assert!(
        gzip.args(["old.data", "new.data"])
            .current_dir(old.folder.path())
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(agent(&old.folder, "diff old.data.gz new.data.gz --symfs . --format csv"), csv);
}

#[test]
fn branch_stacks_become_edges_and_runs_at_objdumps_addresses() {
    let mut program = Program::built(with_branch_stacks(), "-g").mapped(|_| true);
    let code = objdump(&program, "chase");
    let head = code.iter().find(|it| it.1 == "nop").unwrap().0;
    let is_jump = |mnemonic: &str| mnemonic.starts_with('j') || mnemonic.starts_with("cb");
    let jump = code.iter().find(|it| it.0 > head && is_jump(&it.1)).unwrap().0;
    let pc = program.address("at_next");
    let branches = [[pc + (jump - head), pc, 0]; 2];
    for _ in 0..7 {
        let sample = Sample { stamp: APP.at(ms(1)), pc, branches, ..Sample::default() };
        program.scene.recording.sample(&sample);
    }
    let folder = &program.scene.folder;
    save(&program.scene, folder, "perf.data");
    assert_eq!(
        agent(folder, "export --format bolt --binary app"),
        format!("B {jump:x} {head:x} 14 0\nF {head:x} {jump:x} 7\n")
    );
    let llvm = agent(folder, "export --format llvm --binary app");
    let counts: Vec<_> = llvm.lines().filter_map(|line| line.rsplit(':').next()).collect();
    assert_eq!(counts, ["1", "7", "1", "14"]);
}
